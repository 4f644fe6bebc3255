-- Defines the MCP tools with which a model uses a box. No tool takes a path of the host, a user or
-- a rule, and none exports, or changes which set the user's `export` applies.
local api = require "agentbox.api"
local errors = require "agentbox.errors"
local excerpt = require "agentbox.cli.mcp.excerpt"
local loop = require "agentbox.loop"

local tools = {}

local MAX_TEXT = 48 * 1024
local DEFAULT_SECONDS, MAX_SECONDS = 120, 24 * 3600

---@class cli.mcp.Parameter
---@field name string
---@field type "string"|"integer"|"boolean"
---@field description string
---@field required? boolean
---@field minimum? integer
---@field maximum? integer

---@class cli.mcp.Tool
---@field name string
---@field description string
---@field parameters cli.mcp.Parameter[]
---@field read_only? boolean
---@field open_world? boolean
---@field run fun(box: agentbox.Handle, arguments: table): string

---@param operation agentbox.Operation
---@param input? string
---@return any result
---@return string stdout
---@return string stderr
local function feed_and_wait(operation, input)
  local stdout, stderr = excerpt.new(MAX_TEXT), excerpt.new(MAX_TEXT)
  local _ <close> = input and loop.spawn(function()
    operation:write(input)
    operation:control("end_input")
  end) or nil
  local result = operation:wait { stdout = stdout:sink(), stderr = stderr:sink() }
  return result, stdout:text(), stderr:text()
end

---@param box agentbox.Handle
---@param arguments table
---@return string
local function run_command(box, arguments)
  local seconds = arguments.timeout_seconds or DEFAULT_SECONDS
  local result, stdout, stderr = feed_and_wait(box:begin("exec", { "sh", "-c", arguments.command },
    { cwd = arguments.cwd, stdin = arguments.stdin ~= nil, timeout_ms = seconds * 1000 }),
    arguments.stdin)
  local why = result.ended == "deadline" and ("ended after %d s"):format(seconds) or result.error
  return ("exit status %d%s\n%s%s"):format(result.status, why and ": " .. why or "",
    stdout ~= "" and "stdout:\n" .. stdout:gsub("[^\n]$", "%0\n") or "",
    stderr ~= "" and "stderr:\n" .. stderr or "")
end

---@param box agentbox.Handle
---@param arguments table
---@return string
local function read_file(box, arguments)
  local reading <close> = box:begin("read", arguments.path)
  local offset, passed, text = arguments.offset or 0, 0, ""
  for _, data in reading.read, reading do
    text, passed = text .. data:sub(math.max(offset - passed, 0) + 1), passed + #data
    if #text > MAX_TEXT then break end
  end
  local note = ""
  if #text > MAX_TEXT then
    local size = MAX_TEXT
    while size > MAX_TEXT - 3 and text:byte(size + 1) & 0xc0 == 0x80 do size = size - 1 end
    text = text:sub(1, size)
    note = ("\n[more follows; read on with offset %d]"):format(offset + size)
  else
    reading:wait()
  end
  if text:find("\0", 1, true) then
    errors.raise("EINVAL", "%s is not text; try run_command with od or base64", arguments.path)
  end
  if not utf8.len(text) then note = note .. "\n[bytes that are not UTF-8 are shown as U+FFFD]" end
  return text .. note
end

