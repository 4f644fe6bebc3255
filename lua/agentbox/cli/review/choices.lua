-- Tracks which files and hunks the user has taken or left.

---@class review.Entry
---@field file cli.File
---@field taken boolean  the file, or each hunk that `hunks` does not mention
---@field hunks table<integer, boolean>
---@field accepted? boolean  its risks
---@field overwrite? boolean  the box's version wins its conflict
local Entry = {}
Entry.__index = Entry

---@return boolean  whether `export --yes` would take it
function Entry:is_plain()
  return not (self.file.denied or self.file.risks[1] or self.file.conflict)
end

---@return integer[]
function Entry:taken_hunks()
  local numbers = {}
  for number = 1, self.file.hunks do
    if self:is_taken(number) then numbers[#numbers + 1] = number end
  end
  return numbers
end

---@return "all"|"some"|"none"
function Entry:extent()
  if not next(self.hunks) then return self.taken and "all" or "none" end
  local count = #self:taken_hunks()
  return count == self.file.hunks and "all" or count > 0 and "some" or "none"
end

---@param hunk? integer
---@return boolean
function Entry:is_taken(hunk)
  if not hunk then return self:extent() ~= "none" end
  if self.hunks[hunk] == nil then return self.taken end
  return self.hunks[hunk]
end

---Takes or leaves the file, or one hunk. A risk or a conflict gives way only to `insist`.
---@param hunk integer?
---@param take boolean
---@param insist? boolean
---@return string? refusal
function Entry:choose(hunk, take, insist)
  local file = self.file
  if take and file.denied then return "The policy denies this file, so it cannot be taken." end
  if take and not insist and file.conflict and not hunk then
    return "Conflict: your version stays. Press ! to replace it with the box's."
  elseif take and not insist and file.risks[1] and not self.accepted then
    return "This file is risky. Read it, then press ! to take it anyway."
  end
  -- An overwrite can bring risks that were not shown, and those are not accepted.
  self.accepted = self.accepted or insist and file.risks[1] ~= nil
  if hunk then
    self.hunks[hunk] = take
  else
    self.taken, self.hunks = take, {}
  end
  self.overwrite = not hunk and take and file.conflict
  if self:extent() == "none" then self.accepted = nil end
end

---@class review.Choices
---@field set string
---@field [integer] review.Entry
local Choices = {}
Choices.__index = Choices

---@param file cli.File
---@return integer
local function urgency(file)
  return file.denied and 3 or file.risks[1] and 1 or file.conflict and 2 or 4
end

---Risky files come first. What is plain starts out taken.
---@param set cli.Set
---@return review.Choices
function Choices.new(set)
  local self = setmetatable({ set = set.set }, Choices)
  for rank = 1, 4 do
    for _, file in ipairs(set.files) do
      if urgency(file) == rank then
        self[#self + 1] = setmetatable({ file = file, taken = rank == 4, hunks = {} }, Entry)
      end
    end
  end
  return self
end

---Takes each plain file, or leaves every file.
---@param take boolean
function Choices:take_all(take)
  for _, entry in ipairs(self) do
    if not take or entry:is_plain() then entry:choose(nil, take) end
  end
end

---@return integer  files that are taken, wholly or in part
function Choices:count()
  local count = 0
  for _, entry in ipairs(self) do count = count + (entry:is_taken() and 1 or 0) end
  return count
end

---@return table  options for the call "export"
function Choices:request()
  local request = { set = self.set, files = {}, hunks = {}, risky = {}, overwrite = {} }
  for _, entry in ipairs(self) do
    local path, extent = entry.file.path, entry:extent()
    if extent == "all" then table.insert(request.files, path) end
    if extent == "some" then
      table.insert(request.hunks, { path = path, take = entry:taken_hunks() })
    end
    if entry.accepted then table.insert(request.risky, path) end
    if entry.overwrite then table.insert(request.overwrite, path) end
  end
  return request
end

return Choices
