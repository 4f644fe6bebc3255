-- Implements `agentbox --complete WORD...`, which completes the last word from the verbs'
-- declarations. Each line is a candidate, with a tab and a description. The line ":files" or
-- ":folders" leaves it to the shell.
local api = require "agentbox.api"
local options = require "agentbox.cli.options"
local ui = require "agentbox.cli.ui"

local complete = {}

---@alias cli.Offer fun(word: string, description?: string)

local PATHS = {
  FILE = ":files", PATH = ":files", HOST_PATH = ":files", PROGRAM = ":files",
  ["NAME:PATH"] = ":files", DIR = ":folders", ["HOST_DIR:GUEST_DIR"] = ":folders",
}

---@param kind string?  a word of a usage line, such as FILE or kvm|tcg; or "box" or "removed box"
---@param offer cli.Offer
---@return string? request  for the shell
local function offer_values(kind, offer)
  if kind == "box" or kind == "removed box" then
    for _, box in ipairs((api.call("list", { removed = kind ~= "box" }))) do
      offer(box.name, box.state)
    end
  elseif kind == "PROFILE" then
    for _, profile in ipairs((api.call("profiles"))) do offer(profile.name, profile.description) end
  elseif kind == "IMAGE" then
    offer("host")
    offer("busybox")
    for _, image in ipairs((api.call("images"))) do
      if image.name then offer(image.name) end
    end
  elseif kind and kind:find("^%l[%l|]*$") then
    for choice in kind:gmatch("%l+") do offer(choice) end
  end
  return PATHS[kind]
end

---What a verb takes at this position, by its usage line. A NAME that comes first is a box's.
---@param name string
---@param verb cli.Verb
---@param position integer
---@return string?
local function kind_at(name, verb, position)
  local usage = verb.usage:gsub("%b[]", function(group)
    return (group:find("^%[%-") or group == "[OPTIONS]") and "" or nil
  end)
  local kinds = {}
  for word in usage:gsub(" | .*", ""):gsub("[][]", ""):gmatch("%S+") do kinds[#kinds + 1] = word end
  if kinds[1] and kinds[1]:find("^NAME%.*$") then
    kinds[1] = kinds[1]:gsub("NAME", name == "recover" and "removed box" or "box")
  end
  local kind = kinds[position] or (kinds[#kinds] or ""):match("^.*%.%.%.$")
  return kind and (kind:gsub("%.%.%.$", ""))
end

---The option that takes the next word as its value, if `word` is one.
---@param verb cli.Verb
---@param word string
---@return cli.Option?
local function wants_value(verb, word)
  local short = word:match("^%-(%a+)$") or ""
  for _, option in ipairs(verb.options or {}) do
    local is_named = word == "--" .. option.name
      or option.short and short:find(option.short, 1, true) == #short
    if option.value and is_named then return option end
  end
  return nil
end

---@param name string
---@param verb cli.Verb
---@param words string[]  from the verb to the word that is being typed
---@param offer cli.Offer
---@return string? request
local function offer_for_verb(name, verb, words, offer)
  local position, pending, current = 1, nil, words[#words]
  for i = 2, #words - 1 do
    if words[i] == "--" then return ":files" end
    if not pending and not words[i]:find("^%-.") then position = position + 1 end
    pending = not pending and wants_value(verb, words[i]) or nil
  end
  local flag = not pending and current:match("^(%-%-[^=]+)=")
  if flag then
    pending = wants_value(verb, flag)
    local plain = offer
    offer = function(word, description) plain(flag .. "=" .. word, description) end
  end
  if pending then
    return offer_values(name == "run" and pending.name == "name" and "box" or pending.value, offer)
  elseif not current:find("^%-") then
    return offer_values(kind_at(name, verb, position), offer)
  end
  for _, option in ipairs(options.of(verb)) do offer("--" .. option.name, option.help) end
  return nil
end

---@param catalog cli.Catalog
---@param words string[]
---@param offer cli.Offer
---@return string? request
local function offer_all(catalog, words, offer)
  if #words > 1 and words[1]:lower():find("%.lua$") or words[1]:find("/") then return ":files" end
  if #words > 2 or (#words == 2 and words[1] ~= "help") then
    return offer_for_verb(words[1], catalog.load(words[1]), words, offer)
  elseif words[1]:find("^%-") then
    offer("--help", "list the verbs")
    offer("--version", "print the version")
    return nil
  end
  for _, group in ipairs(catalog.groups) do
    for _, name in ipairs(group) do offer(name, catalog.load(name).summary) end
  end
  return nil
end

---@param catalog cli.Catalog
---@param words string[]
function complete.run(catalog, words)
  words[1] = words[1] or ""
  local current, lines = words[#words], {}
  -- A failure, such as an unknown verb, must not write into the line that the user is typing.
  local ok, request = pcall(offer_all, catalog, words, function(word, description)
    if word:sub(1, #current) == current and word:find("^[%w-][%w._:/@=-]*$") then
      lines[#lines + 1] = word .. "\t" .. ui.escape(description or "") .. "\n"
    end
  end)
  ui.write(ok and request and request .. "\n" or table.concat(lines))
end

return complete
