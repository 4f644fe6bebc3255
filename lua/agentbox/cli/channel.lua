-- Carries messages between a command and the owner that it started, as lines of JSON on a socket.
local api = require "agentbox.api"
local loop = require "agentbox.loop"
local process = require "agentbox.cli.process"
local sys = require "agentbox.sys"

local channel = {}

---@class cli.Channel
---@field private fd integer?
---@field private received string
---@field private outbox string[]
---@field private sender agentbox.Task?
local Channel = {}
Channel.__index = Channel

---@param fd integer  taken
---@return cli.Channel
function channel.new(fd)
  return setmetatable({ fd = fd, received = "", outbox = {} }, Channel)
end

---Queues a message, without waiting. Once the peer has gone, messages are dropped.
---@param message table
function Channel:send(message)
  if not self.fd then return end
  table.insert(self.outbox, api.to_json(message, true) .. "\n")
  if self.sender and not self.sender.done then return end
  self.sender = loop.background(function()
    while self.outbox[1] do process.write(self.fd, table.remove(self.outbox, 1)) end
  end)
end

---How many messages the peer has not taken yet.
---@return integer
function Channel:backlog()
  return #self.outbox
end

---@return table? message  nil once the peer has gone
function Channel:receive()
  while not self.received:find("\n", 1, true) do
    local data = self.fd and process.read(self.fd)
    if not data then return nil end
    self.received = self.received .. data
  end
  local line, rest = self.received:match("^([^\n]*)\n(.*)$")
  self.received = rest
  return api.from_json(line)
end

---Sends what is queued, then closes. No task may be receiving.
function Channel:close()
  if self.sender then self.sender:wait() end
  if self.fd then sys.close(self.fd) end
  self.fd = nil
end

return channel
