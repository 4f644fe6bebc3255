-- Implements `agentbox check`, the verb to say whether the policy allows a URL, and by which rule.
local api = require "agentbox.api"
local flags = require "agentbox.cli.flags"
local options = require "agentbox.cli.options"
local ui = require "agentbox.cli.ui"

local COLORS = { allow = "green", deny = "red", ask = "yellow" }

---@type cli.Verb
return {
  summary = "say whether the policy allows a URL, and by which rule",
  usage = "[OPTIONS] [PROFILE] URL",
  description = "It starts no box and sends nothing. The exit status is 0 if allowed, else 1.",
  options = options.join({
    { name = "method", short = "X", value = "METHOD", help = "default: GET" },
    options.JSON,
  }, flags.POLICY),
  max_arguments = 2,
  examples = {
    "agentbox check https://docs.example.com/guide",
    "agentbox check -X POST --policy ci.lua https://api.github.com/gists",
    "agentbox check tcp://db.example:5432",
  },
  run = function(args)
    if not args[1] then ui.fail("check needs a URL, such as https://example.com/") end
    local config = flags.config(flags.recipe(args, args[2] and args[1]))
    local result = api.call("check", config, { url = args[#args], method = args.method })
    if args.json then
      ui.json(result)
    else
      local reason = (result.reason or "") ~= "" and ": " .. result.reason or ""
      ui.print("%s%s (rule: %s%s)", ui.paint(COLORS[result.verdict], result.verdict), reason,
        ui.escape(result.rule), result.origin and ", from " .. ui.path(result.origin) or "")
    end
    return result.verdict == "allow" and 0 or 1
  end,
}
