-- Implements `agentbox doctor`, the verb to check that this host can run boxes.
local api = require "agentbox.api"
local options = require "agentbox.cli.options"
local ui = require "agentbox.cli.ui"

local COLORS = { ok = "green", warning = "yellow", error = "red" }

---@type cli.Verb
return {
  summary = "check that this host can run boxes",
  usage = "[--prepare] [--json]",
  description = "The exit status is 1 if a check found an error.",
  options = {
    { name = "prepare", help = "also fetch and unpack the kernel, so that the first run is quick" },
    options.JSON,
  },
  examples = { "agentbox doctor --prepare" },
  run = function(args)
    local checks, rows, status = api.call("doctor", { prepare = args.prepare }), {}, 0
    for _, check in ipairs(checks) do
      if check.status == "error" then status = 1 end
      rows[#rows + 1] = {
        ui.paint(COLORS[check.status], check.status), check.name, ui.escape(check.detail or ""),
      }
      if (check.fix or "") ~= "" then
        rows[#rows + 1] = { "", "", "fix: " .. ui.escape(check.fix) }
      end
    end
    if args.json then ui.json(checks) else ui.table(nil, rows) end
    return status
  end,
}
