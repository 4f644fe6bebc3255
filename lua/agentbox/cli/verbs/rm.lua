local boxes = require "agentbox.cli.boxes"
local errors = require "agentbox.errors"
local launch = require "agentbox.cli.launch"

---@type cli.Verb
return {
  summary = "stop and delete boxes",
  usage = "[--force] [NAME...]",
  description = "It refuses while a box has work that has not been exported.",
  options = { { name = "force", short = "f", help = "delete unexported work too" } },
  max_arguments = math.huge,
  examples = { "agentbox export web --yes && agentbox rm web", "agentbox rm --force scratch" },
  run = function(args)
    return boxes.each(args, function(box)
      local info = box:call("inspect")
      local ok, err = pcall(box.call, box, "remove", { force = args.force })
      if errors.is(err, "EUNSAVED") and not err.message:find("--force", 1, true) then
        err.message = ("%s\ntake it with 'agentbox export %s', or discard it with"
          .. " 'agentbox rm --force %s'"):format(err.message, box.name, box.name)
      end
      if not ok then error(err, 0) end
      box:close()
      launch.wait_for_owner(info)
    end)
  end,
}
