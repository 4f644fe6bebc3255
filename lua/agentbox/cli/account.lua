-- Sorts what a policy grants under three headings. An agent can be turned against its user when it
-- has all three: private data, untrusted content to take orders from, and a way to send the data
-- out.
local sys = require "agentbox.sys"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

local account = {}

local HEADS = {
  { key = "private", title = "Private data the box can read" },
  { key = "content", title = "Untrusted content it can fetch" },
  { key = "exits", title = "Ways data can leave" },
  { key = "other", title = "Everything else" },
}
local READING = { GET = true, HEAD = true, OPTIONS = true }
-- A hook of these may allow what no rule does.
local OPENING_HOOKS = { on_connect = true, on_request = true, on_dns = true }
local DEFAULT_PORTS = { "", ":80", ":443" }
local FEWER_REFS = "name its branches, or drop write = true"
local NEEDED = "its profile needs it, so give the box no more data or other hosts than you must"

---@class cli.Entry
---@field text string  escaped
---@field origin string
---@field width? integer  of an exit: 0 if its user would have to cooperate, up to 5
---@field advice? string

---@alias cli.Put fun(head: string, words: string, width: integer?, advice: string?)

---@param grant table
---@return boolean
local function is_built_in(grant) return grant.origin:find("^built%-in") ~= nil end

---What a built-in profile writes into its files is long, and is left to --json.
---@param grant table
---@return string
local function in_words(grant)
  local is_brief = grant.kind == "files" and is_built_in(grant)
  if grant.kind == "files" and grant.value.from then is_brief = false end
  local words = is_brief and ui.escape(grant.name) or grant.text
  if grant.kind == "git_config" then words = ui.escape(grant.value[1]) end
  return grant.kind .. " " .. (words == "" and "none" or words)
end

