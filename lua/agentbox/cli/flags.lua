-- Declares the options that shape a policy, and builds a configuration from them.
local api = require "agentbox.api"
local boxes = require "agentbox.cli.boxes"
local core = require "agentbox.core"
local errors = require "agentbox.errors"
local ui = require "agentbox.cli.ui"

local flags = {}

local CREDENTIAL_WORDS = {
  TOKEN = true, SECRET = true, PASSWORD = true, PASSWD = true, PASSPHRASE = true, KEY = true,
  APIKEY = true, CREDENTIAL = true, CREDENTIALS = true, PAT = true, PGPASSWORD = true,
}

---The variables that -e options set.
---@param assignments string[]
---@return table<string, string>
function flags.environment(assignments)
  local env = api.map()
  for _, assignment in ipairs(assignments) do
    local name, value = assignment:match("^[^=]*"), assignment:match("=(.*)")
    if name == "" then ui.fail("-e needs NAME or NAME=VALUE") end
    env[name] = value or os.getenv(name)
    if not env[name] then ui.say("warning: -e %s: that variable is not set here", name) end
    for word in (env[name] and name or ""):upper():gmatch("%w+") do
      if CREDENTIAL_WORDS[word] then
        ui.say("warning: -e puts the real value of %s in the box; --secret %s@HOST keeps it out",
          name, name)
        break
      end
    end
  end
  return env
end

---@param values string[]
---@return table
local function allow_layer(values)
  local rules = {}
  for i, value in ipairs(values) do
    local rule, to = value:match("^([^=]*)=(.*)$")
    rules[i] = rule and { rule, to = to } or value
  end
  return { allow = rules }
end

---@param values string[]
---@return table
local function secret_layer(values)
  local secrets = {}
  for _, value in ipairs(values) do
    local name, hosts = value:match("^([%a_][%w_]*)@(.+)$")
    -- What was typed is not repeated: it may be the value itself.
    if not name then
      ui.fail("--secret needs NAME@HOST[,HOST], where the variable NAME holds the value")
    end
    secrets[name] = secrets[name] or { hosts = {}, from = { env = name } }
    for host in hosts:gmatch("[^,]+") do table.insert(secrets[name].hosts, host) end
  end
  return { secrets = secrets }
end

---@param values string[]
---@return table
local function mount_layer(values)
  local mounts = {}
  for _, value in ipairs(values) do
    if value:find(":rw$") then
      ui.fail("--mount %s: mounts are read-only; to work on a folder, make it the workspace"
        .. " and use --sync", value)
    end
    local host, guest = value:gsub(":ro$", ""):match("^(.+):([/~][^:]*)$")
    if not host then
      ui.fail("--mount %s: expected HOST_DIR:GUEST_DIR[:ro], with an absolute GUEST_DIR", value)
    end
    mounts[guest] = host
  end
  return { mounts = mounts }
end

---@param key string
---@return fun(value: any): table
local function sets(key)
  return function(value) return { [key] = value } end
end

---A bare number means what it means in a policy.
---@param key string
---@return fun(value: string): table
local function sets_amount(key)
  return function(value) return { [key] = value:find("^%d+$") and tonumber(value) or value } end
end

---@class cli.PolicyOption: cli.Option
---@field layer? fun(value: any): table  the part of a policy that it stands for

