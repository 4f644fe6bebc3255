-- Runs the screen that goes through a box's commits one by one, and exports those that were taken.
local branch = require "agentbox.cli.branch"
local changes = require "agentbox.cli.changes"
local page = require "agentbox.cli.review.page"
local review = require "agentbox.cli.review"
local terminal = require "agentbox.cli.terminal"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

local commits = {}

local KEYS = "y take  ! despite risks  n leave the rest  h back  j k f b scroll  q quit"
local OUTCOMES = { y = "take", ["!"] = "take", n = "leave", left = "back", q = "quit" }
local SMALLEST_ROWS, SMALLEST_COLUMNS = 5, 20

---@class review.Commit
---@field source string  its id in the box
---@field author string
---@field message string
---@field paths string[]
---@field patch_size integer
---@field patch string
---@field held {path: string, why: string, reason: string}[]

---Fetches and checks the commits, oldest first, without exporting them.
---@param box agentbox.Handle
---@param request table
---@return review.Commit[]
local function fetch(box, request)
  local pieces, options = {}, { dry_run = true, patches = true }
  for key, value in pairs(request) do options[key] = value end
  local result = box:begin("export_branch", options):wait {
    stdout = function(data) pieces[#pieces + 1] = data end,
  }
  local patches, at, held = table.concat(pieces), 1, {}
  for _, file in ipairs(result.held) do
    held[file.path] = held[file.path] or {}
    table.insert(held[file.path], file)
  end
  local list = result.repositories[1].commits
  for _, commit in ipairs(list) do
    commit.patch, commit.held = patches:sub(at, at + commit.patch_size - 1), {}
    at = at + commit.patch_size
    for _, path in ipairs(commit.paths) do
      for _, file in ipairs(held[path] or {}) do table.insert(commit.held, file) end
    end
  end
  return list
end

---@param commit review.Commit
---@param insist boolean
---@return string? refusal
local function refusal(commit, insist)
  for _, file in ipairs(commit.held) do
    if file.why ~= "risk" then return "The policy denies a file of this commit." end
    if not insist then return "This commit is risky. Press ! to take it anyway." end
  end
  return nil
end

---@param title string
---@param rows review.Row[]
---@param first integer
---@param message string?
---@return string
local function draw(title, rows, first, message)
  local height, columns = terminal.size()
  local out = { "\27[H\27[K" .. ui.paint("bold", text.truncate(title, columns)) }
  for i = 1, height - 2 do
    local row = rows[first + i - 1] or { text = "" }
    out[#out + 1] = ("\27[%dH\27[K%s"):format(i + 1,
      row.style and ui.paint(row.style, row.text) or row.text)
  end
  local footer = text.truncate(" " .. (message or KEYS), columns)
  out[#out + 1] = ("\27[%dH\27[K%s"):format(height,
    message and ui.paint("yellow", footer) or footer)
  return table.concat(out)
end

---Shows one commit until the user has decided.
---@param commit review.Commit
---@param title string
---@return "take"|"leave"|"back"|"quit"
local function ask(commit, title)
  local first, rows, width, message = 1, {}, nil, nil
  while true do
    local height, columns = terminal.size()
    if width ~= columns then
      rows, width = page.layout_commit(commit, math.max(columns, SMALLEST_COLUMNS)), columns
    end
    local screenful = math.max(height, SMALLEST_ROWS) - 2
    first = math.max(1, math.min(first, #rows - screenful + 1))
    ui.write(draw(title, rows, first, message))
    local key = terminal.key(nil, height, columns)
    key = review.SAME_AS[key] or key
    message = (key == "y" or key == "!") and refusal(commit, key == "!") or nil
    local outcome = OUTCOMES[key or "q"]
    if outcome and not message then return outcome end
    first = first + (({ down = 1, up = -1, ["page-down"] = screenful, space = screenful,
      ["page-up"] = -screenful, home = -#rows, ["end"] = #rows })[key] or 0)
  end
end

---@param name string  the box's
---@param list review.Commit[]
---@return integer taken  how many, from the oldest
local function choose(name, list)
  local _ <close> = review.screen()
  local position = 1
  while list[position] do
    local outcome = ask(list[position], (" %s: commit %d of %d"):format(name, position, #list))
    if outcome == "quit" then return 0 end
    if outcome == "leave" then break end
    position = math.max(1, position + (outcome == "take" and 1 or -1))
  end
  return position - 1
end

---The ref that the user means: the one named, or else the only one with new commits, or HEAD's.
---@param set cli.Set
---@param args cli.Arguments
---@return cli.Ref?
local function find_ref(set, args)
  local found = {}
  for _, ref in ipairs(set.refs) do
    local folder = ref.repository == "" and "." or ref.repository
    if ref.branch and (args.repository or folder) == folder
      and (not args.ref or ref.ref == args.ref or ref.ref == "refs/heads/" .. args.ref) then
      found[#found + 1] = ref
    end
  end
  if not found[2] then return found[1] end
  changes.say_notes(set)
  return ui.fail("several branches have new commits; choose one with --ref or --repository")
end

---@param box agentbox.Handle
---@param set cli.Set
---@param args cli.Arguments
---@return integer status
function commits.run(box, set, args)
  local ref = find_ref(set, args)
  local request = ref and { branch = args.branch or ref.branch, ref = ref.ref, force = args.force,
    sign = args.sign, repository = ref.repository == "" and "." or ref.repository }
  local list = request and fetch(box, request) or {}
  local taken = list[1] and choose(box.name, list) or 0
  if not request or taken == 0 then
    ui.print(list[1] and "Nothing was exported." or "No commits to review.")
    return 0
  end
  -- By its id, so that what the box has committed meanwhile stays there.
  request.ref, request.risky = list[taken].source, {}
  for i = 1, taken do
    for _, file in ipairs(list[i].held) do table.insert(request.risky, file.path) end
  end
  local status = branch.export(box, request)
  if taken < #list then ui.print("Left %s in the box.", text.count(#list - taken, "commit")) end
  return status
end

return commits
