-- Implements `agentbox undo`, the verb to take back this folder's last export.
local api = require "agentbox.api"
local boxes = require "agentbox.cli.boxes"
local changes = require "agentbox.cli.changes"
local errors = require "agentbox.errors"
local options = require "agentbox.cli.options"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

---@param history table[]
local function print_history(history)
  if not history[1] then return ui.print("There is no export to undo here.") end
  local rows = {}
  for i, export in ipairs(history) do
    rows[i] = { text.age(export.time), export.box .. (export.sync and " (sync)" or ""),
      export.branches[1] and "branch " .. ui.escape(export.branches[1].branch)
        or tostring(#export.files),
      export.patch and ui.path(export.patch) or "" }
  end
  ui.table({ "EXPORTED", "BOX", "FILES", "PATCH" }, rows)
end

---@param result table
---@param dry_run boolean?
local function print_undone(result, dry_run)
  local skipped = {}
  for _, path in ipairs(result.skipped) do skipped[path] = true end
  for _, file in ipairs(result.files) do
    ui.print("%s %s%s", changes.letter(file), changes.name(file),
      skipped[file.path] and ui.paint("yellow", "  left alone: edited since") or "")
  end
  for _, move in ipairs(result.branches) do
    local name = "branch " .. move.branch
    ui.print("%s%s  %s", ui.escape(name), move.path == "." and "" or " in " .. ui.escape(move.path),
      skipped[name] and ui.paint("yellow", "left alone: changed since, or checked out")
      or ("from %s, %s"):format(move.id:sub(1, 10),
        move.old_id and "back to " .. move.old_id:sub(1, 10) or "deleted"))
  end
  ui.print("%s this export from %s, made %s.", dry_run and "Would undo" or "Undid", result.box,
    text.age(result.time))
  if result.patch then ui.print("Its patch stays in %s", ui.path(result.patch)) end
end

---@type cli.Verb
return {
  summary = "take back this folder's last export",
  usage = "[OPTIONS]",
  description = [[
Run it again to go further back. It works after the box is gone; if the box is still there, it
offers those changes again. A branch goes back to where it was.

It refuses, and exits with 1, rather than overwrite a later edit.]],
  options = {
    { name = "folder", short = "C", value = "DIR", help = "this folder, not the current one" },
    { name = "list", help = "list the exports that can be undone, newest first" },
    { name = "skip-edited", help = "leave files that you have edited since, and undo the rest" },
    { name = "dry-run", short = "n", help = "only say what would happen" },
    options.JSON,
  },
  examples = { "agentbox undo", "agentbox undo --list" },
  run = function(args)
    local ok, result = pcall(api.call, "undo", { folder = boxes.folder(args.folder),
      list = args.list, skip_edited = args.skip_edited, dry_run = args.dry_run })
    if errors.is(result, "ESTALE") or errors.is(result, "ENOENT") then result.status = 1 end
    if not ok then error(result, 0) end
    if args.json then return ui.json(result) end
    if args.list then return print_history(result) end
    print_undone(result, args.dry_run)
  end,
}
