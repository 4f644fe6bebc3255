-- Implements `agentbox --man`, which writes the manual page in roff from the verbs' declarations.
local core = require "agentbox.core"
local options = require "agentbox.cli.options"

local manual = {}

local INTRODUCTION = [[
Runs a program in a microVM, on a copy of the current folder, with only the network that you allow.
Its changes come back when you export them. The NAME of a box may be left out where the current
folder has one box.]]

local APPENDICES = {
  { title = "EXIT STATUS",
    { "1", "The answer is no, as when check denies." },
    { "124", "The deadline passed." },
    { "125", "agentbox failed or refused." },
    { "126, 127", "The command cannot be run, or was not found." },
    { "Any other", "That of the command in the box; 128 + N for signal N." } },
  { title = "ENVIRONMENT",
    { "AGENTBOX_HOME", "One folder for configuration, data and cache, in place of the XDG ones." },
    { "AGENTBOX_CACHE", "The folder for kernels and templates." },
    { "AGENTBOX_KERNEL", "The kernel to boot." },
    { "NO_COLOR", "Unless it is empty, nothing is coloured." } },
  { title = "FILES",
    { "./agentbox.lua", "The project's policy. It is used once you trust it." },
    { "~/.config/agentbox", "Your profiles, trust records and saved rules." },
    { "~/.local/share/agentbox", "Boxes, images, volumes, logins and audit logs." },
    { "~/.cache/agentbox", "Kernels and templates." } },
}

local ESCAPES = {
  ["\\"] = "\\e", ["-"] = "\\-", ["'"] = "\\(aq", ['"'] = "\\(dq", ["`"] = "\\(ga", ["~"] = "\\(ti",
  ["^"] = "\\(ha",
}

---One line of text, which roff takes as nothing else.
---@param words string
---@return string
local function roff(words)
  return (words:gsub(".", ESCAPES):gsub("%s*\n%s*", " "):gsub("^%.", "\\&."))
end

---@param term string
---@param meaning string
---@return string
local function entry(term, meaning)
  return (".TP\n\\fB%s\\fR\n%s"):format(roff(term), roff(meaning))
end

---@param name string
---@param verb cli.Verb
---@param add fun(line: string)
local function describe(name, verb, add)
  add(('.SS "agentbox %s"'):format(roff(name .. " " .. verb.usage)))
  add(roff(verb.summary:gsub("^%l", string.upper) .. "."))
  for paragraph in ((verb.description or "") .. "\n\n"):gmatch("(%S.-)\n\n") do
    add(".PP\n" .. roff(paragraph))
  end
  for _, option in ipairs(verb.options or {}) do
    add(entry(options.label(option):match("%S.*"), option.help))
  end
  if not verb.examples then return end
  add(".PP\nExamples:\n.RS\n.nf")
  for _, example in ipairs(verb.examples) do add(roff(example)) end
  add(".fi\n.RE")
end

---@param catalog cli.Catalog
---@return string
function manual.page(catalog)
  local lines = {
    ('.TH AGENTBOX 1 "" "agentbox %s"'):format(core.version), ".nh\n.ad l",
    ".SH NAME\nagentbox \\- run coding agents in microVMs",
    ".SH SYNOPSIS\n.B agentbox\nVERB [OPTIONS] [ARGUMENTS]\n.br",
    ".B agentbox\nSCRIPT.lua [ARGUMENTS]",
    ".SH DESCRIPTION", roff(INTRODUCTION),
  }
  local function add(line) lines[#lines + 1] = line end
  for _, group in ipairs(catalog.groups) do
    add(".SH " .. roff(group.title:upper()))
    for _, name in ipairs(group) do describe(name, catalog.load(name), add) end
  end
  for _, appendix in ipairs(APPENDICES) do
    add(".SH " .. appendix.title)
    for _, item in ipairs(appendix) do add(entry(item[1], item[2])) end
  end
  return table.concat(lines, "\n") .. "\n"
end

return manual