---@type cli.PolicyOption[]
flags.POLICY = {
  { name = "policy", value = "FILE", help = "use this policy in place of agentbox.lua" },
  { name = "no-project-policy", help = "ignore the folder's agentbox.lua" },
  { name = "use", value = "PROFILE", many = true, help = "add a profile's policy" },
  { name = "allow", value = "RULE[=ADDRESS:PORT]", many = true, layer = allow_layer,
    help = "allow a host; with =, dial that address for it" },
  { name = "deny", value = "RULE", many = true, layer = sets("deny"),
    help = "deny a host, whatever allows it" },
  { name = "secret", value = "NAME@HOST[,HOST]", many = true, layer = secret_layer,
    help = "send the variable NAME to these hosts; the box sees a placeholder" },
  { name = "ca", value = "FILE", many = true, layer = sets("ca"),
    help = "also trust this root when verifying servers" },
  { name = "ask", layer = function() return { default = "ask" } end,
    help = "ask, in 'agentbox watch', about hosts that no rule names" },
  { name = "offline", layer = sets("offline"), help = "no network, whatever allows it" },
  { name = "no-secrets", layer = sets("no_secrets"), help = "drop every secret" },
  { name = "no-toolchains", layer = function() return { toolchains = false } end,
    help = "leave out the programs on your PATH outside /usr" },
  { name = "directory", short = "C", value = "DIR", help = "the project (default: this folder)" },
  { name = "no-workspace", layer = function() return { workspace = false } end,
    help = "copy no folder into the box" },
  { name = "read-only", layer = function() return { workspace = { read_only = true } } end,
    help = "make the workspace read-only" },
  { name = "mount", short = "v", value = "HOST_DIR:GUEST_DIR", many = true, layer = mount_layer,
    help = "show a folder or a file, live and read-only" },
  { name = "publish", short = "p", value = "[HOST_PORT:]PORT", many = true, layer = sets("ports"),
    help = "reach a port of the box from this host's loopback; auto for each" },
  { name = "host-port", value = "[HOST_PORT:]PORT", many = true, layer = sets("host_ports"),
    help = "reach a port of this host at localhost in the box" },
  { name = "env", short = "e", value = "NAME[=VALUE]", many = true,
    layer = function(values) return { env = flags.environment(values) } end,
    help = "set a variable, or pass one on" },
  { name = "user", short = "u", value = "USER", layer = sets("user"),
    help = "run as this user, such as root" },
  { name = "image", value = "IMAGE", layer = sets("image"),
    help = "host (default), busybox, debian, an OCI image such as node:22, or its file" },
  { name = "devcontainer", layer = function() return { image = { devcontainer = true } } end,
    help = "take the image and its set-up from devcontainer.json" },
  { name = "docker", layer = sets("docker"), help = "run a Docker daemon in the box" },
  { name = "entrypoint", value = "PROGRAM", may_be_empty = true,
    layer = function(program) return { entrypoint = { program } } end,
    help = "in place of the image's ENTRYPOINT and CMD; '' for none" },
  { name = "cpus", value = "N", layer = sets_amount("cpus"), help = "processors" },
  { name = "memory", value = "SIZE", layer = sets_amount("memory"), help = "memory, such as 4G" },
  { name = "disk", value = "SIZE", layer = sets_amount("disk"), help = "the size of each disk" },
  { name = "timeout", value = "TIME", layer = sets_amount("timeout"),
    help = "stop after this long, such as 90s or 2h, with status 124" },
}

---@alias cli.Layer {origin: string, table: table}

---@param args cli.Arguments
---@return cli.Layer[]
function flags.layers(args)
  local layers = {}
  for _, option in ipairs(flags.POLICY) do
    local value = args[option.name:gsub("-", "_")]
    if option.layer and value and (not option.many or value[1]) then
      layers[#layers + 1] = { origin = "--" .. option.name, table = option.layer(value) }
    end
  end
  return layers
end

---@param layers cli.Layer[]
---@return agentbox.core.Config  only those
function flags.additions(layers)
  local config = errors.check(core.config())
  for _, layer in ipairs(layers) do errors.check(config:add(layer.origin, layer.table)) end
  return config
end

---A configuration as plain data, which can be sent to an owner.
---@class cli.Recipe
---@field folder string
---@field workspace boolean
---@field project table  the options of abx_config_add_project()
---@field layers cli.Layer[]

---@param args cli.Arguments
---@param profile? string
---@return cli.Recipe
function flags.recipe(args, profile)
  if args.learn and (args.ask or args.offline) then
    ui.fail("--learn and %s exclude each other", args.ask and "--ask" or "--offline")
  elseif args.learn and not args.directory then
    if args.sync or args.read_only then
      ui.fail("--learn takes no workspace unless -C names one; add '-C .'")
    end
    args.no_workspace = true
  end
  if args.no_workspace and (args.read_only or args.sync) then
    ui.fail("%s needs a workspace; leave out --no-workspace",
      args.sync and "--sync" or "--read-only")
  end
  if args.read_only and args.sync then ui.fail("--sync and --read-only exclude each other") end
  return {
    folder = boxes.folder(args.directory),
    workspace = not args.no_workspace,
    layers = flags.layers(args),
    project = {
      policy = args.policy and boxes.absolute(args.policy),
      no_project_policy = args.no_project_policy,
      use = table.move(args.use, 1, #args.use, profile and 2 or 1, { profile }),
    },
  }
end

---@param recipe cli.Recipe
---@return agentbox.core.Config
function flags.config(recipe)
  local config = errors.check(core.config())
  if recipe.workspace then
    errors.check(config:add("the project's folder", { workspace = { path = recipe.folder } }))
  end
  errors.check(config:add_project(recipe.folder, recipe.project))
  for _, layer in ipairs(recipe.layers) do errors.check(config:add(layer.origin, layer.table)) end
  return config
end

---The command that a profile itself names, whatever later layers make of `command`.
---@param profile string
---@param folder string  the project, which the profile's look-ups must stay out of
---@return string[]
function flags.profile_command(profile, folder)
  local config = errors.check(core.config())
  errors.check(config:add("the command line", { workspace = { path = folder } }))
  errors.check(config:add("the command line", { use = { profile } }))
  return api.call("explain", config).settings.command or {}
end

return flags
