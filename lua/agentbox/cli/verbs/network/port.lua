-- Implements `agentbox port`, the verb to publish a port of a running box, or list them.
local boxes = require "agentbox.cli.boxes"
local options = require "agentbox.cli.options"
local ui = require "agentbox.cli.ui"

---@type cli.Verb
return {
  summary = "publish a port of a running box, or list them",
  usage = "[--remove] [--json] [NAME] [[HOST_PORT:]PORT]",
  description = "Ports are published on this host's loopback only. Host port 0 picks a free one.",
  options = { { name = "remove", help = "stop publishing it" }, options.JSON },
  max_arguments = 2,
  examples = { "agentbox port web 8080:80", "agentbox port --remove web 8080:80", "agentbox port" },
  run = function(args)
    local name, spec = args[1], args[2] ---@type string?, string?
    if name and not spec and name:find("^[%d:]+$") and not boxes.exists(name) then
      name, spec = nil, name
    end
    if args.remove and not spec then ui.fail("--remove needs a port") end
    local box <close> = boxes.open(name)
    local ports = box:call("ports", { [args.remove and "remove" or "add"] = spec })
    if args.json then return ui.json(ports) end
    for _, port in ipairs(ports) do ui.print("localhost:%d -> %d", port.host_port, port.port) end
  end,
}
