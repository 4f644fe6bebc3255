-- Implements `agentbox import`, the verb to store an image from an OCI layout or a 'docker save'
-- archive.
local api = require "agentbox.api"
local boxes = require "agentbox.cli.boxes"
local options = require "agentbox.cli.options"
local ui = require "agentbox.cli.ui"

---@type cli.Verb
return {
  summary = "store an image from an OCI layout or a 'docker save' archive",
  usage = "[-t NAME] PATH [NAME]",
  description = "Without NAME it keeps the name that it has there, or is called after PATH.",
  options = {
    { name = "tag", short = "t", value = "NAME", help = "what to call the image" },
    options.JSON,
  },
  max_arguments = 2,
  examples = { "agentbox import app.tar", "agentbox import ./layout app:dev" },
  run = function(args)
    if not args[1] then ui.fail("import needs a file or folder") end
    local image = api.call("import", { path = boxes.absolute(args[1]), name = args.tag or args[2] })
    if args.json then return ui.json(image) end
    ui.print("%s %s", image.name, image.id)
  end,
}
