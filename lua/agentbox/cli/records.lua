-- Reads logs of JSON Lines while a box may still be writing them.
local api = require "agentbox.api"
local boxes = require "agentbox.cli.boxes"
local loop = require "agentbox.loop"
local ui = require "agentbox.cli.ui"

local records = {}

local FOLLOW_INTERVAL = 0.2
local TEXT_FIELDS = {
  "kind", "time", "event", "verdict", "rule", "reason", "protocol", "host", "address", "method",
  "path", "action", "remote", "ref", "old", "new", "error", "cwd", "model", "name", "input",
}
local COUNT_FIELDS = {
  "port", "status", "sent", "received", "pid", "exit", "signal", "input_tokens", "cached_tokens",
  "output_tokens",
}

---A field of the wrong type is left out, so that its readers need not check.
---@param line string
---@return table? record
function records.parse(line)
  local record = api.from_json(line)
  if type(record) ~= "table" then return nil end
  for _, key in ipairs(TEXT_FIELDS) do
    if type(record[key]) ~= "string" then record[key] = nil end
  end
  for _, key in ipairs(COUNT_FIELDS) do
    if math.type(record[key]) ~= "integer" then record[key] = nil end
  end
  if type(record.argv) ~= "table" then record.argv = nil end
  for _, word in ipairs(record.argv or {}) do
    if type(word) ~= "string" then record.argv = nil end
  end
  return record.kind and record
end

---@param path string
---@return file*
function records.open(path)
  local log, message = io.open(path, "rb")
  if not log then ui.fail("cannot read the log: %s", message) end
  return log --[[@as file*]]
end

---Iterates over the whole lines from where `log` stands.
---@param log file*
---@param quiet? boolean  about damaged records
---@return fun(): table?, string?  each record, and its line
function records.each(log, quiet)
  return function()
    for line in log:lines("L") do
      if line:sub(-1) ~= "\n" then
        log:seek("cur", -#line)
        break
      end
      local record = records.parse(line)
      if record then return record, line end
      if not quiet then ui.say("skipped a damaged record of the log") end
    end
    return nil
  end
end

---Calls `read` again and again while the box `name` runs, and once after that.
---@param name string?
---@param read fun()
function records.follow(name, read)
  local info = name and boxes.running(name)
  local now, was_stalled = info, false
  while info and now do
    if now.stalled and not was_stalled then
      ui.say("waiting for the owner of the box '%s' (process %s, which is suspended)", now.name,
        now.pid or "unknown")
    end
    was_stalled = now.stalled
    read()
    loop.sleep(FOLLOW_INTERVAL)
    now = boxes.running(info.id)
  end
  if info then require("agentbox.cli.launch").wait_for_owner(info) end
  read()
end

return records
