-- Implements `agentbox learn`, the verb to write a profile that allows what a box did.
local api = require "agentbox.api"
local boxes = require "agentbox.cli.boxes"
local process = require "agentbox.cli.process"
local profile = require "agentbox.cli.learn.profile"
local seen = require "agentbox.cli.learn.seen"
local sys = require "agentbox.sys"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

local SHOWN_PATHS = 3

---Blocked uses by place and method, in the order that they were first seen.
---@param blocked cli.Use[]
---@return cli.Use[][]
local function grouped(blocked)
  local groups, by_key = {}, {}
  for _, use in ipairs(blocked) do
    local key = use.place .. " " .. (use.method or "")
    if not by_key[key] then
      by_key[key] = {}
      groups[#groups + 1] = by_key[key]
    end
    table.insert(by_key[key], use)
  end
  return groups
end

---@param group cli.Use[]
---@param place string  such as "2 of 5"
---@return string  the answer's first letter
local function ask(group, place)
  local first = group[1]
  io.stderr:write(("\nBlocked (%s): %s\n"):format(place,
    ui.paint("bold", (first.method and first.method .. " " or "") .. first.place, 2)))
  for i = 1, first.method and math.min(#group, SHOWN_PATHS) or 0 do
    io.stderr:write("  ", text.truncate(ui.escape(group[i].path), 200), "\n")
  end
  if #group > SHOWN_PATHS then io.stderr:write(("  and %d more\n"):format(#group - SHOWN_PATHS)) end
  -- A deny rule for the host would also take away the requests that are allowed.
  local can_deny = not first.method
  sys.discard_input(0)
  while true do
    io.stderr:write("(a)llow, ", can_deny and "(d)eny, " or "", "(I)gnore, (f)inish? ")
    local letter = (process.read(0) or "f"):lower():match("%S") or "i"
    if letter:find("[aif]") or letter == "d" and can_deny then return letter end
  end
end

---@param blocked cli.Use[]
---@param lesson cli.Lesson
local function go_through(blocked, lesson)
  local groups = grouped(blocked)
  lesson.blocked = {}
  for i, group in ipairs(groups) do
    local letter = ask(group, ("%d of %d"):format(i, #groups))
    if letter == "f" then return end
    if letter == "a" then table.move(group, 1, #group, #lesson.uses + 1, lesson.uses) end
    if letter == "d" then table.insert(lesson.deny, group[1].place) end
  end
end

---The box's folder, or the current one if only its log is left.
---@param name string
---@return string
local function project_of(name)
  for _, removed in ipairs { false, true } do
    for _, box in ipairs((api.call("list", { removed = removed }))) do
      if box.name == name and box.folder then return box.folder end
    end
  end
  return boxes.folder()
end

---@type cli.Verb
return {
  summary = "write a profile that allows what a box did",
  usage = "[-o FILE] [NAME]",
  description = [[
It reads the box's audit log, which outlives the box. On a terminal it goes through what was
blocked; otherwise that is only listed in comments. To find out what a command needs, see --learn
in 'agentbox run --help'.]],
  options = {
    { name = "output", short = "o", value = "FILE", help = "add to this file, keeping the rest" },
  },
  max_arguments = 1,
  examples = { "agentbox learn my-project > build.lua", "agentbox learn -o agentbox.lua" },
  run = function(args)
    local name = args[1] or boxes.current_or_last()
    local folder = project_of(name)
    if args.output then profile.check_destination(args.output, folder) end
    local traffic = seen.read(api.call("audit_log", name).path)
    local lesson = profile.lesson(traffic, folder)
    if sys.isatty(0) and sys.isatty(2) and sys.foreground(0) then
      go_through(traffic.blocked, lesson)
    end
    if args.output then return ui.say(profile.save(lesson, args.output)) end
    ui.write(profile.write(lesson))
  end,
}
