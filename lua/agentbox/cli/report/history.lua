-- Sums up an audit log for a report. No I/O, and nothing is escaped yet.
local text = require "agentbox.cli.text"
local tokens = require "agentbox.cli.tokens"

local MAX_ROWS, MAX_TALLIES = 200000, 200

---@class cli.ReportRow
---@field time string
---@field group "tool"|"command"|"request"|"model"|"box"
---@field words string
---@field result string
---@field tone ""|"bad"|"blocked"

---Counts by two words, in the order of their first appearance.
---@class cli.Tally
---@field [integer] {first: string, second: string, count: integer}
---@field by_key table<string, table>
---@field others integer

---@class cli.History
---@field rows cli.ReportRow[]
---@field dropped integer  rows past the caps
---@field counts table<string, integer>  of rows by group, and of `blocked`
---@field blocked cli.Tally
---@field secrets cli.Tally
---@field models table<string, cli.Tokens>
---@field exports table[]  records
---@field gaps table<string, true>  what the log says that it lacks
---@field total? cli.Tokens
---@field start? table  the first record
---@field last_time? string
---@field grants? table
---@field package room {guest: integer, host: integer}  for rows, by whose account they are
---@field package running table<integer, cli.ReportRow>
local History = {}
History.__index = History

---@return cli.History
function History.new()
  return setmetatable({
    rows = {}, dropped = 0, room = { guest = MAX_ROWS, host = MAX_ROWS },
    counts = { tool = 0, command = 0, request = 0, model = 0, box = 0, blocked = 0 },
    blocked = { by_key = {}, others = 0 }, secrets = { by_key = {}, others = 0 }, models = {},
    exports = {}, gaps = {}, running = {},
  }, History)
end

---@param tally cli.Tally
---@param first string
---@param second string
local function count(tally, first, second)
  local key = first .. "\0" .. second
  if not tally.by_key[key] and #tally < MAX_TALLIES then
    tally[#tally + 1] = { first = first, second = second, count = 0 }
    tally.by_key[key] = tally[#tally]
  end
  local entry = tally.by_key[key]
  if entry then entry.count = entry.count + 1 else tally.others = tally.others + 1 end
end

---@package
---@param record table
---@param group string
---@param words string
---@param result? string
---@param tone? string
---@return cli.ReportRow
function History:row(record, group, words, result, tone)
  local row = {
    time = record.time or "", group = group, words = words .. (record.truncated and " …" or ""),
    result = result or "", tone = tone or "",
  }
  self.counts[group] = self.counts[group] + 1
  -- No number of the guest's own entries can push out what the host saw.
  local source = record.kind == "process" and "guest" or "host"
  if self.room[source] > 0 then
    self.rows[#self.rows + 1], self.room[source] = row, self.room[source] - 1
  else
    self.dropped = self.dropped + 1
  end
  return row
end

---@param record table
---@return string
local function place(record)
  local port = record.port or 0
  return (record.host or record.address or "")
    .. ((port == 0 or port == 443) and "" or ":" .. port)
end

---@param record table
---@return string result
---@return string tone
local function ending(record)
  if record.signal then return "signal " .. record.signal, "bad" end
  if not record.exit then return "", "" end
  return "exit " .. record.exit, record.exit == 0 and "" or "bad"
end

---@param record table
---@return string?  what it tried, unless the record is of no attempt
local function attempt(record)
  if not record.verdict or record.event then return nil end
  if record.kind == "dns" then
    return record.verdict == "deny" and "look up " .. place(record) or nil
  elseif record.kind == "connect" then
    return ("%s %s"):format(record.protocol or "tcp", place(record))
  elseif record.kind == "request" then
    return ("%s %s%s"):format(record.method or "", place(record), record.path or "")
      .. (type(record.tool) == "string" and " calls " .. record.tool or "")
  end
  local words = { record.kind }
  for _, key in ipairs { "action", "remote", "ref", "server", "tool", "name" } do
    if type(record[key]) == "string" then words[#words + 1] = record[key] end
  end
  return table.concat(words, " ")
end

local READERS = {}

---@param self cli.History
---@param record table
function READERS.box(self, record)
  local event = record.event
  if event == "start" then self.start, self.running = self.start or record, {} end
  if event == "grants" and type(record.settings) == "table" then self.grants = record.settings end
  if event == "log_full" then
    self.gaps[("The log reached its cap on %s."):format(tostring(record.of))] = true
  end
  if event and event ~= "grants" and event ~= "ready" then
    self:row(record, "box", event .. (record.argv and " " .. text.command(record.argv) or ""),
      record.error, record.error and "bad")
  end
end

---@param self cli.History
---@param record table
function READERS.exec(self, record)
  self:row(record, "box", "end of " .. text.quote((record.argv or {})[1] or ""), ending(record))
end

---@param self cli.History
---@param record table
function READERS.policy(self, record)
  if record.event == "rule" then
    self:row(record, "box", ("added a rule: %s %s"):format(record.verdict or record.action or "",
      record.rule or ""))
  end
end

---@param self cli.History
---@param record table
function READERS.process(self, record)
  local pid = record.pid or 0
  if record.event == "start" then
    local row = self:row(record, "command", text.command(record.argv or {}))
    row.result, self.running[pid] = record.cwd and "in " .. record.cwd or "", row
  elseif record.event == "exit" and self.running[pid] then
    local row, result, tone = self.running[pid], ending(record)
    row.result, row.tone, self.running[pid] = result .. " " .. row.result, tone, nil
  elseif record.event == "lost" then
    self.gaps["Some of the guest's commands are missing."] = true
    self:row(record, "box", "commands are missing here", record.reason, "bad")
  end
end

---@param self cli.History
---@param record table
function READERS.model(self, record)
  local name = record.model or "unknown"
  self.total = tokens.add(self.total, record)
  self.models[name] = tokens.add(self.models[name], record)
  self:row(record, "model", name, record.error or tokens.describe(tokens.add(nil, record)),
    record.error and "bad")
end

---@param self cli.History
---@param record table
function READERS.tool(self, record)
  self:row(record, "tool", (record.name or "") .. " " .. (record.input or ""))
end

---@param self cli.History
---@param record table
function READERS.export(self, record)
  if record.path then self.exports[#self.exports + 1] = record end
end

---@param record table
function History:add(record)
  self.last_time = record.time or self.last_time
  if READERS[record.kind] then return READERS[record.kind](self, record) end
  if record.event == "overflow" then
    self.gaps["Some lookups or connections came too fast to be logged."] = true
  end
  local words = attempt(record)
  if not words then return end
  if record.verdict == "deny" then
    local why = record.reason or record.rule or ""
    self.counts.blocked = self.counts.blocked + 1
    count(self.blocked, words, why)
    self:row(record, "request", words, "blocked: " .. why, "blocked")
  else
    local failed = record.error or (record.status or 0) >= 400
    self:row(record, "request", words, record.error or tostring(record.status or "allowed"),
      failed and "bad" or "")
  end
  for _, name in ipairs(type(record.secrets) == "table" and record.secrets or {}) do
    count(self.secrets, tostring(name), place(record))
  end
end

return History
