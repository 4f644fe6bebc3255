-- Keeps our messages out of the screen of a program that draws on the terminal. They are announced
-- by the bell, the title and a desktop notification, and printed once the screen is free.
local loop = require "agentbox.loop"
local sys = require "agentbox.sys"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

local notices = {}

local MAX_HELD, MAX_ALERT_COLUMNS = 100, 200
-- Seconds between looks at the screen, and between bells that no question needs.
local CHECK_INTERVAL, BELL_INTERVAL = 0.5, 10
local SAVE_TITLE, RESTORE_TITLE = "\27[22;2t", "\27[23;2t"

---@class cli.Notices
---@field package screen cli.Screen
---@field package held string[]
---@field package known table<string, true>
---@field package dropped integer
---@field package alert? string  that waits for a gap in the program's output
---@field package urgent? boolean
---@field package next_bell number
---@field package titled? boolean
---@field package watcher? agentbox.Task
local Notices = {}
Notices.__index = Notices

---Call it after output has been written, since an alert may have waited for that.
function Notices:send_alert()
  if not self.alert or not self.screen:is_between_commands() then return end
  local words = "agentbox: " .. text.truncate(self.alert:match("[^\n]*"), MAX_ALERT_COLUMNS)
  io.stderr:write(self.titled and "" or SAVE_TITLE, "\27]2;", words, "\27\\")
  if self.urgent or loop.now() >= self.next_bell then
    io.stderr:write("\27]9;", words, "\27\\\a")
    self.next_bell = loop.now() + BELL_INTERVAL
  end
  self.alert, self.urgent, self.titled = nil, nil, true
end

---Prints what was held back. The screen must be free.
function Notices:release()
  if self.titled then io.stderr:write(RESTORE_TITLE) end
  if self.held[1] then io.stderr:write(self.screen:fresh_line()) end
  for _, message in ipairs(self.held) do ui.write_message(message) end
  if self.dropped > 0 then ui.write_message(("and %d more"):format(self.dropped)) end
  self.held, self.known, self.dropped, self.alert, self.titled = {}, {}, 0, nil, nil
end

---@param screen cli.Screen
---@return boolean
local function is_free(screen)
  return not screen:is_drawn_on() and screen:is_between_commands()
end

---A program that hands the terminal to another, such as an editor, leaves it free for a moment.
---@param self cli.Notices
local function release_when_free(self)
  local was_free = false
  while self.held[1] do
    loop.sleep(CHECK_INTERVAL)
    if was_free and is_free(self.screen) then self:release() end
    was_free = is_free(self.screen)
  end
end

---@param self cli.Notices
---@param message string  escaped
---@param urgent? boolean
local function say(self, message, urgent)
  if is_free(self.screen) then
    self:release()
    io.stderr:write(self.screen:fresh_line())
    return ui.write_message(message, urgent)
  end
  if #self.held == MAX_HELD then
    self.dropped = self.dropped + 1
  elseif not self.known[message] then
    self.held[#self.held + 1], self.known[message] = message, true
  end
  self.alert, self.urgent = message, self.urgent or urgent
  self:send_alert()
  if not self.watcher or self.watcher.done then
    self.watcher = loop.background(release_when_free, self)
  end
end

function Notices:__close()
  ui.divert(nil)
  if self.watcher then self.watcher:cancel() end
  self:release()
end

---Takes over the messages of ui.say() until the result is closed.
---@param screen cli.Screen?  of the terminal that the command writes to
---@return cli.Notices?  nil if messages do not go to that terminal
function notices.guard(screen)
  if not screen or not sys.isatty(2) then return nil end
  local self = { screen = screen, held = {}, known = {}, dropped = 0, next_bell = 0 }
  ui.divert(function(message, urgent) say(self, message, urgent) end)
  return setmetatable(self, Notices)
end

return notices
