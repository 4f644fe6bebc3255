local account = require "agentbox.cli.account"
local api = require "agentbox.api"
local boxes = require "agentbox.cli.boxes"
local errors = require "agentbox.errors"
local flags = require "agentbox.cli.flags"
local terminal = require "agentbox.cli.terminal"
local ui = require "agentbox.cli.ui"

-- Lines that are searched for a match, which bounds the work.
local LOOKAHEAD = 200

---@param source string
---@return string[]
local function lines_of(source)
  local lines = {}
  -- Lua ends a line at a lone carriage return too.
  for line in source:gsub("\r\n?", "\n"):gmatch("(.-)\n") do lines[#lines + 1] = line end
  return lines
end

---How many lines of each to pass over until they agree again.
---@param old string[]
---@param new string[]
---@param i integer
---@param j integer
---@return integer, integer
local function next_agreement(old, new, i, j)
  for distance = 0, LOOKAHEAD do
    for removed = 0, distance do
      local line = old[i + removed]
      if line and line == new[j + distance - removed] then return removed, distance - removed end
    end
  end
  return #old - i + 1, #new - j + 1
end

---The text is compared, and not only the grants, since a hook's code is not among those.
---@param previous string
---@param current string
local function print_changes(previous, current)
  local old, new, i, j = lines_of(previous), lines_of(current), 1, 1
  local function show(style, mark, lines, first, count)
    for n = first, first + count - 1 do
      ui.print(ui.paint(style, ("  %s %4d  %s"):format(mark, n, ui.escape(lines[n]))))
    end
  end
  ui.print("\n%s", ui.paint("bold", "Changed since you trusted it"))
  while i <= #old or j <= #new do
    local removed, added = next_agreement(old, new, i, j)
    show("red", "-", old, i, removed)
    show("green", "+", new, j, added)
    i, j = i + removed + 1, j + added + 1
  end
end

---@param file table  from abx_trust() with dry_run
---@param path string  as it was named
---@param folder string
local function print_account(file, path, folder)
  local recipe = { folder = folder, workspace = true, layers = {}, project = { policy = path } }
  local ok, result = pcall(api.call, "explain", flags.config(recipe), { untrusted = true })
  if not ok and not errors.is(result, "EPOLICY") then error(result, 0) end
  if not ok then ui.fail("%s\nMend that, then trust it", result.message) end
  for _, read in ipairs(result.untrusted) do
    if read.path == path and read.sha256 ~= file.sha256 then
      ui.fail("%s is being changed; try again", path)
    end
  end
  account.print(result)
end

---@type cli.Verb
return {
  summary = "let a project's policy be used, as it is now",
  usage = "[--yes] [--revoke] [FILE]",
  description = [[
A policy can mount your folders and read your secrets, and an agent can propose edits to it. So this
shows what it grants and what has changed, and on a terminal asks before it trusts it. Each later
change needs trusting again. FILE is agentbox.lua by default.]],
  options = {
    { name = "yes", short = "y", help = "do not ask" },
    { name = "revoke", help = "stop trusting it" },
    { name = "directory", short = "C", value = "DIR", help = "the project (default: this folder)" },
  },
  max_arguments = 1,
  examples = { "agentbox trust", "agentbox trust ci/policy.lua" },
  run = function(args)
    local folder = boxes.folder(args.directory)
    local path = boxes.absolute(args[1] or folder)
    if args.revoke then
      return ui.say("%s is not trusted", api.call("trust", { path = path, revoke = true }).path)
    end
    if pcall(boxes.folder, path) then
      folder = boxes.folder(path)
      path = folder .. "/agentbox.lua"
    end
    local file = api.call("trust", { path = path, dry_run = true })
    print_account(file, path, folder)
    if not file.trusted and file.previous and file.source then
      print_changes(file.previous, file.source)
    end
    if not args.yes and terminal.interactive()
      and not ui.confirm(("\nTrust %s?"):format(ui.path(file.path)), false) then
      ui.say("nothing was changed")
      return 1
    end
    ui.say("trusted %s as it is now", api.call("trust", { path = path, sha256 = file.sha256 }).path)
  end,
}