---@param push table|true  a rule's limits
---@return string
local function refs_of(push)
  if type(push) ~= "table" then return "any ref" end
  local words = { push.refs and push.refs[1] and table.concat(push.refs, ", ") or "no ref" }
  if push.delete then words[#words + 1] = "deleting " .. table.concat(push.delete, ", ") end
  if push.options then words[#words + 1] = "options " .. table.concat(push.options, ", ") end
  return ui.escape(table.concat(words, "; "))
end

---@param rule table  one with `body`
---@return string what
---@return integer width
---@return string? advice
local function exit_of_body(rule)
  local body, path = rule.body, ui.escape(rule.paths[1])
  local mutations = body.graphql and body.graphql.mutations or {}
  if body.push then
    return ("pushes to %s: %s"):format(path:gsub("/git%-receive%-pack$", ""), refs_of(body.push)),
      1, FEWER_REFS
  elseif body.lfs then
    return ("Git LFS batches at %s: %s"):format(path, table.concat(body.lfs, ", ")), 0
  elseif mutations[1] then
    return ("GraphQL queries, and wherever its token may write: %s")
      :format(ui.escape(table.concat(mutations, ", "))), 2, "give it a token with few rights"
  end
  return "GraphQL queries, but no mutation", 0
end

---How freely data can leave by an allow rule, in words and as a rank, and how to tighten it.
---@param rule table
---@return string what
---@return integer width
---@return string? advice
local function exit_of(rule)
  local target, writes = rule.rule:gsub("^%a+://", ""), not rule.methods
  for _, method in ipairs(rule.methods or {}) do writes = writes or not READING[method:upper()] end
  if target:find("^%*$") or target:find("^%*:") or target:find("/%d%d?%f[%D]") then
    return "to any of these hosts", 5, "name the hosts that are needed"
  elseif target:find("^%*") then
    return "to any subdomain, and in lookups", writes and 4 or 2, "name the hosts that are needed"
  elseif rule.rule:find("://") or rule.inspect == false then
    return "anything, unseen", 3, "remove it, or let it be inspected and give it methods"
  elseif rule.body then
    return exit_of_body(rule)
  elseif not writes then
    return rule.max_upload == 0 and "only in URLs and headers"
      or "in URLs, headers, bodies and WebSockets; max_upload = 0 stops the last two", 0
  elseif rule.paths then
    return "uploads to " .. ui.escape(table.concat(rule.paths, ", ")), 1,
      "drop the methods that write, or set max_upload"
  end
  return "uploads", 3, 'give it methods = { "GET", "HEAD" }, or paths'
end

---@param rule table
---@param denied table<string, true>
---@return boolean
local function is_denied(rule, denied)
  for _, port in ipairs(DEFAULT_PORTS) do
    if denied[rule.rule:gsub(port .. "$", "")] then return true end
  end
  return false
end

---@param grant table
---@param settings table
---@param denied table<string, true>
---@param put cli.Put
local function sort_network(grant, settings, denied, put)
  local kind, value = grant.kind, grant.value
  local is_open_hook = kind == "hook" and OPENING_HOOKS[value] and not is_built_in(grant)
  if kind == "allow" and (settings.offline or is_denied(value, denied)) then
    put("other", ("allow %s (no effect: %s)"):format(grant.text,
      settings.offline and "offline" or "denied"))
  elseif kind == "allow" then
    local what, width, advice = exit_of(value)
    if value.to or value.private then put("private", "the service behind " .. grant.text) end
    if value.body and value.body.graphql then
      put("private", ("by GraphQL queries to %s, all that its token can read, in any repository")
        :format(ui.escape(value.rule)))
    end
    put("content", grant.text)
    put("exits", ("%s: %s"):format(ui.escape(value.rule), what), width,
      advice and is_built_in(grant) and NEEDED or advice)
  elseif is_open_hook and not settings.offline then
    put("content", ("whatever the hook %s allows"):format(value))
    put("exits", ("whatever the hook %s allows"):format(value), 1, "check what it allows")
  elseif kind == "default" and value == "ask" and settings.default == "ask" and not settings.offline
  then
    put("content", "the hosts that you allow when asked")
    put("exits", "the hosts that you allow when asked, and lookups of any name", 0)
  elseif kind == "ports" and value.auto then
    put("exits", "each port that the box listens on, to programs of this host", 1,
      "name the ports that are needed")
  elseif kind == "ports" then
    put("exits", ("port %d, to programs of this host"):format(value.port), 0)
  elseif kind ~= "devcontainer" and kind ~= "image" or not grant.text:find("^%a+: $") then
    put("other", in_words(grant))
  end
end

---@param remote table  an entry of `ssh_remotes`
---@param settings table
---@param put cli.Put
local function sort_ssh_remote(remote, settings, put)
  local url = ui.escape(remote.url)
  if settings.offline or settings.no_secrets then
    return put("other", ("the repository %s (no effect: %s)"):format(url,
      settings.offline and "offline" or "no secrets"))
  end
  put("private", ("the repository %s, through your %s, but not your keys"):format(url,
    ui.escape(remote.ssh_command or "ssh")))
  put("content", "fetches from " .. url)
  put("exits", "to the server of " .. url .. ", in what a fetch asks for", 0)
  if remote.push then
    put("exits", ("pushes to %s: %s"):format(url, refs_of(remote.push)), 1, FEWER_REFS)
  end
end

---@param grant table  an entry of `mcp`
---@param settings table
---@param put cli.Put
local function sort_mcp_server(grant, settings, put)
  if settings.offline or not settings.mcp[grant.name] then
    return put("other", ("the MCP server %s (no effect: %s)"):format(grant.text,
      settings.offline and "offline" or "no secrets"))
  end
  local name = ui.escape(grant.name)
  put("private", ("what the MCP server's tools read%s: %s")
    :format(grant.value.command and ", running on this host as you" or "", grant.text))
  put("content", "the results of the MCP server " .. name)
  put("exits", "calls to the MCP server " .. name, 1, "name fewer tools, or move them to `ask`")
end

---@param grant table  of a secret or a login
---@param settings table
---@param put cli.Put
local function sort_credential(grant, settings, put)
  local name = ui.escape(grant.name)
  local login = grant.kind == "logins" and settings.logins[grant.name]
  if login and not is_built_in(grant) then put("other", "logins " .. grant.text) end
  if login and login.secret then
    put("private", ("what your login %s opens, but not its tokens: hosts=%s"):format(name,
      ui.escape(table.concat(login.hosts, ","))))
  elseif login then
    put("other", ("login %s (no effect until 'agentbox login %s')"):format(name, name))
  elseif settings.secrets[grant.name] then
    put("private", "what this secret opens, but not its value: " .. grant.text)
  else
    put("other", ("secret %s (no effect: a login replaces it)"):format(name))
  end
end

---Whether `entry` is the better one to tighten. Of two as wide, that is one that the user can edit.
---@param entry cli.Entry
---@param widest cli.Entry?
---@return boolean
local function is_wider(entry, widest)
  if not widest then return (entry.width or 0) > 0 end
  return (entry.width or 0) > widest.width
    or entry.width == widest.width and widest.advice == NEEDED and entry.advice ~= NEEDED
end

local NAME_PATHS = { mounts = true, tools = true, image = true, workspace = true }

---A project can make a harmless name a link to any of the user's files.
---@param grant table
---@return string?
local function detour_of(grant)
  local path = NAME_PATHS[grant.kind] and grant.name ~= "at" and grant.value
    or grant.kind == "files" and grant.value.from
    or grant.kind == "secrets" and grant.value.from and grant.value.from.file
  if type(path) ~= "string" or not path:find("^/") then return nil end
  local real = sys.realpath(path)
  if not real or real == path then return nil end
  return ("%s leads to %s"):format(ui.path(path), ui.path(real))
end

---@param path string
---@return boolean
local function is_folder(path)
  return (sys.stat(sys.realpath(path) or path) or {}).type == "folder"
end

---@param grant table  an entry of `files` that comes from the host
---@param workspace table?
---@param put cli.Put
local function sort_copy(grant, workspace, put)
  local from = grant.value.from
  if grant.value.optional and not sys.realpath(from) then return end
  local name = workspace and from:sub(#workspace.path + 1)
  local is_own = workspace and from == workspace.path .. name and grant.name == workspace.at .. name
  local more = is_own and " if git ignores it" or is_folder(from) and " and what it links to" or ""
  put("private", ("%s of %s%s, at %s"):format(grant.value.text and "the known keys" or "a copy",
    ui.path(from), more, ui.escape(grant.name)))
end

---@param result table  of abx_explain()
---@return table<string, cli.Entry[]> heads
---@return cli.Entry? widest  the exit to tighten, if all three are open
function account.sort(result)
  local settings, heads, denied, listed, widest = result.settings, {}, {}, {}, nil
  for _, head in ipairs(HEADS) do heads[head.key] = {} end
  for _, grant in ipairs(result.grants) do
    local rule = grant.kind == "deny" and grant.value
    if rule and not rule.methods and not rule.paths then denied[rule.rule] = true end
  end
  for _, grant in ipairs(result.grants) do
    local kind = grant.kind
    local function put(head, words, width, advice)
      local entry = { text = words, origin = grant.origin, width = width, advice = advice }
      local key = table.concat({ head, words, grant.origin }, "\n")
      if not listed[key] then table.insert(heads[head], entry) end
      listed[key] = true
      if is_wider(entry, widest) then widest = entry end
    end
    local detour = detour_of(grant)
    if detour then put("private", detour) end
    if kind == "workspace" and grant.name == "path" then
      if settings.workspace and settings.workspace.path == grant.value then
        put("private", "a copy of " .. ui.path(grant.value))
      end
    elseif kind == "mounts" or kind == "tools" then
      local is_file = sys.realpath(grant.value) and not is_folder(grant.value)
      put("private", ("the %s %s, at %s"):format(is_file and "file" or "folder",
        ui.path(grant.value), ui.escape(grant.name or grant.value)))
    elseif kind == "files" and grant.value.from then
      sort_copy(grant, settings.workspace, put)
    elseif kind == "carried" then
      put("private", grant.text)
    elseif kind == "notices" then
      put("other", grant.text)
    elseif kind == "volumes" then
      put("private", "the volume at " .. grant.text)
    elseif kind == "docker" and grant.value and not settings.untrusted then
      put("private", "Docker's volume, with what earlier boxes of the project left there")
    elseif kind == "mcp" then
      sort_mcp_server(grant, settings, put)
    elseif kind == "ssh_remotes" then
      sort_ssh_remote(grant.value, settings, put)
    elseif kind == "secrets" or kind == "logins" then
      sort_credential(grant, settings, put)
    elseif kind ~= "setup" or grant.name == "run" then
      sort_network(grant, settings, denied, put)
    end
  end
  for _, path in ipairs(result.dependencies or {}) do
    table.insert(heads.private,
      { text = "the dependencies in " .. ui.path(path), origin = "workspace.dependencies" })
  end
  return heads, heads.private[1] and heads.content[1] and widest or nil
end

---@param entry cli.Entry
---@return string
local function describe(entry)
  local saved = entry.origin:find("/rules/%x+%.json$") and "saved for this project, in " or ""
  return ("  %s  %s"):format(entry.text,
    ui.paint("dim", "(" .. saved .. ui.path(entry.origin) .. ")"))
end

---@param settings table
---@return string
local function machine(settings)
  local image = type(settings.image) == "string" and settings.image or "the project's"
  return ("%s image, %s, %s of memory, %s of disk"):format(ui.escape(image),
    text.count(settings.cpus, "processor"), text.size(settings.memory), text.size(settings.disk))
end

---@param result table  of abx_explain()
function account.print(result)
  local heads, widest = account.sort(result)
  for _, head in ipairs(HEADS) do
    ui.print(ui.paint("bold", head.title))
    for _, entry in ipairs(heads[head.key]) do ui.print(describe(entry)) end
    if head.key == "exits" and result.settings.workspace then
      ui.print("  the changes that you export")
    elseif head.key == "other" then
      ui.print("  the machine: %s", machine(result.settings))
    elseif not heads[head.key][1] then
      ui.print("  none")
    end
    ui.print()
  end
  if result.setup then
    ui.print(ui.paint("bold", "During setup only, in place of the network and secrets above"))
    for _, grant in ipairs(result.setup.grants) do
      ui.print(describe { text = in_words(grant), origin = grant.origin })
      local detour = detour_of(grant)
      if detour then ui.print(describe { text = detour, origin = grant.origin }) end
    end
    ui.print(result.setup.grants[1] and "" or "  none\n")
  end
  if not widest then return end
  ui.print("%s all three are open, so what the box fetches could make it send out your data.",
    ui.paint("yellow", "Warning:"))
  ui.print("%s; %s:\n%s", widest.advice == NEEDED and "This is the widest way out"
    or "Tighten this first", widest.advice, describe(widest))
end

return account
