-- Finds the kept box that an agent's conversation belongs to.
local api = require "agentbox.api"
local flags = require "agentbox.cli.flags"
local ui = require "agentbox.cli.ui"

local kept = {}

---@param words string[]  the agent's arguments
---@param resume string[]?  those with which it takes up a conversation
---@return boolean
local function resumes(words, resume)
  for _, word in ipairs(words) do
    for _, known in ipairs(resume or {}) do
      if word:match("^[^=]*") == known then return true end
    end
  end
  return false
end

---@param name string
---@return boolean
local function has_work(name)
  local box <close> = api.open(name)
  return box:call("changes").files[1] ~= nil
end

---@param settings table
---@param key string
---@return string
local function text_of(settings, key) return api.to_json { settings[key] or false } end

---Whether a box can start under these settings, and keeps its work when it ends. What a stranger's
---code left in an untrusted box must not get the network and secrets unasked.
---@param box table
---@param settings table
---@return boolean
local function fits(box, settings)
  return not settings.untrusted and not box.settings.untrusted
    and not settings.workspace.read_only
    and text_of(box.settings, "image") == text_of(settings, "image")
    and text_of(box.settings, "user") == text_of(settings, "user")
end

---The box that `run` goes back to. If there are some that it cannot go back to, it names them.
---@param args cli.Arguments
---@param recipe cli.Recipe
---@return string? name
function kept.find(args, recipe)
  if args.name or args.new or not args[1] or not (args.command or {})[1] then return nil end
  local settings, found, names = nil, nil, {}
  for _, box in ipairs((api.call("list"))) do
    if box.folder == recipe.folder and box.state == "stopped" and (box.settings or {}).resume then
      settings = settings or api.call("explain", flags.config(recipe)).settings
      if not settings.workspace or not resumes(args.command, settings.resume) then return nil end
      if text_of(box.settings, "command") == text_of(settings, "command")
        and select(2, pcall(has_work, box.name)) == true then
        found, names[#names + 1] = box, box.name
      end
    end
  end
  if not found then return nil end
  if #names == 1 and not args.rm and fits(found, settings --[[@as table]]) then
    ui.say("going back to box %s, which has unexported changes; --new starts afresh",
      found.name)
    return found.name
  end
  ui.say("this new box lacks the changes that are kept in %s; to go back, run with --name %s",
    table.concat(names, ", "), names[2] and "NAME" or names[1])
  return nil
end

return kept
