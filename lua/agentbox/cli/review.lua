-- Runs the review screen: it reads keys, and exports what was chosen.
local Choices = require "agentbox.cli.review.choices"
local View = require "agentbox.cli.review.view"
local changes = require "agentbox.cli.changes"
local difftool = require "agentbox.cli.review.difftool"
local errors = require "agentbox.errors"
local process = require "agentbox.cli.process"
local sys = require "agentbox.sys"
local terminal = require "agentbox.cli.terminal"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

local review = {}

-- The other screen, without a cursor or line wrapping; and back.
local ENTER, LEAVE = "\27[?1049h\27[?25l\27[?7l\27[2J", "\27[?7h\27[?25h\27[?1049l"

---@param view review.View
---@param take boolean
---@param insist? boolean
---@return boolean done
local function choose(view, take, insist)
  view.message = view:entry():choose(view.hunk, take, insist)
  return not view.message
end

---Each changes the view, and returns what to do if that needs the screen closed.
---@type table<string, function>
local ACTIONS = {
  down = function(view) view:step(1) end,
  up = function(view) view:step(-1) end,
  home = function(view) view:step(-math.huge) end,
  ["end"] = function(view) view:step(math.huge) end,
  ["page-down"] = function(view) view:scroll(view.page) end,
  ["page-up"] = function(view) view:scroll(-view.page) end,
  J = function(view) view:scroll(1) end,
  K = function(view) view:scroll(-1) end,
  right = function(view) view:enter_hunks() end,
  left = function(view) view.hunk = nil end,
  y = function(view) if choose(view, true) then view:advance() end end,
  n = function(view) if choose(view, false) then view:advance() end end,
  ["!"] = function(view) choose(view, true, true) end,
  space = function(view) choose(view, not view:entry():is_taken(view.hunk)) end,
  a = function(view) view.choices:take_all(true) end,
  u = function(view) view.choices:take_all(false) end,
  ["?"] = function(view) view.help = true end,
  ["ctrl-l"] = function() ui.write("\27[2J") end,
  d = function() return "tool" end,
  q = function() return "quit" end,
  e = function(view)
    if view.choices:count() > 0 then return "export" end
    view.message = "Nothing is taken. Press y to take a file, or q to quit."
  end,
}
review.SAME_AS = {
  j = "down", k = "up", tab = "down", ["shift-tab"] = "up", g = "home", G = "end", l = "right",
  enter = "right", h = "left", escape = "left", f = "page-down", b = "page-up",
  ["ctrl-f"] = "page-down", ["ctrl-b"] = "page-up", ["ctrl-c"] = "q",
}

---Takes over the terminal until the result is closed.
---@return table
function review.screen()
  local raw = terminal.raw()
  local screen = process.defer(function()
    local _ <close> = raw
    io.stdout:write(LEAVE):flush()
  end)
  sys.discard_input(0)
  io.stdout:write(ENTER):flush()
  return screen
end

---@param view review.View
---@return "export"|"tool"|"quit"
local function interact(view)
  local _ <close> = review.screen()
  while true do
    local rows, columns = terminal.size()
    ui.write(view:draw(rows, columns))
    local key = terminal.key(nil, rows, columns)
    if not key then return "quit" end
    local action = not view.help and ACTIONS[review.SAME_AS[key] or key]
    if key ~= "resize" then view.message, view.help = nil, nil end
    local outcome = action and action(view)
    if outcome then return outcome end
  end
end

---Runs the screen on a set that has changes.
---@param box agentbox.Handle
---@param set cli.Set
---@return table? result  of the export, if there was one
function review.run(box, set)
  local view = View.new(box, set, Choices.new(set))
  while true do
    local outcome = interact(view)
    if outcome == "quit" then
      ui.print("Nothing was exported.")
      return nil
    elseif outcome == "tool" then
      view.message = difftool.open(box, set, view:entry().file)
    else
      local ok, result = pcall(box.call, box, "export", view.choices:request())
      if ok then
        changes.report(box.name, result)
        if result.left > 0 then
          ui.print("Changes to %s stay in the box.", text.count(result.left, "file"))
        end
        return result
      end
      -- The choices took work, so a failure that can be put right leaves them standing.
      if not errors.is(result) or errors.is(result, "EINTERRUPTED") then error(result, 0) end
      ui.say(result.message)
      view.message = result.message
    end
  end
end

---Asks whether to review, at the end of `run`.
---@param box agentbox.Handle
---@param frozen cli.Set
---@return boolean settled  whether nothing is left in the box
function review.offer(box, frozen)
  if os.getenv("TERM") == "dumb" then return false end
  if not ui.confirm(changes.summary(frozen) .. ". Review now?", true) then return false end
  local result = review.run(box,
    (box:call("changes", { set = frozen.set, shown = true, check = true })))
  return result ~= nil and result.left == 0 and changes.is_complete(result)
end

return review
