-- Implements `agentbox export`, the verb to apply a box's changes to this folder.
local changes = require "agentbox.cli.changes"
local errors = require "agentbox.errors"
local options = require "agentbox.cli.options"
local terminal = require "agentbox.cli.terminal"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

---@param result table  of a dry run
local function print_plan(result)
  for _, file in ipairs(result.applied) do
    ui.print("%s %s%s", changes.letter(file), changes.name(file),
      file.merged and ui.paint("cyan", "  merged with your edits") or "")
  end
end

---@param box agentbox.Handle
---@param request table
---@return table result
local function export(box, request)
  local ok, result = pcall(box.call, box, "export", request)
  if ok then return result end
  if errors.is(result, "ENOENT") then changes.say_how_paths_start(box, request.paths) end
  error(result, 0)
end

---Shows what would happen, and narrows the request to just that set.
---@param box agentbox.Handle
---@param request table
---@return boolean agreed
local function confirm(box, request)
  request.dry_run = true
  local plan = export(box, request)
  request.dry_run, request.latest, request.set = nil, nil, plan.set
  if not plan.applied[1] then return true end
  if not terminal.interactive() then
    ui.fail("there is no terminal to ask on; add --yes to export %s",
      text.count(#plan.applied, "file"))
  end
  print_plan(plan)
  return ui.confirm(("Export %s%s?"):format(text.count(#plan.applied, "file"),
    plan.held[1] and (", holding back %d"):format(#plan.held) or ""), true)
end

---@param box agentbox.Handle
---@param args cli.Arguments
---@return integer status
local function export_branch(box, args)
  local result = box:call("export_branch",
    { branch = args.branch, ref = args.ref, repository = args.repository, risky = args.risky })
  if args.json then
    ui.json(result)
  elseif result.held[1] then
    ui.print("No branch was made.")
    changes.say_held(("agentbox export %s --branch %s"):format(box.name, text.quote(args.branch)),
      result.held)
  else
    for _, repository in ipairs(result.repositories) do
      if result.repositories[2] then ui.print("%s:", ui.escape(repository.path)) end
      for _, commit in ipairs(repository.commits) do
        ui.print("%s %s", ui.paint("dim", commit.id:sub(1, 10)), ui.escape(commit.subject))
      end
    end
    ui.print("Brought %s onto the branch %s.", text.count(result.commits, "commit"),
      ui.escape(args.branch))
  end
  return result.held[1] and 1 or 0
end

---@type cli.Verb
return {
  summary = "apply a box's changes to this folder",
  usage = "[OPTIONS] [NAME] [PATH...]",
  description = [[
It applies the set that 'agentbox diff' last showed or, once that is used up, what the box has now.
Your own edits are merged in. Conflicts, risky files and what the policy denies are held back. It is
all or nothing, and 'agentbox undo' takes it back.

It exits with 1 if anything was held back or the box has newer changes.]],
  options = {
    { name = "yes", short = "y", help = "do not ask; this never takes a risky file" },
    { name = "set", value = "ID", help = "apply this set" },
    { name = "latest", help = "apply what the box has now, seen or not" },
    { name = "risky", value = "PATH", many = true,
      help = "take this file or folder despite its risks" },
    { name = "theirs", value = "PATH", many = true,
      help = "in a conflict here, replace your version with the box's" },
    { name = "branch", value = "B",
      help = "bring the box's commits onto this new branch, and leave your files alone" },
    { name = "ref", value = "REF", help = "with --branch: the box's branch (default: HEAD)" },
    { name = "repository", value = "DIR", help = "with --branch: only this one of the workspace" },
    { name = "dry-run", short = "n", help = "only say what would happen" },
    options.JSON,
  },
  max_arguments = math.huge,
  examples = {
    "agentbox diff web && agentbox export web --yes",
    "agentbox export web src/ --risky .github/workflows/ci.yml",
    "agentbox export web --branch agent/fix",
  },
  run = function(args)
    local name, paths = changes.name_and_paths(args)
    if args.set and args.latest then ui.fail("give either --set or --latest, not both") end
    if args.branch and (paths or args.set or args.theirs[1] or args.dry_run) then
      ui.fail("--branch takes whole commits: it goes with no PATH, --set, --theirs or --dry-run")
    elseif not args.branch and (args.ref or args.repository) then
      ui.fail("--ref and --repository go with --branch")
    end
    local box <close> = changes.open(name)
    if args.branch then return export_branch(box, args) end

    local request = { set = args.set, latest = args.latest, paths = paths, risky = args.risky,
      overwrite = args.theirs, dry_run = args.dry_run }
    if not args.yes and not args.dry_run and not confirm(box, request) then return 1 end
    local result = export(box, request)
    if args.json then
      ui.json(result)
    elseif args.dry_run then
      print_plan(result)
      changes.say_held("agentbox export " .. box.name, result.held)
    else
      changes.report(box.name, result)
      if not result.applied[1] and not result.held[1] then
        changes.say_notes((box:call("changes", { set = result.set })))
      end
    end
    return changes.is_complete(result) and 0 or 1
  end,
}
