-- Turns the paths that were seen into a few globs that cover them.
local paths = {}

local MAX_GLOBS, MAX_DEPTH, MAX_SEGMENT = 6, 8, 64

---A number, version, hash or id: the next request will have another.
---@param segment string
---@return boolean
local function varies(segment)
  return segment:find("^%d+$") ~= nil or segment:find("%d+%.%d+%.%d+") ~= nil
    or segment:find("%d") ~= nil and segment:find(("[%x-]"):rep(12)) ~= nil
end

---Whether a server could read it as climbing, so that no rule with `paths` allows it.
---@param path string
---@return boolean
local function may_climb(path)
  path = path:lower():gsub("%%25", "%%"):gsub("%%2e", ".")
  return path:find("%.%.[%%;\\/]") ~= nil or path:find("%.%.$") ~= nil or path:sub(1, 1) ~= "/"
end

---@param path string
---@param depth integer  how many segments to keep
---@param exact? boolean
---@return string
local function glob_of(path, depth, exact)
  local kept = {}
  for segment in path:gmatch("/([^/]*)") do
    if #kept == depth then return table.concat(kept) .. "/**" end
    -- What a glob would read as more than itself, or a reader could not check, becomes one "*".
    local is_plain = #segment <= MAX_SEGMENT and not segment:find("[^%w._~@%%:+=,-]")
    kept[#kept + 1] = "/" .. (is_plain and (exact or not varies(segment)) and segment or "*")
  end
  return table.concat(kept)
end

---@param seen string[]
---@param exact? boolean  keep numbers and hashes, while the paths are few
---@return string[]? globs  nil for any path
function paths.generalise(seen, exact)
  for _, path in ipairs(seen) do
    if may_climb(path) then return nil end
  end
  for depth = exact and MAX_DEPTH + 1 or MAX_DEPTH, 1, -1 do
    local globs, known = {}, {}
    for _, path in ipairs(seen) do
      local glob = glob_of(path, depth, depth > MAX_DEPTH)
      if not known[glob] then globs[#globs + 1], known[glob] = glob, true end
    end
    table.sort(globs)
    if #globs <= MAX_GLOBS then return globs end
  end
  return nil
end

return paths
