-- Holds the state of the `watch` screen, and draws it. No I/O.
--
-- The guest decides what is asked, and when, so it could swap a harmless question for another just
-- as the user presses a key. Hence the selection follows an item and not a line, and a selection
-- that the user did not make takes no key until it has been on the screen for a moment.
local text = require "agentbox.cli.text"
local tokens = require "agentbox.cli.tokens"
local traffic = require "agentbox.cli.traffic"
local ui = require "agentbox.cli.ui"

local MAX_HOSTS, SETTLE_SECONDS, DETAIL_LINES = 2000, 0.7, 5
local SMALLEST_ROWS, SMALLEST_COLUMNS = 12, 50
local COLORS = { allow = "green", deny = "red" }
local COLUMNS = " %7s %7s %9s %9s"
local ACCESS = {
  [true] = "Read-only: GET and HEAD. Tab allows uploads too.",
  [false] = "Uploads too. Tab makes it read-only.",
}
local KEYS = {
  host = "b allow for this box  a always  d block for this box  v never  q quit",
  new_host = "o once  b this box  a always  n not now  d not in this box  v never  q quit",
  hook = "o allow once  n deny once  q quit",
  none = "q quit",
}

---@class cli.WatchItem
---@field key string|integer  a host's rule, or a question's id
---@field rule? string  what "allow" and "deny" would be given
---@field http_rule? string  likewise, when it is read-only
---@field switched? boolean  the user has chosen `read_only`
---@field question? table
---@field setup? boolean  of a host: a rule for it now would be the set-up's
---@field read_only? boolean  what allowing it would be; nil where there is no such choice
---@field [string] any

---@class cli.Watch
---@field name string
---@field message? string
---@field selected? cli.WatchItem
---@field package hosts cli.WatchItem[]
---@field package by_rule table<string, cli.WatchItem>
---@field package questions cli.WatchItem[]
---@field package settled_at number
---@field package chosen? boolean  whether the user moved the selection to where it is
---@field package in_setup? boolean
---@field package reads_first? boolean  a package manager's profile is what asks
---@field package overflowed? boolean
---@field package tokens? cli.Tokens
local Watch = {}
Watch.__index = Watch

---@param name string
---@return cli.Watch
function Watch.new(name)
  return setmetatable({ name = name, hosts = {}, by_rule = {}, questions = {}, settled_at = 0 },
    Watch)
end

---@package
---@param reads_first boolean
function Watch:set_reads_first(reads_first)
  self.reads_first = reads_first
  for _, host in ipairs(self.hosts) do
    if host.http_rule and not host.switched then host.read_only = reads_first end
  end
end

