-- Reads the settings of the user's Cargo, and what it knows of the registries that it has used.
local host = require "agentbox.profiles.lib.host"
local toml = require "agentbox.profiles.lib.toml"
local url = require "agentbox.profiles.lib.url"

local cargo = {}

local HOME = host.env "CARGO_HOME" or host.home .. "/.cargo"
-- How the folders of the default index end, before and since Cargo 1.85. A caching proxy may answer
-- for that index, and then its config.json does not tell.
local DEFAULT_HASHES = { ["6f17d22bba15001f"] = true, ["1949cf8c6b5b557f"] = true }

---@class profiles.CargoIndex
---@field name string  of its folders
---@field host string
---@field files? profiles.Url
---@field needs_login boolean
---@field is_default boolean

---@param name string
---@return table<string, string>
function cargo.read(name)
  local path = HOME .. "/" .. name
  return toml.flat(host.text(host.resolve(path) or path .. ".toml"))
end

---Cargo keeps the config.json of each index that it has used, in a folder named HOST-HASH. The
---default index is the one that is served at index.X, for a site X.
---@return profiles.CargoIndex[]
function cargo.used_indexes()
  local indexes, folder = {}, HOME .. "/registry/index/"
  for _, name in ipairs(host.list(folder)) do
    local config = host.decode_json(host.read(folder .. name .. "/config.json"))
    if config and type(config.dl) == "string" then
      local api, server = url.parse(config.api), name:match("^(.*)%-")
      table.insert(indexes, {
        name = name,
        host = server,
        files = url.parse((config.dl:gsub("[^/]*{.*", ""))),
        needs_login = config["auth-required"] == true,
        is_default = DEFAULT_HASHES[name:match("%x*$")]
          or api ~= nil and server == "index." .. api.host,
      })
    end
  end
  return indexes
end

---@param settings table<string, string>
---@return string?  the source or registry that stands in for the default one
function cargo.replacement(settings)
  local name
  for _ = 1, 8 do name = settings["source." .. (name or "crates-io") .. ".replace-with"] or name end
  return name
end

return cargo
