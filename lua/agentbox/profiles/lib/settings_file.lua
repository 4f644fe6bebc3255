-- Reads an agent's settings file, and the variables in it that say where its key goes.
local formats = require "agentbox.profiles.lib.formats"
local host = require "agentbox.profiles.lib.host"
local toml = require "agentbox.profiles.lib.toml"

local settings_file = { MAX_SIZE = 8 << 20 }

local MAX_COMMENTED = 256 << 10

---@param name string
---@param text string  JSON, TOML or flat YAML
---@return any
function settings_file.decode(name, text)
  text = host.plain(text)
  local is_small = #text <= MAX_COMMENTED
  if name:find("%.toml$") then return is_small and toml.decode(text) end
  if name:find("%.yml$") then return is_small and formats.flat_yaml(text) end
  return host.decode_json(text) or is_small and host.decode_json(formats.strict_json(text))
end

---The map that the keys lead to in one of the user's files, or else an empty one.
---@param path string
---@param ... string
---@return table
function settings_file.section(path, ...)
  local text = host.read(path, settings_file.MAX_SIZE)
  local is_there = text and text:find(... or "%S", 1, ... ~= nil)
  local values = formats.map(is_there and settings_file.decode(path, text or ""))
  for _, key in ipairs { ... } do values = formats.map(values[key]) end
  return values
end

---Variables in which those of a file win. A blank one unsets the other's.
---@param saved table
---@param others profiles.Variables
---@return profiles.Variables
function settings_file.over(saved, others)
  return function(name)
    local value = saved[name]
    if value == nil or type(value) == "table" then return others(name) end
    return tostring(value):match("%S.*")
  end
end

---The host's variables, and then those of the first .env file that exists.
---@param ... string
---@return profiles.Variables
function settings_file.dotenv(...)
  local text
  for _, path in ipairs { ... } do text = text or host.read(path) end
  local saved = formats.ini((("\n" .. host.plain(text or "")):gsub("\n[ \t]*export ", "\n")))
  return function(name) return host.env(name) or saved[name] ~= "" and saved[name] or nil end
end

---The `from` of a secret that has a variable's value, or its lack of one.
---@param env profiles.Variables
---@param name string
---@param secret? string  its name, if that is not the variable's
---@return table?  nil for the default, so that a source in the user's policy stays
function settings_file.source(env, name, secret)
  if env(name) ~= host.env(name) then return host.keep(name, env(name) or "") end
  return secret and secret ~= name and { env = name } or nil
end

return settings_file