---@param box agentbox.Handle
---@param arguments table
---@return string
local function write_file(box, arguments)
  feed_and_wait(box:begin("write", arguments.path), arguments.content)
  return ("wrote %d bytes to %s"):format(#arguments.content, arguments.path)
end

---@param box agentbox.Handle
---@param arguments table
---@return string
local function list_files(box, arguments)
  local result, stdout, stderr = feed_and_wait(box:begin("exec",
    { "ls", "-1Ap", "--", arguments.path or "." }, { timeout_ms = DEFAULT_SECONDS * 1000 }))
  if result.status ~= 0 then errors.raise("ENOENT", "%s", result.error or stderr) end
  return stdout ~= "" and stdout or "the folder is empty"
end

---@param box agentbox.Handle
---@param arguments table
---@return string
local function show_changes(box, arguments)
  local set = box:call("changes", { paths = arguments.path and { arguments.path } })
  if not set.files[1] then return "no changes" end
  local list = excerpt.new(MAX_TEXT)
  local add = list:sink()
  for _, file in ipairs(set.files) do
    add(("%s %s +%d -%d%s\n"):format(file.change, api.escape(file.path), file.added, file.removed,
      file.risks[1] and " (risky: " .. table.concat(file.risks, "; ") .. ")" or ""))
  end
  if arguments.summary then return list:text() end
  local _, patch = feed_and_wait(box:begin("patch", { set = set.set, brief = true }))
  return list:text() .. "\n" .. patch
end

local RELATIVE = " A relative path starts at the project."
local FILE = {
  name = "path", type = "string", required = true, description = "The file." .. RELATIVE,
}

---@type cli.mcp.Tool[]
local TOOLS = {
  {
    name = "run_command", run = run_command, open_world = true,
    description = "Runs a shell command in the machine, and gives its exit status and output. Files"
      .. " and background processes last between calls; the folder and variables do not.",
    parameters = {
      { name = "command", type = "string", required = true, description = "For sh -c." },
      { name = "cwd", type = "string", description = "Where to run. Default: the project." },
      { name = "stdin", type = "string", description = "The command's input." },
      { name = "timeout_seconds", type = "integer", minimum = 1, maximum = MAX_SECONDS,
        description = ("Ends it and its children. Default: %d."):format(DEFAULT_SECONDS) },
    },
  },
  {
    name = "read_file", run = read_file, read_only = true,
    description = ("Reads up to %d KiB of a text file in the machine."):format(MAX_TEXT >> 10),
    parameters = {
      FILE, { name = "offset", type = "integer", minimum = 0, description = "Bytes to skip." },
    },
  },
  {
    name = "write_file", run = write_file,
    description = "Creates or replaces a file in the machine, and the folders that lead to it.",
    parameters = {
      FILE, { name = "content", type = "string", required = true, description = "Its whole text." },
    },
  },
  {
    name = "list_files", run = list_files, read_only = true,
    description = "Lists a folder in the machine. The names of folders end with a slash.",
    parameters = { { name = "path", type = "string", description = "The folder." .. RELATIVE } },
  },
  {
    name = "show_changes", run = show_changes, read_only = true,
    description = "Shows how the machine's copy of the project differs from what the user sent in."
      .. " Only the user can export these changes.",
    parameters = {
      { name = "path", type = "string", description = "Only this file or folder of the project." },
      { name = "summary", type = "boolean", description = "List the files, without the patch." },
    },
  },
}

---@return table[]  for tools/list
function tools.describe()
  local list = {}
  for i, tool in ipairs(TOOLS) do
    local schema = { type = "object", properties = {}, required = {}, additionalProperties = false }
    for _, each in ipairs(tool.parameters) do
      schema.properties[each.name] = {
        type = each.type, description = each.description, minimum = each.minimum,
        maximum = each.maximum,
      }
      if each.required then table.insert(schema.required, each.name) end
    end
    list[i] = {
      name = tool.name, description = tool.description, inputSchema = schema,
      annotations = {
        readOnlyHint = tool.read_only == true, openWorldHint = tool.open_world == true,
      },
    }
  end
  return list
end

---@param name any
---@return cli.mcp.Tool?
function tools.find(name)
  for _, tool in ipairs(TOOLS) do
    if tool.name == name then return tool end
  end
  return nil
end

---@param parameter cli.mcp.Parameter
---@param value any
---@return any
local function check_argument(parameter, value)
  local name, is_data = parameter.name, parameter.name == "content" or parameter.name == "stdin"
  if value == nil then
    if parameter.required then errors.raise("EINVAL", "'%s' is required", name) end
  elseif parameter.type == "integer" then
    value = type(value) == "number" and math.tointeger(value)
    if not value or value < parameter.minimum or value > (parameter.maximum or value) then
      errors.raise("EINVAL", "'%s' must be a whole number from %d%s", name, parameter.minimum,
        parameter.maximum and " to " .. parameter.maximum or "")
    end
  elseif type(value) ~= parameter.type then
    errors.raise("EINVAL", "'%s' must be a %s", name, parameter.type)
  elseif type(value) == "string" and not is_data and value:find("\0", 1, true) then
    errors.raise("EINVAL", "'%s' must not hold a NUL", name)
  end
  return value
end

---@param tool cli.mcp.Tool
---@param given table
---@return table
local function check_arguments(tool, given)
  local arguments, names = {}, {}
  for i, parameter in ipairs(tool.parameters) do
    names[i] = parameter.name
    arguments[parameter.name] = check_argument(parameter, given[parameter.name])
  end
  for name in pairs(given) do
    if arguments[name] == nil then
      errors.raise("EINVAL", "%s has no argument '%s', only %s", tool.name, name,
        table.concat(names, ", "))
    end
  end
  return arguments
end

---A failure is a result, which the model can read and mend.
---@param tool cli.mcp.Tool
---@param given table
---@param box fun(): agentbox.Handle
---@return table  for tools/call
function tools.call(tool, given, box)
  local ok, text = xpcall(function()
    local arguments = check_arguments(tool, given)
    return tool.run(box(), arguments)
  end, errors.trace)
  if not ok and not errors.is(text) then error(text, 0) end
  return { content = { { type = "text", text = tostring(text) } }, isError = not ok }
end

return tools
