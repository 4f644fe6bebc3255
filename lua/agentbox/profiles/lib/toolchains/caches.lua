-- Adds the public packages that Go and Cargo have downloaded, which they keep outside a project.
local host = require "agentbox.profiles.lib.host"

local caches = {}

local MODULES = "~/go/pkg/mod"
local MIRROR = '[source.crates-io]\nreplace-with = "mirror"\n[source.mirror]\nregistry = "%s"\n'

---A setting as `go env` would give it, without running Go.
---@param name string
---@return string?
local function go_setting(name)
  local stored = "\n" .. host.text(host.env "GOENV" or host.config .. "/go/env")
  return host.env(name) or stored:match("\n" .. name .. "=([^\n]+)")
end

---Go's glob for one part of a module's path, as a pattern. A class stands for any character.
---@param glob string
---@return string
local function pattern_of(glob)
  local wild = { ["*"] = ".*", ["?"] = "." }
  local function translate(c) return wild[c] or ("%" .. c) end
  return "^" .. glob:lower():gsub("%b[]", "?"):gsub("%p", translate) .. "$"
end

---Hides the modules whose paths start with `glob`. The cache writes "A" as "!a", and adds
---"@VERSION" to the last part.
---@param tools profiles.HostTools
---@param folder string
---@param at string
---@param glob string
local function hide_modules(tools, folder, at, glob)
  local first, rest = glob:match("^([^/]*)/*(.*)$")
  local pattern = pattern_of(first)
  for _, name in ipairs(host.list(folder, math.maxinteger)) do
    if name:gsub("@.*", ""):gsub("!", ""):find(pattern) then
      if rest == "" then
        tools:put(at .. "/" .. name, false)
      else
        hide_modules(tools, folder .. "/" .. name, at .. "/" .. name, rest)
      end
    end
  end
end

---@param tools profiles.HostTools
function caches.go(tools)
  local first_path = (go_setting "GOPATH" or host.home .. "/go"):match("^[^:]*")
  local folder = go_setting "GOMODCACHE" or first_path .. "/pkg/mod"
  if not host.resolve(folder .. "/cache/download") or not tools:add(folder, MODULES) then return end
  tools:put(MODULES .. "/cache/vcs", false) -- whole clones, with their addresses
  for _, name in ipairs { "GOPRIVATE", "GONOPROXY", "GONOSUMDB" } do
    for glob in (go_setting(name) or ""):gmatch("[^,%s]+") do
      hide_modules(tools, folder, MODULES, glob)
      hide_modules(tools, folder .. "/cache/download", MODULES .. "/cache/download", glob)
    end
  end
end

---@param tools profiles.HostTools
function caches.cargo(tools)
  local home = host.env "CARGO_HOME" or host.home .. "/.cargo"
  if not host.resolve(home .. "/registry/index") then return end
  local cargo = require "agentbox.profiles.lib.cargo"
  local url = require "agentbox.profiles.lib.url"
  local settings = cargo.read "config"
  local name = cargo.replacement(settings)
  local source = name
    and (settings["source." .. name .. ".registry"] or settings["registries." .. name .. ".index"])
  local mirror = url.parse((source or ""):match("^sparse%+(.*)"))
  if mirror and (mirror.user or url.has_token(mirror)) then mirror = nil end
  for _, index in ipairs(cargo.used_indexes()) do
    local is_mirror = mirror and index.host == mirror.host
    if not index.needs_login and (index.is_default or is_mirror) then
      for _, part in ipairs { "index", "cache", "src" } do
        local path = ("/registry/%s/%s"):format(part, index.name)
        tools:add(home .. path, "~/.cargo" .. path)
      end
      -- The folders are named after the address, so Cargo finds them only by the same one.
      if is_mirror then tools:put("~/.cargo/config.toml", { text = MIRROR:format(source) }) end
    end
  end
end

---pnpm changes a node_modules only with the store that it came from. The box gets an empty one at
---that path, since the host's has the packages of every project.
---@param tools profiles.HostTools
---@param project string?
function caches.pnpm(tools, project)
  local state = project and host.read_project(project, "node_modules/.modules.yaml") or ""
  local store = state:match("storeDir\"?:%s*[\"']?(/[%w_/.@+ -]+)/v%d+[\"']?,?\n")
  if not store or tools:has(store) then return end
  tools:put(store .. "/.keep", { text = "" })
  tools:put("~/.config/pnpm/rc", { text = ("store-dir=%s\n"):format(store) })
  tools.env.pnpm_config_store_dir = store
end

return caches
