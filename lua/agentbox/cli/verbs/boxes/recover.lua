-- Implements `agentbox recover`, the verb to bring back a box that was removed automatically.
local api = require "agentbox.api"
local boxes = require "agentbox.cli.boxes"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

---@type cli.Verb
return {
  summary = "bring back a box that was removed automatically",
  usage = "[NAME]",
  description = [[
One that held something new is kept for a week, while there is room; 'agentbox ls --removed' lists
them. A name stands for its newest box, and an id from that list for any. Without either, it is the
newest of this folder. If its name has been taken since, it gets a number.]],
  max_arguments = 1,
  examples = { "agentbox recover my-project", "agentbox recover 3f9a1c2e" },
  run = function(args)
    local word = args[1] or (boxes.last_removed() or {}).id
    if not word then
      ui.fail("this folder has no removed box; name one ('agentbox ls --removed' lists them)")
    end
    local removed = api.call("list", { removed = true })
    local box, old_name, others = api.call("recover", word), nil, {}
    for _, each in ipairs(removed) do
      if each.id == box.id then
        old_name = each.name
      elseif each.name == word then
        table.insert(others, 1, text.short_id(each.id))
      end
    end
    ui.say("recovered box %s%s", old_name or box.name,
      old_name and old_name ~= box.name and (" as %s, since its name is taken"):format(box.name)
        or "")
    if others[1] then
      ui.say("older boxes had that name too; 'agentbox recover %s' brings back the next", others[1])
    end
  end,
}
