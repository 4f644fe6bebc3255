-- Implements `agentbox watch`, the verb to show a running box's traffic, and answer its questions.
local boxes = require "agentbox.cli.boxes"
local errors = require "agentbox.errors"
local loop = require "agentbox.loop"
local options = require "agentbox.cli.options"
local process = require "agentbox.cli.process"
local records = require "agentbox.cli.records"
local terminal = require "agentbox.cli.terminal"
local traffic = require "agentbox.cli.traffic"
local ui = require "agentbox.cli.ui"
local Watch = require "agentbox.cli.watch"

local REFRESH_SECONDS, ALONE_SECONDS = 0.2, 1
local MOVES = {
  up = -1, k = -1, down = 1, j = 1, ["page-up"] = -10, ["page-down"] = 10, home = -1 << 20,
  ["end"] = 1 << 20,
}
local QUITS = { q = true, escape = true, ["ctrl-c"] = true }
local TYPING = "typed text answers nothing; press an arrow key to go on"
local ANSWERS = {
  o = { verdict = "allow" }, n = { verdict = "deny" },
  b = { verdict = "allow", lasts = true }, d = { verdict = "deny", lasts = true },
  a = { verdict = "allow", lasts = true, save = true },
  v = { verdict = "deny", lasts = true, save = true },
}

---@param box agentbox.Handle
---@param item cli.WatchItem
---@param choice {verdict: "allow"|"deny", lasts: boolean?, save: boolean?}
---@return string? message
local function answer(box, item, choice)
  local question = item.question
  local read_only = choice.verdict == "allow" and item.read_only or nil
  local done = choice.verdict == "allow" and "allowed" or "denied"
  local limit = read_only and ", read-only," or ""
  if choice.lasts and item.rule then
    local rule = read_only and item.http_rule or item.rule
    local setup = (question or item).setup
    -- The rule itself settles the questions that it answers.
    local added =
      box:call(choice.verdict, rule, { save = choice.save, read_only = read_only, setup = setup })
    if question then box:decide(question.id, choice.verdict, { read_only = read_only }) end
    if added.wider_rule then
      return ("%s still allows uploads; added %s, read-only"):format(added.wider_rule, rule)
    end
    return ("%s %s%s for this %s%s"):format(done, rule, limit, choice.save and "project" or "box",
      setup and "'s setup" or "")
  elseif not choice.lasts and question then
    if not box:decide(question.id, choice.verdict, { read_only = read_only }) then
      return ("%s no longer waits for an answer"):format(traffic.subject(question))
    end
    return ("%s %s%s once"):format(done, traffic.subject(question), limit)
  end
end

---@param box agentbox.Handle
---@param item cli.WatchItem
---@param choice table
---@return string? message
local function try_answer(box, item, choice)
  local ok, message = pcall(answer, box, item, choice)
  if not ok and (not errors.is(message) or errors.is(message, "ECANCELED")) then
    error(message, 0)
  end
  return message and tostring(message)
end

---Text that was meant for another window is full of answers' letters. So an answer counts only if
---no key follows it, and after any stray key no letter does anything until an arrow is pressed.
---@param box agentbox.Handle
---@param view cli.Watch
---@param draw fun()
local function take_keys(box, view, draw)
  local is_typing, item, choice = false, nil, nil
  while true do
    local key = terminal.key(choice and ALONE_SECONDS)
    local is_text = key and #key == 1 and (is_typing or choice)
    if not key or QUITS[key] and not is_text then return end
    local held = choice
    choice, view.message = nil, nil
    if key == "resize" then
      choice, view.message = held, is_typing and TYPING or nil
    elseif key == "timeout" or MOVES[key] and not is_text then
      is_typing, view.message = false, held and item and try_answer(box, item, held)
      if MOVES[key] then view:move(MOVES[key]) end
    elseif is_typing or held or not (ANSWERS[key] or key == "tab") then
      is_typing, view.message = true, TYPING
    elseif view.selected and not view:is_settled(loop.now()) then
      view.message = "that had only just appeared; read it, and press again"
    elseif key == "tab" then
      view:switch_access()
    elseif view.selected then
      item, choice = {}, ANSWERS[key]
      for field, value in pairs(view.selected) do item[field] = value end -- as it was shown
      view.message = (choice.verdict == "allow" and "allowing" or "denying") .. "; Space cancels"
    end
    draw()
  end
end

---Returns when the user quits or the box stops.
---@param box agentbox.Handle
---@param log file*
---@return boolean stopped
local function show(box, log)
  local view, shown, stopped = Watch.new(box.name), nil, false
  local function draw()
    local frame = view:draw(terminal.size())
    if frame ~= shown then io.stdout:write(frame):flush() end
    shown = frame
  end
  box.on.notice, box.on.progress = nil, nil
  box.on.state = function(info) stopped = info.state == "stopped" end
  local _ <close> = terminal.raw()
  io.stdout:write("\27[?1049h\27[?25l\27[2J")
  local _ <close> = process.defer(function() io.stdout:write("\27[?25h\27[?1049l"):flush() end)
  local keys <close> = loop.background(take_keys, box, view, draw)
  while not keys.done and not stopped do
    for record in records.each(log, true) do view:add(record) end
    local ok, waiting = pcall(box.call, box, "questions")
    if not ok and not errors.is(waiting, "ESTALE") and not stopped then error(waiting, 0) end
    if not ok then return true end
    if view:set_questions(waiting, loop.now()) then io.stdout:write("\a") end
    draw()
    loop.sleep(REFRESH_SECONDS)
  end
  return stopped
end

---@type cli.Verb
return {
  summary = "show a running box's traffic, and answer its questions",
  usage = "[--json] [NAME]",
  description = [[
The arrow keys select a question or a host. Then o allows it once, b for this box and a always; n
denies it once, d for this box and v always. A question that gets no answer in two minutes is
denied. Tab switches between read-only and uploads too.

An answer counts after a second with no other key, so text that you type here by mistake allows
nothing.]],
  options = { { name = options.JSON.name, help = "print the questions that wait, and exit" } },
  max_arguments = 1,
  examples = { "agentbox run --ask --name work", "agentbox watch work" },
  run = function(args)
    local box <close> = boxes.open(args[1])
    if args.json then return ui.json((box:call("questions"))) end
    local info = box:call("inspect")
    if info.state == "stopped" then
      ui.fail("box %s is not running; 'agentbox audit %s' shows what it did", box.name, box.name)
    elseif not terminal.interactive() then
      ui.fail("watch needs a terminal; without one, use 'watch --json', 'audit -f' and 'allow'")
    end
    local log <close> = records.open(info.log)
    if show(box, log) then ui.say("box %s has stopped", box.name) end
  end,
}
