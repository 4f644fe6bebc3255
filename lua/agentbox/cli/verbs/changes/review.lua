-- Implements `agentbox review`, the verb to choose what to export, by file and hunk.
local branch = require "agentbox.cli.branch"
local changes = require "agentbox.cli.changes"
local commits = require "agentbox.cli.review.commits"
local review = require "agentbox.cli.review"
local terminal = require "agentbox.cli.terminal"
local ui = require "agentbox.cli.ui"

---@type cli.Verb
return {
  summary = "choose what to export, by file and hunk",
  usage = "[OPTIONS] [NAME] [PATH...]",
  description = [[
Risky files and conflicts come first, and are left unless you take each one. Nothing changes until
you press e. Press ? for the keys.

With --commits it shows the box's commits, oldest first, and brings those that you take onto a
branch.

The diff tool is $AGENTBOX_DIFFTOOL, or else the one that git is configured with.]],
  options = {
    { name = "commits", help = "go commit by commit" },
    { name = "branch", value = "B", help = "with --commits: the branch that gets them" },
    { name = "ref", value = "REF", help = "with --commits: the box's branch" },
    { name = "repository", value = "DIR", help = "with --commits: this one of the workspace" },
    branch.FORCE,
    branch.SIGN,
    changes.FOLDER,
  },
  max_arguments = math.huge,
  examples = { "agentbox review", "agentbox review web --commits --branch agent/fix",
    "AGENTBOX_DIFFTOOL=meld agentbox review web src/" },
  run = function(args)
    if not terminal.interactive() or os.getenv("TERM") == "dumb" then
      ui.fail("review needs a terminal; use 'agentbox diff' and 'agentbox export' instead")
    end
    local name, paths = changes.name_and_paths(args)
    if args.commits and paths then
      ui.fail("--commits takes whole commits: it goes with no PATH")
    elseif not args.commits
      and (args.branch or args.ref or args.repository or args.force or args.sign) then
      ui.fail("--branch, --ref, --repository, --force and --sign go with --commits")
    end
    local box <close> = changes.open(name, args.folder)
    if args.commits then return commits.run(box, (box:call("changes")), args) end
    local set = box:call("changes", { paths = paths, shown = true, check = true })
    if not set.files[1] then
      changes.print_empty(set)
      changes.say_notes(set)
      changes.say_how_paths_start(box, paths)
      if set.refs[1] then ui.say("go through them with: agentbox review %s --commits", box.name) end
      return 0
    end
    local result = review.run(box, set)
    changes.say_commits(set)
    return result and not changes.is_complete(result) and 1 or 0
  end,
}
