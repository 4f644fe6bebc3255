-- The programs on your PATH outside /usr; on by default in the host image
return {
  finish = function(settings)
    if settings.image ~= "host" or settings.toolchains == false or settings.untrusted then
      return {}
    end
    return require "agentbox.profiles.lib.toolchains.search"(settings)
  end,
}
