-- What an agent is told of its box, and what the settled policy lets it reach.
-- luacheck: read globals match
---@diagnostic disable: undefined-global
local briefing = {}

local MAX_HOSTS = 60

local PLACE = [[
# Where you are running

You are in a box of agentbox: a virtual machine, not the user's own computer. You cannot run
`agentbox` here. The keys in your environment are placeholders that work only for their own hosts.
]]

local HOSTS = [[
These hosts were allowed when the box started, some only for certain methods and paths:
%s.
]]

local REFUSALS = [[
A failed lookup, a refused connection or a 403 from agentbox is the user's policy, not an outage.
Do not retry it or look for a way around it. Tell the user which host you need, and why.
]]

local ALLOWING = [[
They can run `agentbox allow HOST` in the project's folder on their computer, which applies at once.
For a package registry they can start the box again with `--use npm`, `--use pip` or the like.
]]

local WORK = [[
%s is a copy of the user's project. They review your changes with `agentbox diff`, and take them
with `agentbox export`, or as you go if they started with `--sync`. Commit as usual; you need not
push. Files that git ignores, files outside the project and changes to your own settings and skills
do not reach them. Credential files, such as `.env`, were left out on purpose.
]]

---The rules that may allow something, without their addresses to dial.
---@param settings table
---@return string[]
local function targets(settings)
  local list = {}
  if settings.offline then return list end
  for i, rule in ipairs(settings.allow) do list[i] = rule:match("^[^=]*") end
  for _, secret in pairs(settings.secrets) do
    table.move(secret.hosts, 1, #secret.hosts, #list + 1, list)
  end
  return list
end

---Whether a rule names the host. Its methods and paths are not considered.
---@param settings table
---@param name string
---@return boolean
function briefing.allows(settings, name)
  for _, rule in ipairs(targets(settings)) do
    local pattern = rule:match("^([%w*._-]+):?[%d*-]*$")
    if pattern and match.host(pattern, name) then return true end
  end
  return false
end

---@param settings table
---@return string
local function ssh_remotes(settings)
  local lines = {}
  for i, remote in ipairs(not settings.no_secrets and settings.ssh_remotes or {}) do
    local refs = remote.push and ", and push to " .. table.concat(remote.push.refs, ", ") or ""
    lines[i] = ("Git needs no key to fetch from %s%s.\n"):format(remote.url, refs)
  end
  return table.concat(lines)
end

---@param settings table
---@return string
local function network(settings)
  if settings.offline then return "This box is offline, and no rule can change that.\n" end
  local hosts, seen = {}, {}
  for _, rule in ipairs(targets(settings)) do
    local name = rule:gsub(":443$", "")
    if not seen[name] then hosts[#hosts + 1] = name end
    seen[name] = true
  end
  table.sort(hosts)
  if #hosts > MAX_HOSTS then hosts[MAX_HOSTS] = "and more" end
  local named = hosts[1] and table.concat(hosts, ", ", 1, math.min(#hosts, MAX_HOSTS)) or "none"
  return HOSTS:format(named) .. ssh_remotes(settings)
    .. (settings.deny[1] and "Deny rules take some of that back. " or "")
    .. (settings.default == "ask" and "For any other host, the user is asked.\n"
      or "Any other host is refused.\n")
end

---@param settings table
---@return string
local function work(settings)
  local workspace = settings.workspace
  if not workspace then return "There is no project. The user takes files with `agentbox cp`.\n" end
  if workspace.read_only or settings.untrusted then
    return ("%s is a %s copy of the project, so no change that you make reaches the user.\n")
      :format(workspace.at, workspace.read_only and "read-only" or "disposable")
  end
  return WORK:format(workspace.at)
end

---@param settings table  of the whole policy
---@return string markdown
function briefing.text(settings)
  return table.concat {
    PLACE, "\n## Network\n\n", network(settings), "\n", REFUSALS,
    settings.offline and "" or ALLOWING, "\n## How your work returns\n\n", work(settings),
  }
end

return briefing
