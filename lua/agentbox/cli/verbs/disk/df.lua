-- Implements `agentbox df`, the verb to show the disk space that agentbox uses, and how to free it.
local api = require "agentbox.api"
local options = require "agentbox.cli.options"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

-- What frees the space that 'prune' leaves alone.
local BY_HAND = {
  boxes = "agentbox rm", volumes = "agentbox volumes --remove",
  images = "agentbox images --remove, then prune --only images",
}

---@type cli.Verb
return {
  summary = "show the disk space that agentbox uses, and how to free it",
  usage = "[--json]",
  description = "Sizes are what the files take on the disk, as 'du' counts them.",
  options = { options.JSON },
  examples = { "agentbox df", "agentbox df --json | jq .reclaimable" },
  run = function(args)
    local usage, rows = api.call("disk_usage"), {}
    if args.json then return ui.json(usage) end
    for i, kind in ipairs(usage.kinds) do
      rows[i] = { kind.kind, text.size(kind.size), text.size(kind.reclaimable),
        kind.how or kind.size > 1 << 20 and BY_HAND[kind.kind] or "" }
    end
    rows[#rows + 1] = { "total", text.size(usage.size), text.size(usage.reclaimable) }
    ui.table({ "KIND", "SIZE", "RECLAIMABLE", "HOW TO FREE SPACE" }, rows)
  end,
}
