-- Implements `agentbox logs`, the verb to show what a box's command printed in the background.
local api = require "agentbox.api"
local boxes = require "agentbox.cli.boxes"
local options = require "agentbox.cli.options"
local output_log = require "agentbox.cli.output_log"
local process = require "agentbox.cli.process"
local records = require "agentbox.cli.records"
local sys = require "agentbox.sys"
local transcript = require "agentbox.cli.transcript"
local ui = require "agentbox.cli.ui"

local DESCRIPTORS = { stdout = 1, stderr = 2 }

---On a terminal a log is text: a stored command must not be obeyed, or answered, a second time.
---@param data string
---@return string
local function as_text(data)
  return (data:gsub("\27%[[0-?]*[ -/]*[@-~]", ""):gsub("\27%][^\7\27]*[\7\27]\\?", "")
    :gsub("[^\r\n\t]+", ui.escape))
end

---@param record table
local function print_record(record)
  local fd = DESCRIPTORS[record.kind]
  if fd and not process.write(fd, sys.isatty(fd) and as_text(record.data) or record.data) then
    error(process.interrupted(sys.SIGPIPE))
  end
end

---Once a command draws on its terminal, records of what the screen showed stand for its own. The
---records just before are part of that screen, wherever the output happened to be split.
---@param read fun(visit: fun(record: table))
---@return fun(visit: fun(record: table))
local function readable(read)
  local drawing ---@type cli.Transcript?
  return function(visit)
    local held = {}
    local function flush()
      for _, record in ipairs(held) do visit(record) end
      held = {}
      if drawing then visit { kind = "stdout", data = drawing:take() } end
    end
    read(function(record)
      if record.tty and (drawing or transcript.draws(record.data)) then
        drawing = drawing or transcript.new()
        for _, earlier in ipairs(held) do drawing:add(earlier.data) end
        held = {}
        return drawing:add(record.data)
      end
      if record.tty then return table.insert(held, record) end
      flush()
      drawing = nil
      visit(record)
    end)
    flush()
  end
end

---The records that make up the last `count` lines.
---@param list table[]
---@param count integer
---@return table[]
local function last_lines(list, count)
  local at_end = true
  for i = #list, 1, -1 do
    local data = list[i].data
    for at = #data, 1, -1 do
      if data:byte(at) == 10 and not at_end then count = count - 1 end
      at_end = false
      if count == 0 then
        list[i].data = data:sub(at + 1)
        return table.move(list, i, #list, 1, {})
      end
    end
  end
  return list
end

---@type cli.Verb
return {
  summary = "show what a box's command printed in the background",
  usage = "[-f] [-n LINES] [--raw] [--json] [NAME]",
  description = [[
At least the last 8 MiB of the log are kept, and they outlive the box. Of a full-screen program it
prints the text that the screen showed.]],
  options = {
    { name = "follow", short = "f", help = "go on until the box stops" },
    { name = "tail", short = "n", value = "LINES", help = "start with only the last lines" },
    { name = "raw", help = "print a full-screen program's output as it was written" },
    { name = options.JSON.name, help = "print JSON Lines with kind, time and data" },
  },
  max_arguments = 1,
  examples = { "agentbox logs -f web", "agentbox logs -n 20 web" },
  run = function(args)
    if args.tail and not args.tail:find("^%d+$") then
      ui.fail("--tail takes a number of lines, not '%s'", args.tail)
    end
    local name = args[1] or boxes.current_or_last()
    local read = output_log.reader(api.call("audit_log", name).path)
    if not read then
      return ui.say("box %s has run no command in the background, so no output was kept", name)
    end
    if not args.json and not args.raw then read = readable(read) end
    local show = args.json and function(record) ui.write(api.to_json(record) .. "\n") end
      or print_record
    if args.tail then
      local all = {}
      read(function(record) all[#all + 1] = record end)
      for _, record in ipairs(last_lines(all, tonumber(args.tail) --[[@as integer]])) do
        if record.data ~= "" then show(record) end
      end
    end
    records.follow(args.follow and name or nil, function() read(show) end)
  end,
}
