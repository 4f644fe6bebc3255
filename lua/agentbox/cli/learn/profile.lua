-- Writes the profile that allows what was seen, or adds what is missing to one that exists.
-- Whether a profile allows something is always the library's verdict, never a guess made here.
local api = require "agentbox.api"
local core = require "agentbox.core"
local errors = require "agentbox.errors"
local loop = require "agentbox.loop"
local paths = require "agentbox.cli.learn.paths"
local source = require "agentbox.cli.learn.source"
local sys = require "agentbox.sys"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

local profile = {}

local TOOLS = { "npm", "pip", "cargo", "go", "maven", "apt", "nix", "docker", "github" }
-- They bind a key, so they stand only for requests that carried one.
local AGENTS = { claude = true, codex = true, gemini = true, copilot = true, opencode = true }
local MAX_NOTES, LINE_WIDTH = 20, 96
local EMPTY = [[
-- Learned from a box's traffic
-- The box chose these hosts and paths, so read them before you rely on them. Edit freely: learning
-- again only adds, and never what a deny rule covers.
return {
}
]]

---@param config agentbox.core.Config
---@param uses cli.Use[]
---@return table[] verdicts
local function check(config, uses)
  local requests = {}
  for i, use in ipairs(uses) do requests[i] = { url = use.url, method = use.method } end
  return (api.call("check", config, { requests = requests }))
end

