-- Implements `agentbox audit`, the verb to show what a box looked up, reached, ran and exported.
local api = require "agentbox.api"
local boxes = require "agentbox.cli.boxes"
local options = require "agentbox.cli.options"
local records = require "agentbox.cli.records"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

local HEAD_SIZE, COMMAND_WIDTH = 64 * 1024, 60
local COLORS = { allow = "green", deny = "red", ask = "yellow" }
-- What every record has, or describe() puts into words. Other fields are shown as key=value.
local DESCRIBED = {}
for key in ([[seq time box kind verdict event protocol method host address port path argv status
  sent received reason rule id action remote ref old new]]):gmatch("%S+") do
  DESCRIBED[key] = true
end

---@param record table
---@return string?
local function subject(record)
  if record.argv then return text.command(record.argv) end
  if record.kind == "git" then
    local update = record.ref and (" %s %.12s..%.12s"):format(record.ref, record.old, record.new)
    return ("%s %s%s"):format(record.action, record.remote or "", update or "")
  end
  local host = record.host or record.address
  if not host then return record.path end
  return ("%s%s%s%s%s"):format(record.method and record.method .. " " or "",
    record.protocol and record.protocol ~= "tcp" and record.protocol .. "://" or "", host,
    (record.port or 0) > 0 and ":" .. record.port or "", record.path or "")
end

---@param record table
---@return string
local function describe(record)
  local parts, others = { subject(record) }, {}
  if record.status then parts[#parts + 1] = "-> " .. record.status end
  if record.sent and record.received then
    parts[#parts + 1] = ("(sent %s, received %s)"):format(text.size(record.sent),
      text.size(record.received))
  end
  for key, value in pairs(record) do
    if not DESCRIBED[key] then
      others[#others + 1] = key .. "=" .. (type(value) == "string" and value or api.to_json(value))
    end
  end
  table.sort(others)
  table.move(others, 1, #others, #parts + 1, parts)
  local why = record.reason or record.rule and "rule " .. record.rule
  if why then parts[#parts + 1] = "[" .. why .. "]" end
  local verdict = ui.escape(record.verdict or record.event or "")
  return ("%s  %-7s  %s  %s"):format(ui.paint("dim", text.clock(record.time)),
    ui.escape(record.kind),
    text.pad(COLORS[verdict] and ui.paint(COLORS[verdict], verdict) or verdict, 7),
    ui.escape(table.concat(parts, " ")))
end

---The first command that the host ran in a box, if its log tells of one near its start.
---@param path string
---@return string
local function first_command(path)
  local log <close> = io.open(path, "rb")
  for line in (log and log:read(HEAD_SIZE) or ""):gmatch("[^\n]+") do
    local record = line:find('"argv"', 1, true) and records.parse(line)
    if record and record.argv and record.kind ~= "process" then
      return text.truncate(ui.escape(text.command(record.argv)), COMMAND_WIDTH)
    end
  end
  return "-"
end

---@param args cli.Arguments
local function list_logs(args)
  local logs, rows = api.call("audit_logs", { name = args[1] }), {}
  if args[1] and not logs[1] then ui.fail("there is no log of a box called '%s'", args[1]) end
  if args.json then return ui.json(logs) end
  for i, log in ipairs(logs) do
    rows[i] = { log.name, text.short_id(log.id), log.started and text.age(log.started) or "-",
      log.folder and ui.path(log.folder) or "-", first_command(log.path) }
  end
  ui.table({ "NAME", "ID", "STARTED", "FOLDER", "COMMAND" }, rows)
end

---@type cli.Verb
return {
  summary = "show what a box looked up, reached, ran and exported",
  usage = "[-f] [--list] [--denied] [--json] [NAME]",
  description = [[
The log outlives its box. A name stands for its newest box, and an id from --list for any.]],
  options = {
    { name = "follow", short = "f", help = "go on until the box stops" },
    { name = "list", short = "l", help = "list the logs of each box that had the name, or all" },
    { name = "denied", help = "only what was denied" },
    { name = options.JSON.name, help = "print the records as they are stored: JSON Lines" },
  },
  max_arguments = 1,
  examples = {
    "agentbox audit -f my-project", "agentbox audit --denied --json | jq -r .host",
    "agentbox audit --list my-project", "agentbox audit 3f9a1c2e",
  },
  run = function(args)
    if args.list then return list_logs(args) end
    local name = args[1] or boxes.current_or_last()
    local log <close> = records.open(api.call("audit_log", name).path)
    records.follow(args.follow and name or nil, function()
      for record, line in records.each(log) do
        if record.verdict == "deny" or not args.denied then
          ui.write(args.json and line or describe(record) .. "\n")
        end
      end
    end)
  end,
}
