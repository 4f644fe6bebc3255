-- Adds version managers. Each runs in the box and chooses the version there, as it does on the
-- host, so the host neither runs nor interprets a project's files.
local host = require "agentbox.profiles.lib.host"
local programs = require "agentbox.profiles.lib.toolchains.programs"

local DATA = host.env "XDG_DATA_HOME" or host.home .. "/.local/share"

---@class profiles.Search
---@field tools profiles.HostTools
---@field entries string[]  the host's PATH, without what the project supplies
---@field commands table<string, true>  the names in those entries that are outside /usr
---@field project? string

---@param search profiles.Search
---@param folder string
---@return boolean
local function is_on_path(search, folder)
  local real = host.resolve(folder)
  for _, entry in ipairs(real and search.entries or {}) do
    if (entry .. "/"):sub(1, #real + 1) == real .. "/" then return true end
  end
  return false
end

---@param search profiles.Search
---@param name string
---@return boolean
local function has_command(search, name)
  return search.commands[name] or host.resolve("/usr/bin/" .. name) ~= nil
end

---@param tools profiles.HostTools
---@param root string
---@param names string
local function add_parts(tools, root, names)
  for name in names:gmatch("%S+") do tools:add(root .. "/" .. name) end
end

---The folders above the project, outermost first.
---@param search profiles.Search
---@return string[]
local function folders_above(search)
  local folders, project = {}, search.project or ""
  for slash in project:gmatch("()/") do
    if slash > 1 then folders[#folders + 1] = project:sub(1, slash - 1) end
  end
  return folders
end

---A file above the project. A dotfile manager may have made it a link, and so may the stranger
---whose archive holds the project. So outside the home folder, a link must lead to the same name.
---@param folder string
---@param name string
---@return string?
local function read_above(folder, name)
  local real = host.resolve(folder .. "/" .. name)
  local is_users = real and (real:match("[^/]*$") == name:match("[^/]*$")
    or host.resolve(folder) == host.resolve(host.home))
  return is_users and host.read(real) or host.read_project(folder, name)
end

---A manager looks for its version file in each folder above the current one.
---@param search profiles.Search
---@param name string
local function add_pins_above(search, name)
  for _, folder in ipairs(folders_above(search)) do
    local text = read_above(folder, name)
    if text then search.tools:put(folder .. "/" .. name, { text = text }) end
  end
end

---@param tools profiles.HostTools
---@param prefix string
---@param installs string
local function inherit_versions(tools, prefix, installs)
  for _, name in ipairs(host.list(installs)) do
    tools:inherit(("%s_%s_VERSION"):format(prefix, (name:upper():gsub("%W", "_"))))
  end
end

---@type table<string, fun(search: profiles.Search)>
local managers = {}

local PINS = { pyenv = ".python-version", rbenv = ".ruby-version", nodenv = ".node-version",
  goenv = ".go-version", jenv = ".java-version", plenv = ".perl-version" }

---pyenv, and the others that descend from rbenv.
function managers.rbenv(search)
  local tools = search.tools
  for name, pin in pairs(PINS) do
    local variable = name:upper() .. "_ROOT"
    local root = host.env(variable) or host.home .. "/." .. name
    for _, entry in ipairs(search.entries) do
      root = entry:match("^(.*/%.?" .. name .. ")/shims$") or root
    end
    if is_on_path(search, root) then
      add_parts(tools, root, "bin libexec shims plugins completions version " .. name .. ".d")
      programs.versions(tools, root .. "/versions")
      tools.env[variable] = root
      tools:inherit(name:upper() .. "_VERSION")
      add_pins_above(search, pin)
    end
  end
end

function managers.nvm(search)
  local root = host.env "NVM_DIR" or host.home .. "/.nvm"
  if not is_on_path(search, root) then return end
  add_parts(search.tools, root, "nvm.sh nvm-exec alias")
  programs.versions(search.tools, root .. "/versions", 2)
  search.tools.env.NVM_DIR = root
end

function managers.volta(search)
  local root = host.env "VOLTA_HOME" or host.home .. "/.volta"
  if not is_on_path(search, root) then return end
  add_parts(search.tools, root, "bin layout.v3 layout.v4 tools/user tools/shared tools/inventory")
  programs.versions(search.tools, root .. "/tools/image", 2)
  search.tools.env.VOLTA_HOME = root
end

function managers.asdf(search)
  local tools, root = search.tools, host.env "ASDF_DATA_DIR" or host.home .. "/.asdf"
  if not is_on_path(search, root) then return end
  -- Until 0.16, asdf itself was a folder of scripts.
  local scripts = host.env "ASDF_DIR" or root
  add_parts(tools, scripts, "bin lib asdf.sh defaults help.txt version.txt")
  add_parts(tools, root, "shims plugins")
  programs.versions(tools, root .. "/installs", 2)
  tools.env.ASDF_DATA_DIR = root
  tools:inherit "ASDF_DIR"
  inherit_versions(tools, "ASDF", root .. "/installs")
  tools:add(host.home .. "/.tool-versions", "~/.tool-versions")
  add_pins_above(search, ".tool-versions")
  local settings = host.text(host.env "ASDF_CONFIG_FILE" or host.home .. "/.asdfrc")
  if ("\n" .. settings):find("\n%s*legacy_version_file%s*=%s*yes") then
    tools:put("~/.asdfrc", { text = "legacy_version_file = yes\n" })
  end
end

local MISE_FILES = { ".config/mise/config.toml", ".config/mise.toml", ".mise/config.toml",
  "mise/config.toml", "mise.toml", ".mise.toml", "mise.local.toml", ".mise.local.toml" }
local MISE_SETTINGS = { "idiomatic_version_file_enable_tools", "legacy_version_file",
  "disable_tools", "enable_tools", "experimental" }

---Only the choice of versions. Its variables, tasks and the options of tools may hold logins.
---@param text string
---@return { text: string }
local function mise_versions(text)
  local toml = require "agentbox.profiles.lib.toml"
  local config, kept = toml.decode(text), { tools = {}, settings = {} }
  local function version_of(request)
    if type(request) ~= "table" then return tostring(request) end
    if not request[1] then return tostring(request.version or "latest") end
    for i, each in ipairs(request) do request[i] = version_of(each) end
    return request
  end
  for name, request in pairs(type(config.tools) == "table" and config.tools or {}) do
    if not name:find("://.*@") then kept.tools[name] = version_of(request) end
  end
  for _, name in ipairs(type(config.settings) == "table" and MISE_SETTINGS or {}) do
    local value = config.settings[name]
    if type(value) ~= "table" or value[1] then kept.settings[name] = value end
  end
  return { text = toml.encode(kept) }
end

function managers.mise(search)
  local tools, root = search.tools, host.env "MISE_DATA_DIR" or DATA .. "/mise"
  if not is_on_path(search, root) and not search.commands.mise then return end
  add_parts(tools, root, "bin plugins migrations")
  programs.versions(tools, root .. "/installs", 2)
  if host.resolve(root .. "/installs/rust") then search.commands.rustup = true end
  local folder = host.env "MISE_CONFIG_DIR" or host.config .. "/mise"
  local global = host.env "MISE_GLOBAL_CONFIG_FILE" or folder .. "/config.toml"
  tools:put("~/.config/mise/config.toml", mise_versions(host.text(global)))
  for _, name in ipairs(host.list(folder .. "/conf.d")) do
    local path = "/conf.d/" .. name
    tools:put("~/.config/mise" .. path, mise_versions(host.text(folder .. path)))
  end
  tools:add(host.home .. "/.tool-versions", "~/.tool-versions")
  add_pins_above(search, ".tool-versions")
  for _, above in ipairs(folders_above(search)) do
    for _, name in ipairs(MISE_FILES) do
      local text = read_above(above, name)
      if text then tools:put(above .. "/" .. name, mise_versions(text)) end
    end
  end
  tools.env.MISE_DATA_DIR = root
  tools.env.MISE_TRUSTED_CONFIG_PATHS = "/" -- the box is what confines a project
  tools:inherit "MISE_ENV"
  inherit_versions(tools, "MISE", root .. "/installs")
end

function managers.rustup(search)
  local tools, root = search.tools, host.env "RUSTUP_HOME" or host.home .. "/.rustup"
  if not has_command(search, "rustup") or not tools:add(root .. "/settings.toml") then return end
  programs.versions(tools, root .. "/toolchains")
  tools.env.RUSTUP_HOME = root
  tools:inherit "RUSTUP_TOOLCHAIN"
  add_pins_above(search, "rust-toolchain")
  add_pins_above(search, "rust-toolchain.toml")
end

function managers.uv(search)
  local root = host.env "UV_PYTHON_INSTALL_DIR" or DATA .. "/uv/python"
  if not host.resolve(root) or not has_command(search, "uv") then return end
  programs.versions(search.tools, root)
  search.tools.env.UV_PYTHON_INSTALL_DIR = root
  search.tools:add(host.config .. "/uv/.python-version", "~/.config/uv/.python-version")
end

function managers.pnpm(search)
  local root = host.env "PNPM_HOME" or DATA .. "/pnpm"
  if is_on_path(search, root) then add_parts(search.tools, root, "global .tools") end
end

---npm and pnpm would look for an update in each new box, and be reported as blocked.
function managers.npm(search)
  if has_command(search, "npm") or has_command(search, "pnpm") then
    search.tools.env.NPM_CONFIG_UPDATE_NOTIFIER = "false"
  end
end

---Corepack keeps the pnpm and Yarn that projects name in its cache.
function managers.corepack(search)
  local cache = host.env "XDG_CACHE_HOME" or host.home .. "/.cache"
  search.tools:add(host.env "COREPACK_HOME" or cache .. "/node/corepack", "~/.cache/node/corepack")
end

---What `pip install --user` installed, which Python looks for in the box's home.
function managers.pip(search)
  local base = host.env "PYTHONUSERBASE" or host.home .. "/.local"
  for _, name in ipairs(host.list(base .. "/lib")) do
    local packages = "/lib/" .. name .. "/site-packages"
    if name:find("^python%d") then search.tools:add(base .. packages, "~/.local" .. packages) end
  end
end

-- mise may need rustup.
return { managers.rbenv, managers.nvm, managers.volta, managers.asdf, managers.mise,
  managers.rustup, managers.uv, managers.npm, managers.pnpm, managers.corepack, managers.pip }
