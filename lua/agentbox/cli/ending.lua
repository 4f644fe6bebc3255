-- Handles the end of a box's command: its status, the reports, and whether the box is kept.
local api = require "agentbox.api"
local errors = require "agentbox.errors"
local loop = require "agentbox.loop"

local ending = {}

local RESULT_VERSION = 1
local DEADLINE, FAILED = 124, 125
local STOP_CHECK_INTERVAL = 0.02
local LEFTOVERS_SHOWN = 5
-- After these, the box's commits can be listed without another VM.
local ENDS_CLEANLY = { exit = true, signal = true, deadline = true }

---@class cli.Outcome
---@field status integer
---@field ended "exit"|"signal"|"deadline"|"not_started"|"interrupted"|"stopped"|"failed"|"crashed"
---| "detached"
---@field signal? integer
---@field error? string
---@field oom_killed? boolean

---The error of a command whose deadline passed while it waited for another process.
---@return agentbox.Error
function ending.overdue()
  local err = errors.new("ETIMEDOUT", "the deadline passed while waiting")
  err.status = DEADLINE
  return err
end

---@param err any
---@return cli.Outcome
function ending.of_error(err)
  if errors.is(err) and err.status == DEADLINE then
    return { status = DEADLINE, ended = "deadline" }
  end
  if errors.is(err, "EINTERRUPTED") then return { status = err.status, ended = "interrupted" } end
  return { status = FAILED, ended = "failed", error = tostring(err) }
end

---@param info table  of a stopped box
---@return cli.Outcome
function ending.of_box(info)
  if info.ended == "deadline" then return { status = DEADLINE, ended = "deadline" } end
  local reason = info.error or ("box %s was stopped"):format(info.name)
  return { status = FAILED, ended = info.ended or "stopped", error = reason }
end

---A command that did not exit may have been ended with its box, which then knows why.
---@param box agentbox.Handle
---@param outcome cli.Outcome
---@return cli.Outcome
function ending.explain(box, outcome)
  while outcome.ended == "signal" or outcome.ended == "failed" do
    local ok, info = pcall(box.call, box, "inspect")
    if not ok or info.state == "running" then break end
    if info.state == "stopped" then return ending.of_box(info) end
    loop.sleep(STOP_CHECK_INTERVAL)
  end
  return outcome
end

---@param path string
---@param fill fun(write: fun(data: string))
local function write_file(path, fill)
  local function check(ok, message)
    if not ok then errors.raise("ESYS", "%s", message) end
  end
  local file <close>, message = io.open(path, "wb")
  check(file, message)
  ---@cast file file*
  fill(function(data) check(file:write(data)) end)
  check(file:flush())
end

---The line that tells what else a removed box had made, if anything.
---@param name string
---@param removal {leftovers: string[]?, recoverable: boolean?}?  the result of the call "remove"
---@return string?
function ending.describe_leftovers(name, removal)
  local paths, shown = removal and removal.leftovers or {}, {}
  if not removal or not paths[1] then return nil end
  for i = 1, math.min(#paths, LEFTOVERS_SHOWN) do shown[i] = api.escape(paths[i]) end
  return ("removed box %s, which also held %s%s%s"):format(name, table.concat(shown, ", "),
    #paths > #shown and (" and %d more"):format(#paths - #shown) or "",
    removal.recoverable and ("; 'agentbox recover %s' brings it back"):format(name) or "")
end

---@class cli.Ending
---@field outcome cli.Outcome
---@field kept boolean  whether the box still exists
---@field unsaved? boolean  it was kept only because of its work
---@field leftovers? string  from describe_leftovers()
---@field changes? table  a set, frozen at the end
---@field lost_owner? boolean  the owner died, so no report has been written
---@field withheld table[]
---@field problems string[]

---@param report cli.Ending
---@param doing string
---@param action function
---@param ... any
---@return boolean ok
local function attempt(report, doing, action, ...)
  local ok, err = pcall(action, ...)
  if not ok then table.insert(report.problems, ("cannot %s: %s"):format(doing, err)) end
  return ok
end

---@param box agentbox.Handle
---@param order cli.Order
---@param report cli.Ending
local function save_changes(box, order, report)
  write_file(order.patch or "/dev/null", function(write)
    report.changes = box:call("changes")
    local patch = box:begin("patch", { set = report.changes.set, allowed_only = true })
    report.withheld = patch:wait { stdout = write }.withheld or {}
  end)
end

---@param box agentbox.Handle
---@param force boolean?
---@param report cli.Ending
local function remove(box, force, report)
  local ok, result = pcall(box.call, box, "remove", { force = force, recoverable = true })
  report.kept, report.unsaved = not ok, errors.is(result, "EUNSAVED")
  if not ok and not report.unsaved then error(result, 0) end
  if ok then report.leftovers = ending.describe_leftovers(box.name, result) end
end

---@param path string
---@param name string?
---@param report cli.Ending
local function write_result(path, name, report)
  local outcome, files = report.outcome, {}
  for i, file in ipairs(report.changes and report.changes.files or {}) do
    files[i] = { path = file.path, change = file.change, risks = file.risks }
  end
  write_file(path, function(write)
    write(api.to_json {
      version = RESULT_VERSION, box = name, kept = report.kept,
      status = outcome.status, ended = outcome.ended, signal = outcome.signal,
      error = outcome.error, oom_killed = outcome.oom_killed, changes = files,
      withheld = report.withheld, problems = report.problems,
    } .. "\n")
  end)
end

---Writes the reports that `order` asks for, and removes the box if it is not to be kept.
---@param box agentbox.Handle?  nil if there is none
---@param order cli.Order
---@param outcome cli.Outcome
---@param has_workspace boolean
---@return cli.Ending
function ending.finish(box, order, outcome, has_workspace)
  local report = { outcome = outcome, kept = box ~= nil, withheld = {}, problems = {} }
  local saved = true
  -- The last round of sync runs as the box stops, and what it takes is no longer a change.
  if box and order.options.sync then attempt(report, "stop the box", box.call, box, "stop") end
  if box and has_workspace and (order.patch or order.result) then
    saved = attempt(report, "save the changes", save_changes, box, order, report)
  elseif order.patch then
    attempt(report, "write the patch", write_file, order.patch, function() end)
  end
  -- To be stopped by name is to be kept.
  local disposable = not order.options.name and outcome.ended ~= "stopped"
  if box and saved and (order.discard or disposable) then
    attempt(report, "remove the box", remove, box, order.discard, report)
  end
  local with_files = order.review or report.unsaved
  local with_commits = not order.detach and ENDS_CLEANLY[outcome.ended]
  if box and has_workspace and report.kept and (with_files or with_commits)
    and not report.changes then
    local ok, changes = pcall(box.call, box, "changes", { paths = not with_files and {} or nil })
    report.changes = ok and changes or nil
  end
  if order.result then
    attempt(report, "write the result", write_result, order.result, box and box.name, report)
  end
  return report
end

return ending
