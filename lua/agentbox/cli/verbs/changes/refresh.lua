-- Implements `agentbox refresh`, the verb to send your edits and commits into a box.
local api = require "agentbox.api"
local approvals = require "agentbox.cli.approvals"
local changes = require "agentbox.cli.changes"
local options = require "agentbox.cli.options"
local terminal = require "agentbox.cli.terminal"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

---On a terminal it puts the questions that came up, and then sends what the answers let in.
---@param box agentbox.Handle
---@return table result
local function refresh(box)
  if not terminal.interactive() then return (box:call("refresh")) end
  api.report_to(function(kind, value)
    if not (value and value.approval) then ui.report(kind, value) end
  end)
  local result = box:call("refresh")
  if not approvals.ask_open(box:call("inspect").settings.workspace.path) then return result end
  local second = box:call("refresh")
  second.sent = table.move(second.sent, 1, #second.sent, #result.sent + 1, result.sent)
  if not second.repositories[1] then second.repositories = result.repositories end
  return second
end

---@param result table
---@param is_stuck boolean
local function report(result, is_stuck)
  local commits, refs, settings, parts = 0, 0, 0, {}
  local waits = is_stuck
  for _, repository in ipairs(result.repositories) do
    waits = waits or repository.state ~= "current"
    commits, refs = commits + repository.commits, refs + repository.refs
    settings = settings + (repository.settings or 0)
  end
  if commits > 0 then
    parts[1] = text.count(commits, "commit")
  elseif refs > 0 then
    parts[1] = text.count(refs, "moved ref")
  elseif settings > 0 then
    parts[1] = text.count(settings, "git setting")
  end
  if result.sent[1] then parts[#parts + 1] = text.count(#result.sent, "change") end
  ui.print(parts[1] and ("Sent %s."):format(table.concat(parts, " and "))
    or waits and "Nothing was sent." or "Nothing to send.")
  changes.say_each(result.conflicts, function(file)
    return ("did not send %s: %s"):format(ui.escape(file.path), ui.escape(file.reason))
  end)
  for _, repository in ipairs(result.repositories) do
    if repository.note then ui.say("%s", repository.note) end
  end
end

---@type cli.Verb
return {
  summary = "send your edits and commits into a box",
  usage = "[OPTIONS] [NAME]",
  description = [[
Edits on both sides are merged. Where they overlap, both versions stay as they are, and it exits
with 1.

The box's branch follows yours unless it has commits of its own. Yours are then there to merge or
rebase on, as host/BRANCH. While you are on another branch no file is sent, and it exits with 1.]],
  options = { changes.FOLDER, options.JSON },
  max_arguments = 1,
  examples = { "git pull && agentbox refresh web" },
  run = function(args)
    local box <close> = changes.open(args[1], args.folder)
    local result = refresh(box)
    local is_stuck = result.conflicts[1] ~= nil
    for _, repository in ipairs(result.repositories) do
      is_stuck = is_stuck or repository.state == "paused" or repository.state == "blocked"
    end
    if args.json then ui.json(result) else report(result, is_stuck) end
    return is_stuck and 1 or 0
  end,
}
