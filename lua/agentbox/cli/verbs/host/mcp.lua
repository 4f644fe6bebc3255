-- Implements `agentbox mcp`, the verb to serve a box to an agent on this host, over MCP on stdin
-- and stdout.
local api = require "agentbox.api"
local boxes = require "agentbox.cli.boxes"
local ending = require "agentbox.cli.ending"
local errors = require "agentbox.errors"
local flags = require "agentbox.cli.flags"
local launch = require "agentbox.cli.launch"
local loop = require "agentbox.loop"
local options = require "agentbox.cli.options"
local server = require "agentbox.cli.mcp.server"
local ui = require "agentbox.cli.ui"

local OPTIONS = options.join({
  { name = "name", value = "NAME", help = "keep the new box under this name, or resume it" },
  { name = "rm", help = "discard the box and its changes at the end" },
}, flags.POLICY)

---@param args cli.Arguments
---@return cli.Order?  nil for a box that runs already
local function make_order(args)
  local name = args[1]
  if not name then
    local recipe = flags.recipe(args)
    return {
      recipe = recipe, discard = args.rm,
      options = {
        name = args.name, keep = true, folder = recipe.folder,
        name_hint = not args.name and recipe.folder:match("[^/]*$") or nil,
      },
    }
  end
  -- One that was ignored might have been a restriction.
  for _, option in ipairs(OPTIONS) do
    local value = args[option.name:gsub("-", "_")]
    if value and (not option.many or value[1]) then
      ui.fail("box %s has its own settings, so --%s cannot apply; to resume it under other ones,"
        .. " use --name %s", name, option.name, name)
    end
  end
  local _ <close> = boxes.open(name)
  return not boxes.running(name) and { options = { name = name } } or nil
end

---@param launched cli.Launch
---@param outcome cli.Outcome
local function finish(launched, outcome)
  local report, name = launched:finish(outcome), launched.name
  for _, problem in ipairs(report.problems) do ui.say(problem) end
  if report.leftovers then ui.say(report.leftovers) end
  if report.kept then ui.say("kept box %s: see its changes with 'agentbox diff %s'", name, name) end
end

---@type cli.Verb
return {
  summary = "serve a box to an agent on this host, over MCP on stdin and stdout",
  usage = "[OPTIONS | NAME]",
  description = [[
The agent can run commands, read, write and list files, and see the changes. It cannot change the
policy or export.

With NAME it serves that box, and leaves it running or stopped as it was. Otherwise it starts one as
'run' would, which is kept at the end if it has changes or a --name.]],
  options = OPTIONS,
  max_arguments = 1,
  examples = {
    "agentbox mcp -C ~/my-project --use npm",
    "agentbox run -d --name web && agentbox mcp web",
  },
  run = function(args)
    local order = make_order(args)
    local box, launched ---@type agentbox.Handle?, cli.Launch?
    local changed, served = loop.condition(), false
    -- A client does not wait long for its first answer, so it is served while the box starts.
    local serving = loop.background(function()
      server.serve(function()
        while not box do changed:wait() end
        return box
      end)
      served = true
      changed:notify()
    end)
    local ok, err = xpcall(function()
      launched = order and launch.start(order)
      box = api.open(launched and launched.name or args[1])
      if launched then launched:share_reports(box) end
      changed:notify()
      while not served do changed:wait() end
    end, errors.trace)
    serving:cancel()
    if box then box:close() end
    local outcome = ok and { status = 0, ended = "exit" } or ending.of_error(err)
    if launched then finish(launched, outcome) end
    if not ok then error(err, 0) end
  end,
}
