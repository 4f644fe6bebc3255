-- Implements `agentbox report`, the verb to write what a box did as one HTML page.
local api = require "agentbox.api"
local boxes = require "agentbox.cli.boxes"
local errors = require "agentbox.errors"
local History = require "agentbox.cli.report.history"
local page = require "agentbox.cli.report.page"
local records = require "agentbox.cli.records"
local sys = require "agentbox.sys"
local ui = require "agentbox.cli.ui"

local MAX_PATCH_BYTES, MAX_PATCH_FILES = 2 << 20, 500

---@param box agentbox.Handle
---@param set cli.Set
---@return string patch
---@return boolean is_cut
local function read_patch(box, set)
  local paths, pieces, size = {}, {}, 0
  for _, wanted in ipairs { true, false } do -- risky files first
    for _, file in ipairs(set.files) do
      if not file.denied and (file.risks[1] ~= nil) == wanted then paths[#paths + 1] = file.path end
    end
  end
  if not paths[1] then return "", false end
  local files = table.move(paths, 1, math.min(#paths, MAX_PATCH_FILES), 1, {})
  box:begin("patch", { set = set.set, files = files, brief = true }):wait { stdout = function(data)
    if size < MAX_PATCH_BYTES then pieces[#pieces + 1] = data end
    size = size + #data
  end }
  return table.concat(pieces):sub(1, MAX_PATCH_BYTES), size > MAX_PATCH_BYTES or #files < #paths
end

---The set is not marked as shown, so a report does not change what `export` applies.
---@param name string
---@return cli.ReportDiff
local function read_diff(name)
  local box <close> = boxes.open(name)
  local set = box:call("changes", { check = true })
  local diff = { files = set.files, patches = {} }
  if set.unchecked then
    diff.note = "The diff is left out, because the policy that checks it no longer loads."
    return diff
  end
  local patch, is_cut = read_patch(box, set)
  for line in patch:gmatch("([^\n]*)\n") do
    if line:find("^diff ") or not diff.patches[1] then diff.patches[#diff.patches + 1] = {} end
    table.insert(diff.patches[#diff.patches], line)
  end
  diff.note = is_cut and "The diff is too long to show whole; 'agentbox diff' has all of it." or nil
  return diff
end

---@param history cli.History
---@return cli.ReportDiff
local function diff_of(history)
  local id, note = tostring((history.start or {}).id), "The box was removed, so there is no diff."
  local info, removed = boxes.called(api.call("list"), id)[1], api.call("list", { removed = true })
  if history.grants and not history.grants.workspace then
    note = "The box had no workspace."
  elseif info then
    local ok, result = pcall(read_diff, info.name)
    if ok then return result end
    if not errors.is(result) or errors.is(result, "EINTERRUPTED") then error(result, 0) end
    note = "There is no diff: " .. tostring(result)
    ui.say(note)
  elseif boxes.called(removed, id)[1] then
    ui.say("the box was removed; for a report with its diff, first run: agentbox recover %.8s", id)
  end
  return { files = {}, patches = {}, note = note, is_missing = true }
end

---@param path string
---@param content string
local function save(path, content)
  local file, message = io.open(path, "wb")
  if file then
    local _, unwritten = file:write(content)
    local _, unclosed = file:close()
    message = (unwritten or unclosed) and path .. ": " .. (unwritten or unclosed)
  end
  if message then ui.fail("cannot write the report: %s", message) end
  ui.say("wrote %s", path)
end

---@type cli.Verb
return {
  summary = "write what a box did as one HTML page",
  usage = "[-o FILE] [NAME]",
  description = [[
The page has what was granted and blocked, where secrets went, tokens, a timeline, and the diff with
its risks. It loads nothing from outside. Without -o it goes to standard output, or from a terminal
to NAME-report.html.

A removed box still has a report, but no diff.]],
  options = { { name = "output", short = "o", value = "FILE", help = "write the page here" } },
  max_arguments = 1,
  examples = { "agentbox report", "agentbox report web -o web.html" },
  run = function(args)
    local name, history = args[1] or boxes.current_or_last(), History.new()
    local log <close> = records.open(api.call("audit_log", name).path)
    for record in records.each(log) do history:add(record) end
    local content = page.render(history, diff_of(history))
    local path = args.output or sys.isatty(1) and name .. "-report.html" or "-"
    if path == "-" then ui.write(content) else save(path, content) end
  end,
}
