-- Reads a verb's arguments by its declaration, and writes its help.
local errors = require "agentbox.errors"
local text = require "agentbox.cli.text"

local options = {}

---@class cli.Option
---@field name string  the long name; with "_" for "-" it is the key in cli.Arguments
---@field short? string
---@field value? string  what it takes, such as "FILE"; without it the option is a switch
---@field many? boolean  may be repeated, and gives a list
---@field may_be_empty? boolean
---@field help string

---@class cli.Verb
---@field summary string
---@field usage string  what follows the verb's name
---@field description? string  paragraphs, parted by empty lines
---@field options? cli.Option[]
---@field examples? string[]
---@field max_arguments? number  default: 0
---@field takes_command? boolean  the words after "--" are a command, not more arguments
---@field unavailable? table<string, string>  options that are refused, with what to do instead
---@field run fun(args: cli.Arguments): integer?  returns the exit status (default: 0)

---Positional arguments by number, options by name, and `command` when there is a "--".
---@class cli.Arguments
---@field [integer] string
---@field [string] any

---@type cli.Option
options.JSON = { name = "json", help = "print JSON" }
---@type cli.Option
local HELP = { name = "help", short = "h", help = "show this help" }

local COMMAND_HINT = "a command goes after --"

---Joins lists of options.
---@param ... cli.Option[]
---@return cli.Option[]
function options.join(...)
  local all = {}
  for _, list in ipairs { ... } do table.move(list, 1, #list, #all + 1, all) end
  return all
end

---A verb's options, with --help.
---@param verb cli.Verb
---@return cli.Option[]
function options.of(verb)
  return options.join(verb.options or {}, { HELP })
end

---@param verb cli.Verb
---@param name string  a long name
---@return boolean
function options.has(verb, name)
  for _, option in ipairs(options.of(verb)) do
    if option.name == name then return true end
  end
  return false
end

---@class cli.Parser
---@field name string
---@field verb cli.Verb
---@field words string[]
---@field at integer
---@field args cli.Arguments
local Parser = {}
Parser.__index = Parser

---@param format string
---@param ... any
function Parser:fail(format, ...)
  errors.raise("EINVAL", "%s (see 'agentbox %s --help')", format:format(...), self.name)
end

---@param flag string  with its dashes
---@return cli.Option
function Parser:find(flag)
  local names = {}
  for i, option in ipairs(options.of(self.verb)) do
    if flag == "--" .. option.name or flag == "-" .. (option.short or "") then return option end
    names[i] = option.name
  end
  local advice = (self.verb.unavailable or {})[flag:sub(3)]
  if advice then errors.raise("ENOTSUP", "this version has no %s; %s", flag, advice) end
  local nearest = #flag > 2 and text.nearest(flag:sub(3), names)
  local hint = nearest and ("; did you mean --%s?"):format(nearest)
    or self.verb.takes_command and self.args[1] and "; " .. COMMAND_HINT
  return self:fail("unknown option %s%s", flag, hint or "") --[[@as cli.Option]]
end

---@param option cli.Option
---@param flag string
---@param value string?  what was attached to the flag
function Parser:store(option, flag, value)
  local key = option.name:gsub("-", "_")
  if not option.value then
    if value then self:fail("%s takes no value", flag) end
    self.args[key] = true
    return
  end
  if not value then
    self.at = self.at + 1
    value = self.words[self.at]
    if value and value:find("^%-%-") then value = nil end
  end
  if not value or value == "" and not option.may_be_empty then
    self:fail("%s needs a value: %s", flag, option.value)
  end
  if option.many then
    table.insert(self.args[key], value)
  else
    self.args[key] = value
  end
end

---@param word string  such as "-it" or "-p3000"
function Parser:read_short(word)
  for i = 2, #word do
    local flag = "-" .. word:sub(i, i)
    local option = self:find(flag)
    if option.value then
      return self:store(option, flag, i < #word and word:match("^=?(.*)", i + 1) or nil)
    end
    self:store(option, flag, nil)
  end
end

function Parser:read_rest()
  local rest = table.move(self.words, self.at + 1, #self.words, 1, {})
  if self.verb.takes_command then
    self.args.command = rest
  else
    table.move(rest, 1, #rest, #self.args + 1, self.args)
  end
  self.at = #self.words
end

---@param name string
---@param verb cli.Verb
---@param words string[]
---@return cli.Arguments
function options.parse(name, verb, words)
  local args = {}
  local parser = { name = name, verb = verb, words = words, at = 1, args = args }
  setmetatable(parser, Parser)
  for _, option in ipairs(verb.options or {}) do
    if option.many then args[option.name:gsub("-", "_")] = {} end
  end
  while words[parser.at] and not args.help do
    local word = words[parser.at]
    if word == "--" then
      parser:read_rest()
    elseif word:find("^%-%-") then
      local flag = word:match("^[^=]*")
      parser:store(parser:find(flag), flag, word:match("=(.*)"))
    elseif word:find("^%-.") then
      parser:read_short(word)
    else
      args[#args + 1] = word
    end
    parser.at = parser.at + 1
  end
  local extra = args[(verb.max_arguments or 0) + 1]
  if extra and not args.help then
    local hint = verb.takes_command and "; " .. COMMAND_HINT or ""
    parser:fail("unexpected argument '%s'%s", extra, hint)
  end
  return args
end

local HELP_WIDTH, OPTION_COLUMN = 80, 30

---@param option cli.Option
---@return string
function options.label(option)
  return ("  %s--%s%s"):format(option.short and "-" .. option.short .. ", " or "    ",
    option.name, option.value and " " .. option.value or "")
end

---@param option cli.Option
---@param lines string[]
local function describe_option(option, lines)
  local label = options.label(option)
  if #label + 2 > OPTION_COLUMN then
    lines[#lines + 1], label = label, ""
  end
  for _, line in ipairs(text.wrap(option.help, HELP_WIDTH - OPTION_COLUMN)) do
    lines[#lines + 1], label = text.pad(label, OPTION_COLUMN) .. line, ""
  end
end

---@param name string
---@param verb cli.Verb
---@return string
function options.help(name, verb)
  local lines = { (("Usage: agentbox %s %s"):format(name, verb.usage):gsub(" $", "")) }
  local about = verb.summary:gsub("^%l", string.upper) .. ".\n\n" .. (verb.description or "")
  for paragraph in (about .. "\n\n"):gmatch("(%S.-)\n\n") do
    lines[#lines + 1] = "\n" .. table.concat(text.wrap(paragraph, HELP_WIDTH), "\n")
  end
  lines[#lines + 1] = "\nOptions:"
  for _, option in ipairs(options.of(verb)) do
    describe_option(option, lines)
  end
  if verb.examples then
    lines[#lines + 1] = "\nExamples:\n  " .. table.concat(verb.examples, "\n  ")
  end
  return table.concat(lines, "\n")
end

return options
