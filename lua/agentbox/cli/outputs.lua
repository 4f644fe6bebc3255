-- Writes the report files that `run` is asked for. The box's owner writes them, but it cannot reach
-- a stream of ours such as /dev/stdout, so it gets a temporary file, which we pass on at the end.
local boxes = require "agentbox.cli.boxes"
local sys = require "agentbox.sys"
local ui = require "agentbox.cli.ui"

local outputs = {}

local OPTIONS = { "audit", "pcap", "patch", "result" }
local STANDARD = { ["/dev/stdin"] = 0, ["/dev/stdout"] = 1, ["/dev/stderr"] = 2 }
local BLOCK_SIZE = 64 * 1024

---@class cli.Outputs
---@field paths table<string, string>  for the owner, by option
---@field package streams table<string, string>
---@field package folder? string
local Outputs = {}
Outputs.__index = Outputs

---Fails now, and not after an hour's work.
---@param option string
---@param path string
local function check_writable(option, path)
  local status = sys.stat(path)
  if status and status.type == "other" then return end
  local file, message = io.open(path, "ab")
  if not file then return ui.fail("--%s: cannot write %s", option, message) end
  file:close()
  if not status then os.remove(sys.realpath(path) or path) end
end

---@param args cli.Arguments
---@return cli.Outputs
function outputs.prepare(args)
  local self = setmetatable({ paths = {}, streams = {} }, Outputs)
  for _, option in ipairs(OPTIONS) do
    local path = args[option] == "-" and "/dev/stdout" or args[option]
    if path and (path:find("^/dev/std%l+$") or path:find("^/dev/fd/") or path:find("^/proc/")) then
      if args.detach then ui.fail("--%s needs a file when used with --detach", option) end
      self.streams[option] = path
    elseif path then
      check_writable(option, path)
      self.paths[option] = boxes.absolute(path)
    end
  end
  for option in pairs(self.streams) do
    self.folder = self.folder or sys.mkdtemp((os.getenv("TMPDIR") or "/tmp") .. "/agentbox-")
    if not self.folder then ui.fail("--%s: cannot make a temporary folder", option) end
    self.paths[option] = self.folder .. "/" .. option
  end
  return self
end

---@param from string
---@param to string
local function pass_on(from, to)
  local source <close> = io.open(from, "rb")
  if not source then return end
  os.remove(from)
  local fd = STANDARD[to] or tonumber(to:match("/fd/(%d+)$") or "", 10)
  local printable = fd and sys.isatty(fd) and require("agentbox.cli.screen").new()
  if to == "/dev/stdout" then
    for block in source:lines(BLOCK_SIZE) do
      ui.write(printable and printable:filter(block) or block)
    end
    return
  end
  local stream <close>, message = io.open(to, "ab")
  if not stream then return ui.fail("cannot write %s", message) end
  for block in source:lines(BLOCK_SIZE) do
    local text = printable and printable:filter(block) or block
    if not (stream:write(text) and stream:flush()) then ui.fail("cannot write to %s", to) end
  end
end

---Whether a report can only be delivered if we stay to the end.
---@return boolean
function Outputs:need_us()
  return next(self.streams) ~= nil
end

function Outputs:close()
  for _, option in ipairs(OPTIONS) do
    if self.streams[option] then pass_on(self.paths[option], self.streams[option]) end
  end
  if self.folder then os.remove(self.folder) end
  self.streams, self.folder = {}, nil
end

Outputs.__close = Outputs.close

return outputs
