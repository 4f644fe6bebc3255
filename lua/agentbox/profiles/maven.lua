-- Download from the repositories of your Maven, with Maven or Gradle
local downloads = require "agentbox.profiles.lib.downloads"
local host = require "agentbox.profiles.lib.host"
local url = require "agentbox.profiles.lib.url"

local SUPER_POM = "org/apache/maven/model/pom-4.0.0.xml"
local ENTITIES = { amp = "&", lt = "<", gt = ">", quot = '"', apos = "'" }

local GRADLE = [[
def mirror = { repositories ->
  repositories.withType(MavenArtifactRepository).all { repository ->
    if (repository.url?.scheme != 'file' && (%s || repository.name == 'MavenRepo')) {
      repository.url = '%s'
%s    }
  }
}
beforeSettings { settings ->
  mirror(settings.pluginManagement.repositories)
  mirror(settings.dependencyResolutionManagement.repositories)
}
allprojects { project ->
  mirror(project.buildscript.repositories)
  mirror(project.repositories)
}
]]

---@param xml string
---@param tag string
---@return fun(): string?
local function each(xml, tag) return xml:gmatch(("<%s>%%s*(.-)%%s*</%s>"):format(tag, tag)) end

---@param xml string
---@param tag string
---@return string?
local function field(xml, tag)
  local text = each(xml, tag)()
  text = text and (text:match("^<!%[CDATA%[(.*)%]%]>$") or text:gsub("&(%a+);", ENTITIES))
  return text and (text:gsub("%${env%.([%w_]+)}", function(name) return host.env(name) or "" end))
end

---@param tag string
---@param text string?
---@return string
local function element(tag, text)
  local escaped = (text or ""):gsub("[&<>]", { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;" })
  return ("<%s>%s</%s>"):format(tag, escaped, tag)
end

---The address in the POM that every other inherits from, which is inside Maven.
---@return profiles.Url?
local function central()
  local folder = (host.program "mvn" or ""):gsub("/bin/mvn$", "/lib/")
  for _, name in ipairs(host.list(folder)) do
    if name:find("^maven%-model%-builder.*%.jar$") then
      local jar = folder .. name
      local pom = host.output({ "unzip", "-p", jar, SUPER_POM }, { jar })
      return url.parse(field(each(pom or "", "repository")() or "", "url"))
    end
  end
end

---@param xml string
---@return string  the profiles that are always active
local function active_profiles(xml)
  local named, active = {}, {}
  for id in each(xml, "activeProfile") do named[id] = true end
  for profile in each(xml, "profile") do
    local own = profile:gsub("<(%a*[rR]epositories)>.-</%1>", "")
    if named[field(own, "id")] or field(own, "activeByDefault") == "true" then
      active[#active + 1] = profile
    end
  end
  return table.concat(active)
end

---@param address profiles.Url
---@param of string
---@param user string?
---@param password string?
---@return string
local function gradle_script(address, of, user, password)
  local login = user and ("      repository.credentials { username = '%s'; password = '%s' }\n")
    :format(user:gsub("['\\]", "\\%0"), password or "")
  local plain = address.scheme == "http" and "      repository.allowInsecureProtocol = true\n"
  return GRADLE:format(of == "*" or of == "external:*", url.format(address), login or plain or "")
end

---@param parameters { registry?: string, hosts?: string[] }
---@return table policy
return { registry = "string", hosts = "list" }, function(parameters)
  local grant = downloads("maven", parameters.registry, parameters.hosts)
  local xml = host.text(host.home .. "/.m2/settings.xml"):gsub("<!%-%-.-%-%->", "")
  local files, servers, logins = grant.policy.files, {}, {}

  ---@return string  the id and the address, as XML
  local function add(id, address)
    grant:allow(address)
    for server in each(xml, "server") do
      local password = field(server, "password")
      -- One in braces is encrypted.
      if field(server, "id") == id and not (password or ""):find("^{.*}$") then
        address.user, address.password = field(server, "username"), password
      end
    end
    if not logins[id] then
      logins[id] = { grant:login(address) }
      local user, password = table.unpack(logins[id])
      servers[#servers + 1] = user and "<server>" .. element("id", id) .. element("username", user)
        .. element("password", password) .. "</server>\n"
    end
    return element("id", id) .. element("url", url.format(address))
  end

  local mirrors, has_central = {}, false
  local function add_mirror(id, address, of)
    if not address then return grant:ask() end
    table.insert(mirrors, "<mirror>" .. add(id, address) .. element("mirrorOf", of) .. "</mirror>")
    local list = "," .. of:gsub("%s", "") .. ","
    local covers = list:find(",central,") or list:find(",%*,") or list:find(",external:%*,")
    if has_central or not covers or list:find(",!central,") then return end
    has_central = true
    files["~/.gradle/init.d/agentbox.gradle"] = gradle_script(address, of, table.unpack(logins[id]))
  end
  if grant.given then add_mirror("agentbox", grant.given, "central") end
  for mirror in each(xml, "mirror") do
    if field(mirror, "blocked") ~= "true" then
      add_mirror(field(mirror, "id") or "mirror", url.parse(field(mirror, "url")),
        field(mirror, "mirrorOf") or "")
    end
  end

  local profile = {}
  for _, tag in ipairs { "repository", "pluginRepository" } do
    local entries, list = {}, tag:gsub("y$", "ies")
    for repository in each(active_profiles(xml), tag) do
      local id, address = field(repository, "id"), url.parse(field(repository, "url"))
      if id and address then
        entries[#entries + 1] = ("<%s>%s</%s>\n"):format(tag, add(id, address), tag)
        has_central = has_central or id == "central"
      end
    end
    profile[#profile + 1] = ("<%s>%s</%s>\n"):format(list, table.concat(entries), list)
  end

  if not has_central then
    local default = central()
    if default then grant:allow(default) else grant:ask() end
  end
  files["~/.m2/settings.xml"] = table.concat {
    "<settings>\n<servers>", table.concat(servers), "</servers>\n<mirrors>", table.concat(mirrors),
    "</mirrors>\n<profiles><profile><id>agentbox</id>\n", table.concat(profile),
    "</profile></profiles>\n<activeProfiles><activeProfile>agentbox</activeProfile>",
    "</activeProfiles>\n</settings>\n",
  }
  return grant:finish()
end
