-- Exports a box's commits to a branch, and says what happened.
local changes = require "agentbox.cli.changes"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

local branch = {}

---@type cli.Option
branch.FORCE = { name = "force",
  help = "replace the branch if the box's commits no longer continue it" }
---@type cli.Option
branch.SIGN = { name = "sign", help = "sign the commits with your own git set-up" }

---The command that makes this request.
---@param name string  the box's
---@param request table
---@return string
local function command(name, request)
  local words = { "agentbox export", name }
  for _, option in ipairs { "branch", "ref", "repository", "force", "sign" } do
    local value = request[option]
    if value then words[#words + 1] = "--" .. option end
    if type(value) == "string" then words[#words + 1] = ui.escape(text.quote(value)) end
  end
  for _, path in ipairs(request.risky or {}) do
    words[#words + 1] = "--risky " .. ui.escape(text.quote(path))
  end
  return table.concat(words, " ")
end

---The commands that sign an export. They name the commits that were just listed, since the box may
---have others by then. Submodules come first, as their parents point into them.
---@param name string  the box's
---@param request table
---@param repositories table[]
---@return string
local function signing_command(name, request, repositories)
  local commands = {}
  for _, repository in ipairs(repositories) do
    local tip = repository.commits[#repository.commits]
    table.insert(commands, 1, command(name, {
      branch = request.branch, ref = tip and tip.source or request.ref, risky = request.risky,
      repository = (repository.path ~= "." or not tip) and repository.path or nil,
      force = true, sign = true,
    }))
  end
  return table.concat(commands, " && ")
end

---@param result table
---@param dry_run boolean?
local function print_commits(result, dry_run)
  local moved, replaced, name = false, false, ui.escape(result.branch)
  for _, repository in ipairs(result.repositories) do
    if result.repositories[2] and repository.commits[1] then
      ui.print("%s:", ui.escape(repository.path))
    end
    for _, commit in ipairs(repository.commits) do
      ui.print("%s %s", ui.paint("dim", commit.id:sub(1, 10)), ui.escape(commit.subject))
    end
    moved = moved or repository.id ~= repository.old_id or repository.commits[1] ~= nil
    replaced = replaced or repository.replaced
  end
  if not moved then return ui.print("The branch %s is up to date.", name) end
  if result.commits > 0 then
    ui.print("%s %s onto the branch %s.", dry_run and "Would bring" or "Brought",
      text.count(result.commits, "commit"), name)
  else
    ui.print("%s the branch %s on commits that you have already.", dry_run and "Would put" or "Put",
      name)
  end
  if replaced and not dry_run then
    ui.print("That replaced what the branch had. Take it back with: agentbox undo")
  end
end

---@param box agentbox.Handle
---@param request table  for the call "export_branch"
---@param json? boolean
---@return integer status
function branch.export(box, request, json)
  local result = box:call("export_branch", request)
  if json then
    ui.json(result)
  elseif result.held[1] then
    local first = result.repositories[1]
    ui.print(first and first.old_id and "The branch was not moved." or "No branch was made.")
    changes.say_held(command(box.name, request), result.held)
  else
    print_commits(result, request.dry_run)
    if result.should_sign then
      local why = request.sign and "the commits of an earlier export are still unsigned"
        or "you sign your commits, and these are unsigned"
      ui.say("%s; sign them with: %s", why, signing_command(box.name, request, result.repositories))
    end
  end
  return result.held[1] and 1 or 0
end

return branch
