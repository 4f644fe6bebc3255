-- Runs a user's script, for `agentbox SCRIPT.lua [ARGUMENTS]`.
local api = require "agentbox.api"
local errors = require "agentbox.errors"
local loop = require "agentbox.loop"
local process = require "agentbox.cli.process"
local sys = require "agentbox.sys"
local ui = require "agentbox.cli.ui"

local script = {}

-- A script that is busy in its own code never lets the loop see a signal. After this many seconds
-- the signal ends the process, and the VMs with it.
local PATIENCE = 3

---@param path string
---@return boolean
local function is_project_policy(path)
  return path:match("[^/]*$"):lower() == "agentbox.lua"
end

---Gives an error the place in the script where it happened. A script's own errors end it with
---status 1, as in Lua; agentbox's with 125.
---@param source string
---@return fun(err: any): agentbox.Error
local function message_handler(source)
  return function(err)
    if not errors.is(err) then
      local failure = errors.new("ESCRIPT", (tostring(err):gsub("\nstack traceback:.*", "")))
      failure.status = 1
      return failure
    end
    for level = 2, 50 do
      local frame = debug.getinfo(level, "Sl")
      if not frame or err.message:find(source:sub(2), 1, true) then break end
      if frame.source == source then
        err.message = ("%s:%d: %s"):format(source:sub(2), frame.currentline, err.message)
      end
    end
    return err
  end
end

---@param argv string[]  the script's path, then its arguments
---@return integer status
function script.run(argv)
  local path = argv[1]
  if is_project_policy(path) or is_project_policy(sys.realpath(path) or "") then
    ui.fail("%s is a project's policy, and is never run as a script; 'agentbox run' uses it", path)
  end
  local chunk, message = loadfile(path, "t")
  if not chunk then error(errors.new("EINVAL", message --[[@as string]])) end

  local signals = table.move(process.ENDING, 1, #process.ENDING, 2, { sys.SIGPIPE })
  local _ <close> = process.on_signals(signals, function(signal)
    sys.patience(PATIENCE)
    loop.interrupt(process.interrupted(signal))
  end)
  sys.patience(PATIENCE)
  io.stdout:setvbuf("line")

  local exit = os.exit
  rawset(os, "exit", function(status)
    pcall(api.close_all)
    exit(status)
  end)
  _G.arg = table.move(argv, 0, #argv, -1, {})
  local ok, outcome = xpcall(function()
    local status = chunk(table.unpack(argv, 2))
    if package.loaded.agentbox then package.loaded.agentbox.wait() end
    return status
  end, message_handler("@" .. path))
  if not ok then error(outcome, 0) end
  return math.type(outcome) == "integer" and outcome or 0
end

return script
