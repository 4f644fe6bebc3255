-- Implements `agentbox review`, the verb to choose what to export, by file and hunk.
local changes = require "agentbox.cli.changes"
local review = require "agentbox.cli.review"
local terminal = require "agentbox.cli.terminal"
local ui = require "agentbox.cli.ui"

---@type cli.Verb
return {
  summary = "choose what to export, by file and hunk",
  usage = "[NAME] [PATH...]",
  description = [[
Risky files and conflicts come first, and are left unless you take each one. Nothing changes until
you press e. Press ? for the keys.

The diff tool is $AGENTBOX_DIFFTOOL, or else the one that git is configured with.]],
  max_arguments = math.huge,
  examples = { "agentbox review", "AGENTBOX_DIFFTOOL=meld agentbox review web src/" },
  run = function(args)
    if not terminal.interactive() or os.getenv("TERM") == "dumb" then
      ui.fail("review needs a terminal; use 'agentbox diff' and 'agentbox export' instead")
    end
    local name, paths = changes.name_and_paths(args)
    local box <close> = changes.open(name)
    local set = box:call("changes", { paths = paths, shown = true, check = true })
    if not set.files[1] then
      changes.say_notes(set)
      changes.say_how_paths_start(box, paths)
      return ui.print("No changes.")
    end
    local result = review.run(box, set)
    return result and not changes.is_complete(result) and 1 or 0
  end,
}
