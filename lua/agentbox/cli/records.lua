-- Reading logs of JSON Lines while a box may still be writing them.
local api = require "agentbox.api"
local boxes = require "agentbox.cli.boxes"
local loop = require "agentbox.loop"
local ui = require "agentbox.cli.ui"

local records = {}

local FOLLOW_INTERVAL = 0.2

---@param path string
---@return file*
function records.open(path)
  local log, message = io.open(path, "rb")
  if not log then ui.fail("cannot read the log: %s", message) end
  return log --[[@as file*]]
end

---Iterates over the whole lines from where `log` stands.
---@param log file*
---@return fun(): table?, string?  each record, and its line
function records.each(log)
  return function()
    for line in log:lines("L") do
      if line:sub(-1) ~= "\n" then
        log:seek("cur", -#line)
        break
      end
      local record = api.from_json(line)
      if type(record) == "table" and record.kind then return record, line end
      ui.say("skipped a damaged record of the log")
    end
    return nil
  end
end

---Calls `read` again and again while the box `name` runs, and once after that.
---@param name string?
---@param read fun()
function records.follow(name, read)
  local info = name and boxes.running(name)
  while info and boxes.running(info.name) do
    read()
    loop.sleep(FOLLOW_INTERVAL)
  end
  if info then require("agentbox.cli.launch").wait_for_owner(info) end
  read()
end

return records
