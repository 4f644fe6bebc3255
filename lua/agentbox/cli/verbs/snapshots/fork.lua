-- Implements `agentbox fork`, the verb to start a copy of a box, with its processes running.
local boxes = require "agentbox.cli.boxes"
local flags = require "agentbox.cli.flags"
local launch = require "agentbox.cli.launch"
local ui = require "agentbox.cli.ui"

-- What a guest's memory does not depend on.
local POLICY_OPTIONS = {
  allow = true, deny = true, secret = true, ask = true, offline = true, ["no-secrets"] = true,
  publish = true, env = true, timeout = true,
}

---@type cli.Option[]
local own_options = {
  { name = "snapshot", value = "TAG", help = "copy this snapshot, not the box as it is now" },
}
for _, option in ipairs(flags.POLICY) do
  if POLICY_OPTIONS[option.name] then table.insert(own_options, option) end
end

---@type cli.Verb
return {
  summary = "start a copy of a box, with its processes running",
  usage = "[OPTIONS] NAME NEW",
  description = "The copy runs in the background, with its own disks, changes and random numbers. "
    .. "It has the policy of NAME, to which the options add.",
  options = own_options,
  max_arguments = 2,
  examples = { "agentbox fork web try-1", "agentbox fork --offline --snapshot clean web try-2" },
  run = function(args)
    if not args[2] then ui.fail("fork needs a box, and a name for its copy") end
    boxes.open(args[1]):close()
    local fork = launch.start {
      fork = { source = args[1], layers = flags.layers(args) },
      options = { name = args[2], snapshot = args.snapshot, inherit = true },
      detach = true,
    }
    ui.print("%s", fork.name)
  end,
}
