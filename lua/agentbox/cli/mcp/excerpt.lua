-- Keeps the start and the end of a stream, which is as much as a model should read.
local excerpt = {}

---@class cli.mcp.Excerpt
---@field private head string
---@field private tail string
---@field private size integer
---@field private half integer
local Excerpt = {}
Excerpt.__index = Excerpt

---@param limit integer  bytes
---@return cli.mcp.Excerpt
function excerpt.new(limit)
  return setmetatable({ head = "", tail = "", size = 0, half = limit // 2 }, Excerpt)
end

---@return fun(data: string)
function Excerpt:sink()
  return function(data)
    local room = self.half - #self.head
    self.size = self.size + #data
    self.head = self.head .. data:sub(1, room)
    self.tail = (self.tail .. data:sub(room + 1)):sub(-self.half)
  end
end

---@return string
function Excerpt:text()
  local left_out = self.size - #self.head - #self.tail
  if left_out == 0 then return self.head .. self.tail end
  return ("%s\n[%d bytes left out]\n%s"):format(self.head, left_out, self.tail)
end

return excerpt
