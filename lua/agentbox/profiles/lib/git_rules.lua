-- Builds the rules that the `git` and `github` profiles share.
local rules = {}

rules.EVERY_BRANCH = { refs = { "refs/heads/**" } }

---@param parameters table
---@param key string
---@param prefix? string  for a name that does not start with refs/
---@param list? string[]  to add to
---@return string[]
local function globs(parameters, key, prefix, list)
  list = list or {}
  for _, name in ipairs(parameters[key] or {}) do
    if type(name) ~= "string" or name == "" or prefix and name:find("[%s%c:^~%[{\\]") then
      error(key .. ' must list names, in which only *, ** and ? are special, like { "agent/*" }', 0)
    end
    list[#list + 1] = (prefix and not name:find("^refs/") and prefix or "") .. name
  end
  return list
end

---The `push` of a rule, or nil if the parameters name no limit.
---@param parameters table  of a profile
---@return table?
function rules.limits(parameters)
  local named
  for _, key in ipairs { "branches", "tags", "delete", "push_options" } do
    named = parameters[key] and key or named
  end
  if not named then return nil end
  if not parameters.write then error(named .. " needs write = true", 0) end
  local refs = parameters.branches and globs(parameters, "branches", "refs/heads/")
    or { table.unpack(rules.EVERY_BRANCH.refs) }
  return {
    refs = globs(parameters, "tags", "refs/tags/", refs),
    delete = parameters.delete and globs(parameters, "delete", "refs/heads/"),
    options = parameters.push_options and globs(parameters, "push_options"),
  }
end

---Each of the paths beneath a repository, with and without ".git".
---@param root string
---@param ... string
---@return string[]
function rules.paths(root, ...)
  local paths = {}
  for _, path in ipairs { ... } do
    table.insert(paths, root .. path)
    if root ~= "" then table.insert(paths, root .. ".git" .. path) end
  end
  return paths
end

---The rules for what git and Git LFS post to a repository.
---@param target string  "HOST:PORT"
---@param root string  its path, without ".git"
---@param push? table|true  the limits, if it may be pushed to
---@return table[]
function rules.transport(target, root, push)
  local function post(path, body)
    return { target, methods = { "POST" }, paths = rules.paths(root, path), body = body }
  end
  return {
    post("/git-upload-pack"),
    post("/info/lfs/objects/batch", { lfs = { "download", push and "upload" or nil } }),
    push and post("/git-receive-pack", { push = push }) or nil,
    push and post("/info/lfs/locks/verify") or nil,
  }
end

return rules
