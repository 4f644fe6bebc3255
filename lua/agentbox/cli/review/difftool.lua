-- Shows one file in the user's diff tool: the host's version beside the box's.
local errors = require "agentbox.errors"
local process = require "agentbox.cli.process"
local sys = require "agentbox.sys"

local difftool = {}

local NO_TOOL = 127
-- Outside the project, whose .git/config may be a stranger's and can name any command.
local WITH_GIT = [[
cd / || exit
"$0" config diff.tool >/dev/null || "$0" config merge.tool >/dev/null || exit 127
"$0" difftool --no-prompt --no-index -- "$@"]]

---@param box agentbox.Handle
---@param request table  for the call "content"
---@param path string
local function save(box, request, path)
  local file <close>, message = io.open(path, "wb")
  if not file then errors.raise("ESYS", "cannot write %s", message) end
  ---@cast file file*
  local function check(ok, why)
    if not ok then errors.raise("ESYS", "cannot write %s: %s", path, why) end
  end
  box:begin("content", request):wait { stdout = function(data) check(file:write(data)) end }
  check(file:flush())
end

---A shell script and its $0. The shell would follow a link on PATH into the project, so a program
---that goes by its name is looked up here.
---@param tool string
---@return string?, string?
local function command_of(tool)
  local name, rest = (tool .. " "):match("^%s*([%w._+-]*)(%s.*)")
  if not name or name == "" and tool:find("%S") then return tool .. ' "$@"', "difftool" end
  local program = sys.host_program(name == "" and "git" or name)
  if program then return name == "" and WITH_GIT or '"$0"' .. rest .. '"$@"', program.path end
end

---@param box agentbox.Handle
---@param set cli.Set
---@param file cli.File
---@return string? problem
local function show(box, set, file)
  local folder, message = sys.mkdtemp((os.getenv("TMPDIR") or "/tmp") .. "/agentbox-review-")
  if not folder then return "Cannot make a temporary folder: " .. message end
  folder = sys.realpath(folder) or folder
  -- The prefix keeps an editor from taking the guest's file for its own settings.
  local name = file.path:match("[^/]*$"):gsub("[^%w._-]", "_"):sub(-100)
  local host, guest = ("%s/host-%s"):format(folder, name), ("%s/box-%s"):format(folder, name)
  local _ <close> = process.defer(function()
    for _, path in ipairs { host, guest, folder } do os.remove(path) end
  end)
  save(box, { set = set.set, path = file.path, side = "host" }, host)
  save(box, { set = set.set, path = file.path, side = "new" }, guest)

  local tool = os.getenv("AGENTBOX_DIFFTOOL") or ""
  local script, word = command_of(tool)
  if script and process.run { "sh", "-c", script, word, host, guest } ~= NO_TOOL then return nil end
  return tool ~= "" and "Cannot run $AGENTBOX_DIFFTOOL: " .. tool
    or "No diff tool: set $AGENTBOX_DIFFTOOL, or git's diff.tool."
end

---@param box agentbox.Handle
---@param set cli.Set
---@param file cli.File
---@return string? problem
function difftool.open(box, set, file)
  local ok, outcome = pcall(show, box, set, file)
  if ok then return outcome end
  if not errors.is(outcome) or errors.is(outcome, "EINTERRUPTED") then error(outcome, 0) end
  return (outcome --[[@as agentbox.Error]]).message
end

return difftool
