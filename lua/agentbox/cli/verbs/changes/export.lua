-- Implements `agentbox export`, the verb to apply a box's changes to this folder.
local branch = require "agentbox.cli.branch"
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

---@type cli.Verb
return {
  summary = "apply a box's changes to this folder",
  usage = "[OPTIONS] [NAME] [PATH...]",
  description = [[
It applies the set that 'agentbox diff' last showed or, once that is used up, what the box has now.
Your own edits are merged in. Conflicts, risky files and what the policy denies are held back. It is
all or nothing, and 'agentbox undo' takes it back.

With --branch it brings commits instead. A later export fast-forwards the branch that it made.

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
      help = "bring the box's commits onto this branch, and leave your files alone" },
    { name = "ref", value = "REF", help = "with --branch: the box's branch (default: HEAD)" },
    { name = "repository", value = "DIR", help = "with --branch: only this one of the workspace" },
    branch.FORCE,
    branch.SIGN,
    changes.FOLDER,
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
    if args.branch and (paths or args.set or args.theirs[1]) then
      ui.fail("--branch takes whole commits: it goes with no PATH, --set or --theirs")
    elseif not args.branch and (args.ref or args.repository or args.force or args.sign) then
      ui.fail("--ref, --repository, --force and --sign go with --branch")
    end
    local box <close> = changes.open(name, args.folder)
    if args.branch then
      return branch.export(box, { branch = args.branch, ref = args.ref, risky = args.risky,
        repository = args.repository, force = args.force, sign = args.sign,
        dry_run = args.dry_run }, args.json)
    end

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
      local set = not result.applied[1] and not result.held[1]
        and box:call("changes", { set = result.set }) or nil
      changes.report(box.name, result, set and set.refs[1] ~= nil)
      if set then changes.say_notes(set) end
    end
    return changes.is_complete(result) and 0 or 1
  end,
}
