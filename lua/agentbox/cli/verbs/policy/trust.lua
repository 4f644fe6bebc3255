-- Implements `agentbox trust`, the verb to let a project's policy be used, as it is now.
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
  local ended = source:gsub("\r\n?", "\n"):gsub("[^\n]$", "%0\n")
  for line in ended:gmatch("(.-)\n") do lines[#lines + 1] = line end
  -- The library ends each source with a line break of its own.
  if lines[#lines] == "" then lines[#lines] = nil end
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
---@param title string
---@param previous string
---@param current string
local function print_changes(title, previous, current)
  local old, new, i, j = lines_of(previous), lines_of(current), 1, 1
  local function show(style, mark, lines, first, count)
    for n = first, first + count - 1 do
      ui.print(ui.paint(style, ("  %s %4d  %s"):format(mark, n, ui.escape(lines[n]))))
    end
  end
  ui.print("\n%s", ui.paint("bold", title))
  while i <= #old or j <= #new do
    local removed, added = next_agreement(old, new, i, j)
    show("red", "-", old, i, removed)
    show("green", "+", new, j, added)
    i, j = i + removed + 1, j + added + 1
  end
end

---@param path string
---@param file table  from abx_trust() with dry_run
---@return "policy"|"devcontainer"|"build"
local function kind_of(path, file)
  local name = path:match("[^/]*$"):lower()
  if name:find("%.lua$") then return "policy" end
  if name:find("%.jsonc?$") then return "devcontainer" end
  local is_build = name:find("dockerfile") or name:find("containerfile")
    or name:find("%.dockerignore$") or ("\n" .. (file.source or "")):upper():find("\nFROM%s")
  return is_build and "build" or "policy"
end

---@param path string  as it was named
---@param sha256 string
---@param image boolean
---@return table  from abx_trust() with dry_run
local function read_again(path, sha256, image)
  local file = api.call("trust", { path = path, image = image, dry_run = true })
  if file.sha256 ~= sha256 then ui.fail("%s is being changed; try again", ui.path(path)) end
  file.named, file.image = path, image
  return file
end

---Prints what `file` grants, and gives it with the untrusted files of the image that it names.
---@param file table  from read_again()
---@param folder string
---@return table[]
local function print_account(file, folder)
  local recipe = { folder = folder, workspace = true, layers = {} }
  recipe.project = file.image and { no_project_policy = true } or { policy = file.named }
  if file.image then
    recipe.layers[1] = { origin = file.named, table = { image = { devcontainer = file.named } } }
  end
  local ok, result = pcall(api.call, "explain", flags.config(recipe), { untrusted = true })
  if not ok and not errors.is(result, "EPOLICY") then error(result, 0) end
  if not ok then ui.fail("%s\nMend that, then trust it", result.message) end
  local files = { file }
  for _, read in ipairs(result.untrusted) do
    if read.path == file.named then
      if read.sha256 ~= file.sha256 then ui.fail("%s is being changed; try again", read.path) end
    elseif read.image then
      files[#files + 1] = read_again(read.path, read.sha256, true)
    end
  end
  account.print(result)
  return files
end

---A new file is shown whole. An image's grants nothing that could be listed, and a policy is a
---program, which may grant more the next time that it runs.
---@param file table  from read_again()
local function print_text(file)
  local name = ui.path(file.path)
  local title = (file.image and "The image is made from " or "The policy is ") .. name
  if file.trusted then
    return
  elseif file.source and file.previous then
    print_changes("Changed since you trusted it" .. (file.image and ": " .. name or ""),
      file.previous, file.source)
  elseif file.source then
    print_changes(title, "", file.source)
  else
    ui.print("\n%s, which cannot be shown here; read it first", title)
  end
end

---@type cli.Verb
return {
  summary = "let a project's policy be used, as it is now",
  usage = "[--yes] [--revoke] [FILE]",
  description = [[
A policy can mount your folders and read your secrets, and an agent can propose edits to it. So this
shows what it grants and what has changed, and asks. Without a terminal it needs --yes. Each later
change needs trusting again. FILE is agentbox.lua by default, and may be a devcontainer.json or a
Dockerfile. The files that its image is made from are shown and trusted with it.]],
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
    local kind = kind_of(path, file)
    file = read_again(path, file.sha256, kind ~= "policy")
    local files, names = kind == "build" and { file } or print_account(file, folder), {}
    for i, each in ipairs(files) do
      print_text(each)
      names[i] = ui.path(each.path)
    end
    if not args.yes and not terminal.interactive() then
      ui.fail("nothing was trusted: there is no terminal to ask on; add --yes to trust %s",
        table.concat(names, ", "))
    elseif not args.yes
      and not ui.confirm(("\nTrust %s?"):format(table.concat(names, ", ")), false) then
      ui.say("nothing was changed")
      return 1
    end
    for _, each in ipairs(files) do
      api.call("trust", { path = each.named, image = each.image, sha256 = each.sha256 })
      ui.say("trusted %s as it is now", each.path)
    end
  end,
}
