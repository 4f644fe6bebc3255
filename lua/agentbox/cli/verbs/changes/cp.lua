-- Implements `agentbox cp`, the verb to copy one file into or out of a running box.
local boxes = require "agentbox.cli.boxes"
local errors = require "agentbox.errors"
local sys = require "agentbox.sys"
local ui = require "agentbox.cli.ui"

local CHUNK = 64 * 1024
local END, DATA, HOLE = 0, 1, 64

---Splits "NAME:PATH". NAME may be empty; a path with a slash before its colon is the host's.
---@param word string
---@return {name: string?, path: string}?
local function in_box(word)
  local name, path = word:match("^([^/:]*):(.*)$")
  return name and { name = name ~= "" and name or nil, path = path }
end

---Writes a file's data and holes as the records that the option `sparse` takes.
---@param file file*
---@param write agentbox.Operation
---@return string? message Why the file could not be read.
local function send_records(file, write)
  local at, data_end = 0, 0
  repeat
    local hole = ""
    if at == data_end then
      local start
      start, data_end = sys.find_data(file, at)
      if start > at then
        hole, at = string.pack(">I4BI8", 8, HOLE, start - at), start
        local moved, message = file:seek("set", at)
        if not moved then return message end
      end
    end
    local data, message = file:read(math.min(CHUNK, data_end - at))
    if message then return message end
    at = at + #(data or "")
    local head = string.pack(">I4B", #(data or ""), data and DATA or END)
  until not write:write(hole .. head .. (data or "")) or not data
end

---@param from string
---@param to {name: string?, path: string}
---@param args cli.Arguments
local function copy_in(from, to, args)
  local status, message = sys.stat(from)
  if not status or status.type ~= "file" then
    ui.fail("cannot copy %s: %s", from, message or "it is not a file, and cp takes one file")
  end
  ---@cast status agentbox.sys.Status
  local file <close>, open_message = io.open(from, "rb")
  if not file then return ui.fail("cannot read %s", open_message) end
  local path = to.path == "." and "" or to.path
  if path == "" or path:find("/$") then path = path .. from:match("[^/]*$") end

  local box <close> = boxes.open(to.name)
  local write <close> = box:begin("write", path,
    { user = args.user, mode = status.mode & 511, sparse = true })
  local read_message = send_records(file, write)
  if read_message then ui.fail("cannot read %s: %s", from, read_message) end
  write:control("end_input")
  write:wait()
end

---@param from {name: string?, path: string}
---@param to string
---@param args cli.Arguments
local function copy_out(from, to, args)
  local box <close> = boxes.open(from.name)
  local ok, err = pcall(box.call, box, "copy_out", { path = from.path, to = boxes.absolute(to),
    user = args.user, overwrite = args.force, risky = args.risky })
  if errors.is(err, "EPOLICY") or errors.is(err, "EEXIST") then err.status = 1 end
  if not ok then error(err, 0) end
end

---@type cli.Verb
return {
  summary = "copy one file into or out of a running box",
  usage = "[OPTIONS] NAME:PATH HOST_PATH | HOST_PATH NAME:PATH",
  description = [[
A relative PATH starts at the box's workspace. A file that comes out passes the same risk checks and
on_export hook as an export; if it is held back, the exit status is 1.]],
  options = {
    { name = "force", short = "f", help = "replace a file on the host" },
    { name = "risky", help = "take the file despite its risks" },
    { name = "user", short = "u", value = "USER", help = "read or write as this user of the box" },
  },
  max_arguments = 2,
  examples = { "agentbox cp web:/tmp/trace.log .", "agentbox cp fixture.json web:/tmp/" },
  run = function(args)
    if not args[2] then ui.fail("cp needs two paths (see 'agentbox cp --help')") end
    local from, to = in_box(args[1]), in_box(args[2])
    if from and not to then return copy_out(from, args[2], args) end
    if to and not from then return copy_in(args[1], to, args) end
    ui.fail("exactly one side must be NAME:PATH; write a host file with a colon as ./a:b")
  end,
}
