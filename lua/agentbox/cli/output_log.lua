-- Logs what a detached main command printed. It is kept beside the box's audit log, as JSON Lines
-- in two files: when the newer one is full, it replaces the older.
local api = require "agentbox.api"
local errors = require "agentbox.errors"
local records = require "agentbox.cli.records"
local sys = require "agentbox.sys"

local output_log = {}

local VERSION = 1
local MAX_FILE_SIZE = 8 * 1024 * 1024

---@param audit_path string
---@return string newer
---@return string older
local function paths(audit_path)
  local stem = audit_path:gsub("%.jsonl$", "")
  return stem .. ".output", stem .. ".output.1"
end

---@class cli.OutputWriter
---@field package newer string
---@field package older string
---@field package file? file*
---@field package tty? boolean
local Writer = {}
Writer.__index = Writer

function Writer:open()
  local file = io.open(self.newer, "a+b")
  if not file then return end
  self.file = file
  if not file:seek("end", -1) then
    self:add(api.to_json { kind = "format", version = VERSION })
  elseif file:read(1) ~= "\n" and file:seek("end") then
    self:add("") -- ends a torn line, which would take the next with it
  end
end

---@package
---@param line string
function Writer:add(line)
  local file = self.file
  if file and not (file:write(line, "\n") and file:flush()) then self:close() end
end

---A full disk loses output, but does not end the command.
---@param kind "stdout"|"stderr"
---@param data string
function Writer:write(kind, data)
  if self.file and (self.file:seek() or 0) >= MAX_FILE_SIZE then
    self:close()
    os.rename(self.newer, self.older)
  end
  if not self.file then self:open() end
  local record = { kind = kind, time = os.date("!%Y-%m-%dT%H:%M:%SZ"), data = data, tty = self.tty }
  self:add(api.to_json(record, true))
end

---@return table  for Operation:wait()
function Writer:sinks()
  return {
    stdout = function(data) self:write("stdout", data) end,
    stderr = function(data) self:write("stderr", data) end,
  }
end

function Writer:close()
  if self.file then self.file:close() end
  self.file = nil
end

Writer.__close = Writer.close

---@param audit_path string
---@param tty? boolean  whether the command has a terminal
---@return cli.OutputWriter
function output_log.append(audit_path, tty)
  local newer, older = paths(audit_path)
  local self = setmetatable({ newer = newer, older = older, tty = tty or nil }, Writer)
  self:open()
  return self
end

---@param file file*
---@param visit fun(record: table, line: string)
local function read_file(file, visit)
  for record, line in records.each(file) do
    if record.kind == "format" and record.version ~= VERSION then
      errors.raise("ENOTSUP", "the output was kept by a newer agentbox; upgrade to read it")
    end
    if type(record.data) == "string" then visit(record, line --[[@as string]]) end
  end
end

---Gives a function that visits the records which it has not visited yet, or nil if there is no log.
---@param audit_path string
---@return (fun(visit: fun(record: table, line: string)))?
function output_log.reader(audit_path)
  local newer, older = paths(audit_path)
  local file, inode = io.open(older, "rb"), nil
  if not file and not sys.stat(newer) then return nil end
  return function(visit)
    while true do
      -- Looked at first: once a file has been replaced, nothing more is written to it.
      local status = sys.stat(newer)
      if file then read_file(file, visit) end
      if not status or status.inode == inode then return end
      if file then file:close() end
      file, inode = io.open(newer, "rb"), status.inode
    end
  end
end

return output_log