---Built-in profiles run the user's tools, and pass over the project's only if it is the workspace.
---@param folder string  the project
---@return agentbox.core.Config
local function new_config(folder)
  local config, home = errors.check(core.config()), sys.realpath(os.getenv("HOME") or "/") or "/"
  local holds_home = folder == "/" or (home .. "/"):sub(1, #folder + 1) == folder .. "/"
  errors.check(config:add("learn", { workspace = not holds_home and { path = folder } }))
  return config
end

---Those of `uses` that the policy leaves to its default, and so neither allows nor forbids.
---@param folder string
---@param lua string
---@param uses cli.Use[]
---@return cli.Use[]
local function missing_from(folder, lua, uses)
  local config, missing = new_config(folder), {}
  errors.check(config:add_lua("the profile", lua))
  for i, result in ipairs(check(config, uses)) do
    if result.verdict ~= "allow" and (result.rule == "default" or result.rule == "ask") then
      missing[#missing + 1] = uses[i]
    end
  end
  return missing
end

---@param folder string
---@param name string
---@param uses cli.Use[]
---@return table[]
local function check_profile(folder, name, uses)
  local config = new_config(folder)
  errors.check(config:add("learn", { use = { name } }))
  return check(config, uses)
end

---Lines for `use`. A profile that does not load here, for want of its tool, matches nothing.
---@param folder string
---@param uses cli.Use[]
---@return string[]
local function matching_profiles(folder, uses)
  local names, tasks, covered, lines = table.move(TOOLS, 1, #TOOLS, 1, {}), {}, {}, {}
  for _, use in ipairs(uses) do
    if use.has_secret and #names == #TOOLS then
      for name in pairs(AGENTS) do names[#names + 1] = name end
      table.sort(names)
    end
  end
  for i, name in ipairs(names) do tasks[i] = loop.spawn(check_profile, folder, name, uses) end
  for i, name in ipairs(names) do
    local ok, results = tasks[i]:join()
    local count = 0
    for n, result in ipairs(ok and results or {}) do
      local use = uses[n]
      if result.verdict == "allow" and use.method and not covered[use]
        and (use.has_secret or not AGENTS[name]) then
        covered[use], count = true, count + 1
      end
    end
    if count > 0 then
      lines[#lines + 1] = ("%s, -- %s"):format(source.quote(name), text.count(count, "request"))
    end
  end
  return lines
end

---@param group {place: string, methods: string[], paths: string[], exact: boolean?, reads: boolean}
---@param lines string[]
local function add_request_rule(group, lines)
  table.sort(group.methods)
  local globs = paths.generalise(group.paths, group.exact)
  local head = ("{ %s, methods = %s"):format(source.quote(group.place), source.list(group.methods))
  local tail = (globs and "paths = " .. source.list(globs) .. " " or "") .. "},"
  local note = " -- " .. text.count(#group.paths, "request")
    .. (group.reads and "" or "; data can leave this way")
  if globs and #head + #tail + #note > LINE_WIDTH then
    table.move({ head .. "," .. note, "  " .. tail }, 1, 2, #lines + 1, lines)
  else
    lines[#lines + 1] = head .. (globs and ", " or " ") .. tail .. note
  end
end

---Lines for `allow`: for each place, one rule for reading and one for each other method.
---@param uses cli.Use[]
---@return string[]
local function rules_for(uses)
  local groups, keys, lines = {}, {}, {}
  for _, use in ipairs(uses) do
    local reads = use.method == "GET" or use.method == "HEAD"
    local key = use.place .. " " .. (reads and "0" or use.method or "")
    local group = groups[key] or { place = use.place, methods = {}, paths = {}, reads = reads }
    if not groups[key] then groups[key], keys[#keys + 1] = group, key end
    if use.method and not group[use.method] then
      group[use.method], group.methods[#group.methods + 1] = true, use.method
    end
    group.paths[#group.paths + 1] = use.path
    group.exact = group.exact or use.named
  end
  table.sort(keys)
  for _, key in ipairs(keys) do
    local group = groups[key]
    if group.methods[1] then
      add_request_rule(group, lines)
    elseif group.place:find("://") then
      lines[#lines + 1] = source.quote(group.place) .. ", -- not inspected"
    else
      lines[#lines + 1] = ("{ %s, methods = { \"GET\", \"HEAD\" } }, -- no request was seen")
        :format(source.quote(group.place))
    end
  end
  return lines
end

---@param lua string
---@param key string
---@param lines string[]
---@return string
local function add(lua, key, lines)
  return source.add(lua, key, lines)
    or errors.raise("EINVAL", "it is not UTF-8 of the form return { %s = { ... } }", key) or lua
end

---@param lua string
---@param names string[]
---@param why string
---@param lines string[]
local function add_notes(lua, names, why, lines)
  local count = 0
  for _, name in ipairs(names) do
    local literal = source.quote(name)
    if count < MAX_NOTES and not lua:find(literal, 1, true) then
      count, lines[#lines + 1] = count + 1, ("-- %s, -- %s"):format(literal, why)
    end
  end
end

---@class cli.Lesson
---@field folder string  the box's project
---@field uses cli.Use[]  to allow
---@field deny string[]
---@field blocked string[]  rules that are only noted in comments
---@field lookups string[]  likewise

---@param lesson cli.Lesson
---@param existing? string
---@return string lua
function profile.write(lesson, existing)
  local lua, denials = existing and existing:find("%S") and existing or EMPTY, {}
  for i, rule in ipairs(lesson.deny) do denials[i] = source.quote(rule) .. "," end
  lua = add(lua, "deny", denials)
  local missing = missing_from(lesson.folder, lua, lesson.uses)
  local used = missing[1] and matching_profiles(lesson.folder, missing) or {}
  if used[1] then missing = missing_from(lesson.folder, add(lua, "use", used), lesson.uses) end
  local rules = rules_for(missing)
  add_notes(lua, lesson.blocked, "was blocked", rules)
  add_notes(lua, lesson.lookups, "was only looked up", rules)
  lua = add(add(lua, "allow", rules), "use", used)
  missing = missing_from(lesson.folder, lua, lesson.uses)
  if missing[1] then
    api.report("notice", { text = ("warning: the profile does not allow %s, such as one to %s")
      :format(text.count(#missing, "request"), missing[1].place) })
  end
  return lua
end

---@param path string
---@param content string
local function replace_file(path, content)
  local real = sys.realpath(path) or path
  local draft = ("%s.%08x.tmp"):format(real, math.random(0, 0xffffffff))
  local file, message = io.open(draft, "wb")
  local ok = file ~= nil ---@type any
  local old = file and sys.stat(real)
  if old then ok, message = sys.chmod(draft, old.mode) end
  if file and ok then ok, message = file:write(content) end
  if file and ok then ok, message = file:close() end
  if ok then ok, message = os.rename(draft, real) end
  if ok then return end
  os.remove(draft)
  errors.raise("ESYS", "cannot write %s: %s", path, message)
end

---@param path string
---@return string?
local function read_file(path)
  local status = sys.stat(path)
  if not status then return nil end
  if status.type ~= "file" then ui.fail("%s is not a regular file", path) end
  local file <close>, message = io.open(path, "rb")
  return file and file:read("a") or ui.fail("cannot read %s", message or path)
end

---Fails now if profile.save() could not use `path` later.
---@param path string
---@param folder string  the box's project
function profile.check_destination(path, folder)
  local existing = read_file(path)
  local probe = ("%s.%08x.tmp"):format(sys.realpath(path) or path, math.random(0, 0xffffffff))
  local file <close>, message = io.open(probe, "wb")
  if not file then ui.fail("cannot write %s:%s", path, tostring(message):match("[^:]*$")) end
  os.remove(probe)
  if not existing or not existing:find("%S") then return end
  local ok, err = pcall(function() missing_from(folder, add(existing, "allow", { "" }), {}) end)
  if ok then return end
  if not errors.is(err) then error(err, 0) end
  ui.fail("cannot add to %s: %s", path, (tostring(err):gsub("^the profile:(%d)", "line %1")))
end

---@param path string  resolved
---@param folder string
---@return string
local function how_to_use(path, folder)
  if path == folder .. "/agentbox.lua" then return "run 'agentbox trust'" end
  local word, is_inside = text.quote(path), path:sub(1, #folder + 1) == folder .. "/"
  return (is_inside and "run: agentbox trust %s && " or "run: "):format(word)
    .. "agentbox run --policy " .. word
end

---@param lesson cli.Lesson
---@param path string
---@return string message
function profile.save(lesson, path)
  local existing = read_file(path)
  local lua = profile.write(lesson, existing)
  if lua == existing then return ("%s already allows all that was seen"):format(path) end
  replace_file(path, lua)
  return ("%s %s; read it, then %s"):format(existing and "added to" or "wrote", ui.path(path),
    how_to_use(sys.realpath(path) or path, lesson.folder))
end

---@param traffic cli.Seen
---@param folder string  the box's project
---@return cli.Lesson
function profile.lesson(traffic, folder)
  if traffic.incomplete then
    api.report("notice", { text = "warning: there was more traffic than can be learned from" })
  end
  local lesson, known = { folder = folder, uses = traffic.allowed, deny = {}, blocked = {} }, {}
  for _, use in ipairs(traffic.allowed) do known[use.place], known[use.host] = true, true end
  for _, use in ipairs(traffic.blocked) do
    if not known[use.place] then
      known[use.place], lesson.blocked[#lesson.blocked + 1] = true, use.place
    end
  end
  lesson.lookups = traffic.lookups
  return lesson
end

return profile
