-- Download from the binary caches of your Nix
local downloads = require "agentbox.profiles.lib.downloads"
local formats = require "agentbox.profiles.lib.formats"
local host = require "agentbox.profiles.lib.host"
local url = require "agentbox.profiles.lib.url"

-- Its whole configuration would include access tokens, which must not be cached.
local SHOW = "nix --extra-experimental-features nix-command show-config"
  .. " | grep -E '^(substituters|trusted-public-keys|netrc-file) ='"

---@param parameters { registry?: string, hosts?: string[] }
---@return table policy
return { registry = "string", hosts = "list" }, function(parameters)
  local grant = downloads("nix", parameters.registry, parameters.hosts)
  local program = host.program "nix"
  local settings = formats.ini(program and host.output({ "sh", "-c", SHOW },
    { "NIX_", program, "/etc/nix/nix.conf", host.config .. "/nix/nix.conf" }) or "")

  local caches, logins = {}, {}
  for cache in (parameters.registry or settings.substituters or ""):gmatch("%S+") do
    local address = url.parse(cache:match("^[^?]*"))
    if address then
      grant:allow(address)
      caches[#caches + 1] = url.format(address)
      local user, password = grant:login(address, settings["netrc-file"])
      logins[#logins + 1] = user and ('machine %s login "%s" password "%s"\n')
        :format(address.host, user, password or "")
    end
  end
  local keys = settings["trusted-public-keys"]
  grant.policy.files["/etc/nix/netrc"] = table.concat(logins)
  grant.policy.files["~/.config/nix/nix.conf"] = table.concat {
    #caches > 0 and ("substituters = %s\n"):format(table.concat(caches, " ")) or "",
    keys and ("trusted-public-keys = %s\n"):format(keys) or "",
  }
  return grant:finish()
end
