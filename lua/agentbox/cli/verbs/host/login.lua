-- Implements `agentbox login`, the verb to sign in to an agent's subscription, keeping its tokens
-- on the host.
local api = require "agentbox.api"
local boxes = require "agentbox.cli.boxes"
local flags = require "agentbox.cli.flags"
local launch = require "agentbox.cli.launch"
local options = require "agentbox.cli.options"
local session = require "agentbox.cli.session"
local ui = require "agentbox.cli.ui"

---@param name string
---@return integer?
local function time_of_sign_in(name)
  for _, login in ipairs((api.call("logins"))) do
    if login.name == name then return login.created_ms end
  end
  return nil
end

---@param args cli.Arguments
local function list(args)
  local logins, rows = api.call("logins"), {}
  if args.json then return ui.json(logins) end
  if not logins[1] then return ui.say("no logins; 'agentbox login PROFILE' signs in") end
  for i, login in ipairs(logins) do
    rows[i] = {
      login.name, login.created_ms and os.date("%Y-%m-%d", login.created_ms // 1000) or "",
      ui.escape(table.concat(login.hosts or {}, ",")), login.problem or "",
    }
  end
  ui.table({ "NAME", "SINCE", "HOSTS", "PROBLEM" }, rows)
end

---The login of the profile's own name, or else its only one.
---@param profile string
---@param recipe cli.Recipe
---@return string name
---@return table login
local function find_login(profile, recipe)
  local logins = api.call("explain", flags.config(recipe)).settings.logins or {}
  local name = logins[profile] and profile or next(logins)
  if not name or (name ~= profile and next(logins, name)) then
    ui.fail("the profile %s describes no login of its own; 'agentbox explain %s' shows the secrets"
      .. " that it takes", profile, profile)
  end
  return name, logins[name]
end

---@param profile string
---@param args cli.Arguments
---@return integer status
local function sign_in(profile, args)
  ---@type cli.Recipe
  local recipe = {
    folder = boxes.folder("/"), workspace = false,
    project = { no_project_policy = true, use = { profile } },
    -- As for a stranger's code, the box gets nothing of the user's own.
    layers = { { origin = "login", table = { workspace = false, untrusted = true } } },
  }
  local name, login = find_login(profile, recipe)
  local before, words = time_of_sign_in(name), args.command or {}
  local launched = launch.start {
    recipe = recipe, discard = true,
    command = table.move(words, 1, #words, #login.command + 1, login.command),
    options = { login = name, name_hint = "login-" .. name, keep = false },
  }
  local status = session.conclude(session.run_launched(launched, args, {}).outcome)
  local after = time_of_sign_in(name)
  if after and after ~= before then
    ui.say("signed in; 'agentbox run %s' now uses this login, and its tokens stay on the host",
      profile)
    return 0
  end
  ui.say("the sign-in was not completed, so nothing was stored; try 'agentbox login %s' again",
    profile)
  return status ~= 0 and status or 125
end

---@type cli.Verb
return {
  summary = "sign in to an agent's subscription, keeping its tokens on the host",
  usage = "[OPTIONS] [PROFILE] [-- ARGUMENT...]",
  description = [[
It runs the agent's own sign-in in a fresh box with no workspace or volume. Open the address that
it prints in your browser. One login serves all boxes, which see only placeholders.

Without a profile, it lists the logins. The words behind -- are added to the sign-in command.]],
  options = options.join({
    { name = "remove", help = "delete the profile's login from this host" }, options.JSON,
  }, session.OPTIONS),
  max_arguments = 1,
  takes_command = true,
  examples = { "agentbox login claude", "agentbox login", "agentbox login --remove codex" },
  run = function(args)
    local profile = args[1]
    if not profile and (args.remove or args.command) then
      ui.fail("name a profile; 'agentbox login' lists the logins")
    elseif profile and args.json then
      ui.fail("--json is for the list; leave out the profile")
    end
    if not profile then return list(args) end
    if not args.remove then return sign_in(profile, args) end
    api.call("logins", { remove = profile })
    ui.say("removed the login %s; to revoke it too, use the service's own settings", profile)
  end,
}
