-- Download from the indexes of your pip and uv
local downloads = require "agentbox.profiles.lib.downloads"
local formats = require "agentbox.profiles.lib.formats"
local host = require "agentbox.profiles.lib.host"
local toml = require "agentbox.profiles.lib.toml"
local url = require "agentbox.profiles.lib.url"

-- Its whole configuration may include passwords, which must not be cached.
local SHOW = [[all=$("$0" config list) && printf '%s\n' "$all" | while IFS= read -r line; do
  case ${line%%=*} in *.index-url | *.extra-index-url | *.cert) printf '%s\n' "$line" ;; esac
done]]

local PRINT_DEFAULTS =
  "from pip._internal.models.index import PyPI as p; print(p.simple_url, p.file_storage_domain)"

---@class profiles.Indexes
---@field main? string
---@field [integer] string  the extra ones

---@param grant profiles.Downloads
---@return profiles.Indexes
local function pip_indexes(grant)
  local inputs = {
    "PIP_", "XDG_CONFIG", "VIRTUAL_ENV", "/etc/pip.conf", "/etc/xdg/pip/pip.conf",
    host.config .. "/pip/pip.conf", host.home .. "/.pip/pip.conf", host.env "PIP_CONFIG_FILE",
  }
  local pip = host.command "pip3" or host.command "pip"
  if pip then table.insert(inputs, pip) end
  local settings = formats.ini(pip and host.output({ "/bin/sh", "-c", SHOW, pip }, inputs) or "")
  local function get(key)
    return settings[":env:." .. key] or settings["install." .. key] or settings["global." .. key]
  end
  grant:trust(get "cert")
  local indexes = { main = get "index-url" }
  for extra in (get "extra-index-url" or ""):gsub("\\n", " "):gmatch("%S+") do
    indexes[#indexes + 1] = extra
  end
  return indexes
end

---@return profiles.Indexes
local function uv_indexes()
  local file = host.env "UV_CONFIG_FILE" or host.config .. "/uv/uv.toml"
  local settings = toml.flat(host.text(file))
  local indexes = { main = settings["index-url"] or settings["pip.index-url"] }
  for extra in (host.env "UV_INDEX" or host.env "UV_EXTRA_INDEX_URL" or ""):gmatch("http%S+") do
    indexes[#indexes + 1] = extra
  end
  for key, value in formats.sorted(settings) do
    local entry = key:match("^(index%.%d+)%.url$")
    if entry and settings[entry .. ".default"] == "true" then
      indexes.main = value
    elseif entry and settings[entry .. ".explicit"] ~= "true" or key:find("extra%-index%-url") then
      indexes[#indexes + 1] = value
    end
  end
  indexes.main = host.env "UV_DEFAULT_INDEX" or host.env "UV_INDEX_URL" or indexes.main
  return indexes
end

---@return string? index  that pip or uv has built in
---@return string? files  the host that it links to
local function defaults()
  local answer = host.line({ "python3", "-c", PRINT_DEFAULTS }, { "VIRTUAL_ENV" })
  if answer then return answer:match("^(%S+) (%S+)$") end
  return (host.output({ "uv", "help", "pip", "install" }, {}) or ""):match("default: <(https.-)>")
end

---@param parameters { registry?: string, hosts?: string[] }
---@return table policy
return { registry = "string", hosts = "list" }, function(parameters)
  local grant = downloads("pip", parameters.registry, parameters.hosts)
  local pip, uv = pip_indexes(grant), uv_indexes()
  local default, default_files = defaults()
  local known, plain = {}, {}

  ---@return string?  the index as the guest is to name it
  local function add(text)
    local address = url.parse(text)
    if not address then return grant:ask() end
    if known[text] then return known[text] end
    if url.format(address) == (default or ""):gsub("/$", "") then
      local files = default_files and url.parse("https://" .. default_files)
      if files then grant:allow(files) else grant:ask() end
    end
    -- An index's files lie beside it.
    grant:allow(address, { address.path:gsub("/%+?simple$", "") .. "/**" })
    if address.scheme == "http" then plain[#plain + 1] = address.authority end
    known[text] = url.format(address, grant:login(address)) .. "/"
    return known[text]
  end
  local function resolve(own, other)
    if not own.main and #own == 0 then own = other end
    local extras = {}
    for _, extra in ipairs(own) do extras[#extras + 1] = add(extra) end
    return add(parameters.registry or own.main or default), extras
  end

  local main, extras = resolve(pip, uv)
  local uv_main, uv_extras = resolve(uv, pip)
  grant.policy.files["~/.config/pip/pip.conf"] = table.concat {
    "[global]\ndisable-pip-version-check = true\n",
    main and ("index-url = %s\n"):format(main) or "",
    #extras > 0 and ("extra-index-url = %s\n"):format(table.concat(extras, " ")) or "",
    #plain > 0 and ("trusted-host = %s\n"):format(table.concat(plain, " ")) or "",
  }
  local entries = {}
  for i, extra in ipairs(uv_extras) do entries[i] = ('[[index]]\nurl = "%s"\n'):format(extra) end
  entries[#entries + 1] = uv_main and ('[[index]]\nurl = "%s"\ndefault = true\n'):format(uv_main)
  grant.policy.files["~/.config/uv/uv.toml"] = table.concat(entries)
  return grant:finish()
end
