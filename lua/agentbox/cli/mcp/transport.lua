-- Implements MCP's stdio transport, which has one JSON message on each line.
local api = require "agentbox.api"
local loop = require "agentbox.loop"
local process = require "agentbox.cli.process"
local ui = require "agentbox.cli.ui"

local transport = { MAX_LINE = 32 * 1024 * 1024 }

---Calls `receive` with each line of stdin, or with nil for one that is too long, until it ends.
---@param receive fun(line: string?)
function transport.read(receive)
  local pieces, size = {}, 0
  local function end_line()
    local line = table.concat(pieces):gsub("^\xef\xbb\xbf", "")
    local too_long = size > transport.MAX_LINE
    pieces, size = {}, 0
    if too_long or line:find("%S") then receive(not too_long and line or nil) end
  end
  for data in function() return process.read(0) end do
    local at = 1
    while at <= #data do
      local newline = data:find("\n", at, true)
      local piece = data:sub(at, newline or #data)
      size, at = size + #piece, at + #piece
      if size <= transport.MAX_LINE then pieces[#pieces + 1] = piece end
      if newline then end_line() end
    end
  end
  end_line()
end

local writing, written = false, loop.condition()

---Writes one message, whole. The task must not be cancelled meanwhile.
---@param message table
function transport.send(message)
  local line = api.to_json(message) .. "\n"
  while writing do written:wait() end
  writing = true
  local _ <close> = process.defer(function()
    writing = false
    written:notify()
  end)
  ui.write(line)
end

return transport
