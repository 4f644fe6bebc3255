-- Collects the distinct things that a box did or tried, from its log.
local records = require "agentbox.cli.records"
local traffic = require "agentbox.cli.traffic"

local seen = {}

local MAX_PLACES, MAX_PER_PLACE, MAX_USES = 1000, 2000, 20000
-- The rules that mean "no rule named it".
local UNNAMED = { default = true, ask = true, learn = true, connection = true }

---One request, or a connection or lookup that led to none.
---@class cli.Use
---@field url string  for abx_check()
---@field place string  the rule that it needs, in string form
---@field host string
---@field method? string
---@field path? string
---@field named? boolean  a rule allowed it
---@field has_secret? boolean

---@class cli.Seen
---@field allowed cli.Use[]
---@field blocked cli.Use[]  for want of a rule
---@field lookups string[]  names that were resolved, and no more
---@field incomplete? boolean

---@param record table
---@param host string
---@return cli.Use?
local function use_of(record, host)
  local use = { host = host, named = not UNNAMED[record.rule] and record.verdict == "allow" }
  local port = math.tointeger(record.port)
  if record.kind == "request" then
    local method, path = record.method, record.path
    if not port then return nil end
    if type(method) ~= "string" or not method:find("^%u[%u-]*$") or #method > 24 then return nil end
    -- A missing or odd path counts as one that climbs, so its rule gets no paths.
    path = path and path:match("^/[!-~\128-\255]*$") or "/..;"
    use.place, use.method, use.path = ("%s:%d"):format(host, port), method, path
    use.url = (port == 80 and "http://" or "https://") .. use.place .. path
    use.has_secret = record.secrets ~= nil
    return use
  end
  local is_raw = tostring(record.rule):find("^tcp://") and port
  use.place = is_raw and ("tcp://%s:%d"):format(host, port) or traffic.rule(record)
  if not use.place then return nil end
  if use.place == host and port then use.place = ("%s:%d"):format(host, port) end
  use.url = use.place
  return use
end

---A lookup or a connection says nothing more than the requests that followed it.
---@param uses cli.Use[]
---@param detailed table<string, true>
---@return cli.Use[]
local function without_preludes(uses, detailed)
  local kept = {}
  for _, use in ipairs(uses) do
    if use.method or not detailed[use.place] then kept[#kept + 1] = use end
  end
  return kept
end

local function new_state()
  return {
    allow = {}, deny = {}, known = {}, counts = {}, places = 0, detailed = {}, resolved = {},
    reached = {},
  }
end

---@param state table
---@param record table
local function take(state, record)
  local host, verdict = traffic.host(record), record.verdict
  state.incomplete = state.incomplete or record.event == "log_full" or record.of == "allow"
  local use = host and (verdict == "allow" or verdict == "deny") and use_of(record, host)
  if not host or not use then return end
  if record.kind ~= "dns" then state.reached[host], state.detailed[host] = true, true end
  if use.method then
    state.detailed[use.place], state.detailed["tcp://" .. use.place] = true, true
  end
  if verdict == "deny" and not UNNAMED[record.rule] then return end
  local key, count = verdict .. (use.method or "") .. use.url, state.counts[use.place]
  if state.known[key] then return end
  if count == MAX_PER_PLACE or not count and state.places == MAX_PLACES
    or #state.allow + #state.deny == MAX_USES then
    state.incomplete = true
    return
  end
  state.known[key], state.counts[use.place] = true, (count or 0) + 1
  state.places = state.places + (count and 0 or 1)
  local only_resolved = record.kind == "dns" and verdict == "allow"
  table.insert(only_resolved and state.resolved or state[verdict], use)
end

---What `setup` did is left out: the profile is for the box proper.
---@param path string  of an audit log
---@param last_start? boolean  only since the box last started
---@return cli.Seen
function seen.read(path, last_start)
  local log <close> = records.open(path)
  local state, setting_up = new_state(), false
  for record in records.each(log, true) do
    local event = record.kind == "box" and record.event
    if event == "start" and last_start then state = new_state() end
    if event == "start" or event == "setup" or event == "setup_end" then
      setting_up = event == "setup"
    end
    if not setting_up then take(state, record) end
  end
  local lookups = {}
  for _, use in ipairs(state.resolved) do
    if not state.reached[use.host] then lookups[#lookups + 1] = use.host end
  end
  return {
    allowed = without_preludes(state.allow, state.detailed), lookups = lookups,
    blocked = without_preludes(state.deny, state.detailed), incomplete = state.incomplete,
  }
end

return seen