---@param record table  of the audit log
function Watch:add(record)
  if record.kind == "model" then self.tokens = tokens.add(self.tokens, record) end
  if record.kind == "box" and (record.event == "start" or record.asks_read_only) then
    self:set_reads_first(record.asks_read_only == true)
  end
  if record.kind == "box" and (record.event == "setup" or record.event == "setup_end") then
    self.in_setup = record.event == "setup" or nil
    for _, host in ipairs(self.hosts) do host.setup = self.in_setup end
  end
  local rule = traffic.rule(record)
  if not rule or record.kind == "dns" and record.verdict ~= "deny" then return end
  local host = self.by_rule[rule] or self.by_rule["tcp://" .. rule]
  if not host and #self.hosts == MAX_HOSTS then
    self.overflowed = true
    return
  elseif not host then
    host = { key = rule, rule = rule, allow = 0, deny = 0, connect = { 0, 0 }, request = { 0, 0 } }
    host.setup = self.in_setup
    if (record.protocol or "tcp") == "tcp" then
      host.http_rule, host.read_only = traffic.rule(record, true), self.reads_first == true
    end
    self.by_rule[rule], self.hosts[#self.hosts + 1] = host, host
  end
  if COLORS[record.verdict] then
    host[record.verdict], host.verdict = host[record.verdict] + 1, record.verdict
    host.why = record.reason or ("by the rule " .. tostring(record.rule))
  end
  local bytes = host[record.kind]
  if bytes then
    bytes[1], bytes[2] = bytes[1] + (record.sent or 0), bytes[2] + (record.received or 0)
  end
end

---@return cli.WatchItem[]
function Watch:items()
  local items = table.move(self.questions, 1, #self.questions, 1, {})
  return table.move(self.hosts, 1, #self.hosts, #items + 1, items)
end

---@return integer?
function Watch:position()
  for i, item in ipairs(self:items()) do
    if self.selected and item.key == self.selected.key then return i end
  end
end

---@param waiting table[]  from abx_box_questions()
---@param now number
---@return boolean news  whether there is a question where there was none
function Watch:set_questions(waiting, now)
  local was_empty = not self.questions[1]
  local known = {}
  for _, item in ipairs(self.questions) do known[item.key] = item end
  self.questions = {}
  for i, question in ipairs(waiting) do
    -- No rule overrides a hook that asks.
    local by_default = question.kind == "connect" and question.default == "ask"
    local rule = by_default and traffic.rule(question) or nil
    local item = known[question.id] or { key = question.id }
    item.question, item.rule, item.http_rule = question, rule, rule and traffic.rule(question, true)
    if not rule or question.protocol ~= "tcp" then
      item.read_only = nil
    elseif item.read_only == nil then
      item.read_only = question.read_only == true
    end
    self.questions[i] = item
    if question.read_only and not self.reads_first then self:set_reads_first(true) end
  end
  local is_idle = self.selected and not self.selected.question and not self.chosen
  if not self:position() or is_idle and waiting[1] then
    self.selected, self.chosen, self.settled_at = self:items()[1], false, now + SETTLE_SECONDS
  end
  return was_empty and waiting[1] ~= nil
end

---@param lines integer
function Watch:move(lines)
  local items = self:items()
  self.selected = items[math.max(1, math.min(#items, (self:position() or 1) + lines))]
  self.chosen = true
end

---Turns the selected item's answer from read-only to any method, or back.
function Watch:switch_access()
  local item = self.selected
  if item and item.read_only ~= nil then
    item.read_only, item.switched = not item.read_only, true
  end
end

---@param now number
---@return boolean
function Watch:is_settled(now)
  return now >= self.settled_at
end

---The end of a name says whose it is, so the start is what is cut.
---@param name string  ASCII
---@param columns integer
---@return string
local function keep_end(name, columns)
  return #name <= columns and name or "…" .. name:sub(1 - columns)
end

---@param item cli.WatchItem
---@param columns integer
---@return string
local function item_line(item, columns)
  local question = item.question
  if question then
    local subject = ui.escape(traffic.subject(question))
    local count = question.count > 1 and (" (%d waiting)"):format(question.count) or ""
    local cut = item.rule and keep_end or text.truncate
    return ui.paint("yellow", "ask   ") .. cut(subject, columns - 6 - #count) .. count
  end
  -- A connection's bytes are known when it closes, and its requests' before that.
  local numbers = COLUMNS:format(item.allow, item.deny,
    text.size(math.max(item.connect[1], item.request[1])),
    text.size(math.max(item.connect[2], item.request[2])))
  local width = columns - 6 - #numbers
  return ui.paint(COLORS[item.verdict] or "dim", text.pad(item.verdict or "", 6))
    .. text.pad(keep_end(item.rule, width), width) .. numbers
end

---@param columns integer
---@return string[]
function Watch:details(columns)
  local item, lines = self.selected, {}
  local words = item and (item.question and "Allow " .. traffic.subject(item.question) .. "?"
    .. (item.question.reason and " The policy says: " .. item.question.reason or "")
    or item.rule .. ": " .. (item.why or "")) or "No traffic yet."
  -- All of a long name must be seen before it is allowed.
  words = ui.escape(words):gsub("[\128-\255]", "?")
  for i = 1, DETAIL_LINES do
    local rest = words:sub((i - 1) * columns + 1)
    lines[i] = i < DETAIL_LINES and rest:sub(1, columns) or text.truncate(rest, columns)
  end
  local is_setup = item and (item.question or item).setup
  lines[DETAIL_LINES + 1] = text.truncate((is_setup and "For the setup only. " or "")
    .. (item and ACCESS[item.read_only] or ""), columns)
  return lines
end

---@param rows integer
---@param columns integer
---@return string  what to send to the terminal
function Watch:draw(rows, columns)
  if rows < SMALLEST_ROWS or columns < SMALLEST_COLUMNS then
    return "\27[2J\27[HToo small; q quits"
  end
  columns = columns - 1
  local items, position, height = self:items(), self:position(), rows - 5 - DETAIL_LINES
  local title = ("%s: %s%s, %s waiting"):format(self.name, self.overflowed and "over " or "",
    text.count(#self.hosts, "host"), text.count(#self.questions, "question"))
  local heading = COLUMNS:format("ALLOWED", "DENIED", "SENT", "RECEIVED")
  local lines = {
    ui.paint("bold", text.truncate(title, columns)),
    ui.paint("dim", text.pad("  LAST  HOST", columns - #heading) .. heading),
  }
  if self.tokens then
    table.insert(lines, 2, text.truncate(tokens.describe(self.tokens), columns))
    height = height - 1
  end
  local top = math.max(0, (position or 1) - height)
  for i = top + 1, top + height do
    lines[#lines + 1] = items[i] and (i == position and "> " or "  ")
      .. item_line(items[i], columns - 2) or ""
  end
  local message = text.truncate(self.message and " " .. ui.escape(self.message) .. " " or "",
    columns - 1)
  lines[#lines + 1] = ui.paint("dim", "─") .. ui.paint("yellow", message)
    .. ui.paint("dim", ("─"):rep(columns - 1 - text.width(message)))
  table.move(self:details(columns), 1, DETAIL_LINES + 1, #lines + 1, lines)
  local item = self.selected
  local kind = "none"
  if item then kind = not item.question and "host" or item.rule and "new_host" or "hook" end
  lines[#lines + 1] = text.truncate(KEYS[kind], columns)
  for i, line in ipairs(lines) do lines[i] = ("\27[%dH\27[K%s"):format(i, line) end
  return table.concat(lines)
end

return Watch
