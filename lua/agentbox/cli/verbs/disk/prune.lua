-- Implements `agentbox prune`, the verb to free the disk space that nothing needs.
local api = require "agentbox.api"
local options = require "agentbox.cli.options"
local terminal = require "agentbox.cli.terminal"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

---@param entry table  of abx_prune()'s lists
---@return string
local function title(entry)
  return ui.escape(entry.name) .. (entry.id and (" (%s)"):format(text.short_id(entry.id)) or "")
end

---@param held_back table[]
---@return string
local function summary(held_back)
  local size, counts, parts = 0, { removed = 0, volumes = 0 }, {}
  for _, entry in ipairs(held_back) do
    size, counts[entry.kind] = size + entry.size, counts[entry.kind] + 1
  end
  if counts.removed > 0 then
    parts[1] = ("%d removed box%s that 'agentbox recover' can bring back")
      :format(counts.removed, counts.removed == 1 and "" or "es")
  end
  if counts.volumes > 0 then
    parts[#parts + 1] = "the volumes of " .. text.count(counts.volumes, "deleted project")
  end
  return ("%s (%s)"):format(table.concat(parts, " and "), text.size(size))
end

---@param request table  the options of abx_prune()
---@return boolean
local function ask_about_work(request)
  local held_back = api.call("prune",
    { dry_run = true, older_than_ms = request.older_than_ms, only = request.only }).held_back
  if not held_back[1] then return false end
  for _, entry in ipairs(held_back) do ui.say("  %s, %s", title(entry), text.size(entry.size)) end
  return ui.confirm(("Also delete %s?"):format(summary(held_back)), false)
end

---@type cli.Verb
return {
  summary = "free the disk space that nothing needs",
  usage = "[OPTIONS]",
  description = [[
It deletes unused images, abandoned boxes that hold no work, and, after 30 days, logs, cached
templates and the journals of folders that are gone. Removed boxes, and the volumes of projects that
are gone, may hold work, so they go only after a yes.]],
  options = {
    { name = "dry-run", short = "n", help = "list what would go, and delete nothing" },
    { name = "older-than", value = "TIME",
      help = "only what is older than this, in place of the 30 days; 0 for any age" },
    { name = "only", value = "KIND", help = "only this kind, as 'agentbox df' names it" },
    { name = "yes", short = "y", help = "also delete what may hold work, without asking" },
    { name = "builds", help = "also empty the cache of build steps" },
    { name = "cache", help = "also empty the caches of templates and set-ups" },
    options.JSON,
  },
  examples = {
    "agentbox prune --dry-run", "agentbox prune --yes --older-than 2d", "agentbox prune --builds",
  },
  run = function(args)
    local age = args.older_than
    local request = {
      builds = args.builds, cache = args.cache, dry_run = args.dry_run, only = args.only,
      older_than_ms = age and (age:find("^0+[smhd]?$") and 0
        or api.milliseconds(age, "--older-than")),
    }
    local may_ask = not (args.dry_run or args.json) and terminal.interactive()
    request.work = args.yes or may_ask and ask_about_work(request)
    local result = api.call("prune", request)
    if args.json then return ui.json(result) end
    if args.dry_run and result.deleted[1] then
      local rows = {}
      for i, entry in ipairs(result.deleted) do
        rows[i] = { entry.kind, text.size(entry.size), title(entry) }
      end
      ui.table({ "KIND", "SIZE", "NAME" }, rows)
    end
    ui.print("%s %s", args.dry_run and "would free" or "freed", text.size(result.freed))
    if result.held_back[1] and not may_ask then
      ui.say("only --yes deletes %s", summary(result.held_back))
    end
  end,
}
