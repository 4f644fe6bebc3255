-- Finds the box that the user means.
local api = require "agentbox.api"
local errors = require "agentbox.errors"
local sys = require "agentbox.sys"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

local boxes = {}

---The absolute path of a folder (default: the current one).
---@param path? string
---@return string
function boxes.folder(path)
  local folder, message = sys.realpath(path or ".")
  local status = folder and sys.stat(folder)
  if not status or status.type ~= "folder" then
    errors.raise("ENOENT", "cannot use %s: %s", path or "the current folder",
      message or "it is not a folder")
  end
  return folder --[[@as string]]
end

---A path of the host, made absolute.
---@param path string
---@return string
function boxes.absolute(path)
  return path:find("^/") and path or boxes.folder():gsub("/$", "") .. "/" .. path
end

---The boxes of the current folder, or else of the nearest folder above it that has any.
---@param list table[]
---@return string[] names
local function names_here(list)
  local here, names, longest = boxes.folder() .. "/", {}, 0
  for _, box in ipairs(list) do
    local folder = box.folder and box.folder:gsub("/$", "") .. "/"
    if folder and #folder >= longest and here:sub(1, #folder) == folder then
      if #folder > longest then names, longest = {}, #folder end
      names[#names + 1] = box.name
    end
  end
  table.sort(names)
  return names
end

---`name`, or if the user left it out, that of the folder's one box.
---@param name? string
---@return string
function boxes.name(name)
  if name then return name end
  local names = names_here((api.call("list")))
  if #names == 0 then
    errors.raise("ENOENT", "this folder has no box; name one ('agentbox ls' lists them)")
  elseif #names > 1 then
    errors.raise("EINVAL", "this folder has %d boxes; name one: %s", #names,
      table.concat(names, ", "))
  end
  return names[1]
end

---The recoverable box of the current folder that was removed last.
---@return table?
function boxes.last_removed()
  local newest
  for _, box in ipairs((api.call("list", { removed = true }))) do
    if box.folder == boxes.folder() then newest = box end
  end
  return newest
end

---The name of the current folder's last box, or its id if that name now stands for another.
---@return string?
local function last_here()
  local here, last = boxes.folder(), nil
  for _, log in ipairs((api.call("audit_logs"))) do
    if log.folder == here then last = log end
  end
  last = last or boxes.last_removed()
  return last and (api.call("audit_log", last.name).path == (last.path or last.log) and last.name
    or last.id)
end

---The folder's box, or the one that it had last.
---@return string
function boxes.current_or_last()
  local ok, name = pcall(boxes.name)
  if ok then return name end
  return errors.is(name, "ENOENT") and last_here() or error(name, 0)
end

---Those of a listing that have this name, or else an id that starts so.
---@param list table[]
---@param word string
---@return table[]
function boxes.called(list, word)
  local named, numbered = {}, {}
  for _, box in ipairs(list) do
    if box.name == word then named[#named + 1] = box end
    if #word >= 4 and (box.id or ""):sub(1, #word) == word then numbered[#numbered + 1] = box end
  end
  return named[1] and named or numbered
end

---@param name string  or an id
---@return table?  as abx_box_inspect() gives it, unless the box is stopped or gone
function boxes.running(name)
  local box = boxes.called(api.call("list"), name)[1]
  return box and box.state ~= "stopped" and box or nil
end

---@param list_options? table
---@return string[]
local function all_names(list_options)
  local names = {}
  for i, box in ipairs((api.call("list", list_options))) do names[i] = box.name end
  return names
end

---@param word string
---@param names string[]
---@return boolean
local function is_among(word, names)
  for _, name in ipairs(names) do
    if name == word then return true end
  end
  return false
end

---Whether a box has this name: for telling a NAME from the argument that may follow it.
---@param word? string
---@return boolean
function boxes.exists(word)
  return word ~= nil and is_among(word, all_names())
end

---Opens the box `name`, or the folder's one box. Close it: `local box <close> = boxes.open(name)`.
---@param name? string
---@return agentbox.Handle
function boxes.open(name)
  name = boxes.name(name)
  local ok, box = pcall(api.open, name)
  if ok then return box end
  if not errors.is(box, "ENOENT") then error(box, 0) end
  if is_among(name, all_names { removed = true }) then
    errors.raise("ENOENT", "box %s was removed; 'agentbox recover %s' brings it back", name, name)
  end
  local nearest = text.nearest(name, all_names())
  error(errors.new("ENOENT", ("there is no box called %s; %s"):format(name,
    nearest and ("did you mean %s?"):format(nearest) or "'agentbox ls' lists them")))
end

---Calls `action` with each named box, or with the folder's one. A failure does not stop the rest.
---@param names string[]
---@param action fun(box: agentbox.Handle)
---@return integer status
function boxes.each(names, action)
  local status = 0
  for i = 1, math.max(#names, 1) do
    local ok, err = xpcall(function()
      local box <close> = boxes.open(names[i])
      action(box)
    end, errors.trace)
    if not ok and (not errors.is(err) or errors.is(err, "EINTERRUPTED")) then error(err, 0) end
    if not ok then
      ui.say(tostring(err))
      status = 125
    end
  end
  return status
end

return boxes
