-- Runs the command line: it finds the verb, reads its arguments, runs it and reports its failure. A
-- verb is a module in its group's folder that returns a cli.Verb. It is loaded when it is needed.
local api = require "agentbox.api"
local errors = require "agentbox.errors"
local loop = require "agentbox.loop"
local options = require "agentbox.cli.options"
local process = require "agentbox.cli.process"
local terminal = require "agentbox.cli.terminal"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

local cli = {}

local FAILED = 125

local GROUPS = {
  { title = "Boxes", folder = "boxes",
    "run", "exec", "ls", "inspect", "start", "stop", "rm", "recover" },
  { title = "Background", folder = "background", "attach", "logs", "wait" },
  { title = "Snapshots", folder = "snapshots", "snapshot", "snapshots", "restore", "fork" },
  { title = "Changes", folder = "changes", "diff", "review", "export", "undo", "refresh", "cp" },
  { title = "Network", folder = "network",
    "allow", "deny", "rules", "port", "watch", "audit", "report", "learn" },
  { title = "Policy", folder = "policy",
    "init", "check", "explain", "trust", "approve", "profiles" },
  { title = "Images", folder = "images", "build", "pull", "import", "images" },
  { title = "This host", folder = "host", "login", "ssh-config", "mcp", "completion", "doctor" },
  { title = "Disk space", folder = "disk", "df", "prune", "volumes" },
}
local ALIASES = { ps = "ls" }

---@return string[]
local function verb_names()
  local names = {}
  for _, group in ipairs(GROUPS) do table.move(group, 1, #group, #names + 1, names) end
  return names
end

---@param name string
---@return cli.Verb
local function load_verb(name)
  name = ALIASES[name] or name
  for _, group in ipairs(GROUPS) do
    for _, known in ipairs(group) do
      if name == known then
        return (require(("agentbox.cli.verbs.%s.%s"):format(group.folder, name)))
      end
    end
  end
  local nearest = text.nearest(name, verb_names())
  error(errors.new("EINVAL", name:find("^%-")
    and ("unknown option %s; options go after the verb (see 'agentbox --help')"):format(name)
    or ("unknown verb '%s'%s (see 'agentbox --help')"):format(name,
      nearest and ("; did you mean '%s'?"):format(nearest) or "")))
end

---@class cli.Catalog
---@field groups {title: string, folder: string, [integer]: string}[]
---@field load fun(name: string): cli.Verb
local CATALOG = { groups = GROUPS, load = load_verb }

local function print_overview()
  ui.print("Usage: agentbox VERB [OPTIONS] [ARGUMENTS]\n       agentbox SCRIPT.lua [ARGUMENTS]\n")
  ui.print("Runs a program in a microVM, on a copy of this folder, with only the network that")
  ui.print("you allow. Its changes come back when you export them.")
  for _, group in ipairs(GROUPS) do
    ui.print("\n%s:", ui.paint("bold", group.title))
    for _, name in ipairs(group) do ui.print("  %-10s %s", name, load_verb(name).summary) end
  end
  ui.print("\nStart with 'agentbox run', which opens a shell in a box.")
  ui.print("'agentbox VERB --help' describes a verb; 'agentbox --version' prints the version.")
end

---An error's message in terms of what was typed.
---@param err any  an agentbox.Error
---@param verb cli.Verb
---@param args cli.Arguments
---@return string
local function reword(err, verb, args)
  if err.code == "EUNTRUSTED" and not args.policy and options.has(verb, "no-project-policy")
    and err.message:find("/agentbox.lua ", 1, true) then
    return err.message .. "; or go without it, with --no-project-policy"
  end
  local unknown = err.message:match("^%-%-use: (there is no.*)")
  local is_bare = args[1] and not args.command and options.has(verb, "use") and verb.takes_command
  if unknown and is_bare and unknown:find(('"%s"'):format(args[1]), 1, true) then
    return unknown .. "\na command goes after --, as in: agentbox run -- " .. text.quote(args[1])
  end
  return unknown or err.message
end

---@param verb cli.Verb
---@param args cli.Arguments
---@return integer? status
local function run_verb(verb, args)
  local ok, result = xpcall(verb.run, errors.trace, args)
  if ok then return result end
  local err = result --[[@as any]]
  if errors.is(err) then err.message = reword(err, verb, args) end
  error(err, 0)
end

---@param argv string[]
---@return integer? status
local function dispatch(argv)
  local name, words = argv[1], table.move(argv, 2, #argv, 1, {})
  if name == "help" and words[1] and not words[1]:find("^%-") then
    name, words = words[1], { "--help" }
  end
  if not name or name == "help" or name == "--help" or name == "-h" then
    return print_overview()
  elseif name == "--version" or name == "version" then
    return ui.print("agentbox %s", require("agentbox.core").version)
  elseif name == "--man" then
    return ui.write(require("agentbox.cli.manual").page(CATALOG))
  elseif name == "--complete" then
    return require("agentbox.cli.complete").run(CATALOG, words)
  elseif name == "--owner" then
    return require("agentbox.cli.owner").main()
  elseif name:lower():find("%.lua$") or name:find("/") then
    return require("agentbox.cli.script").run(argv)
  end
  local verb = load_verb(name)
  local args = options.parse(name, verb, words)
  if args.help then return ui.print(options.help(name, verb)) end
  return run_verb(verb, args)
end

---@param err any
---@return integer status
local function report_failure(err)
  terminal.restore()
  if errors.is(err, "EINTERRUPTED") then
    ui.clear_progress()
  elseif errors.is(err) then
    ui.say(err.message)
  else
    ui.say("internal error: %s", (tostring(err):gsub("\t", "  ")))
  end
  return errors.is(err) and err.status or FAILED
end

---@param argv string[]  the program's own name is at 0
---@return integer status
function cli.main(argv)
  api.report_to(ui.report)
  process.on_signals(process.ENDING, function(signal)
    loop.interrupt(process.interrupted(signal))
  end)
  local ok, outcome = xpcall(dispatch, errors.trace, argv)
  local status = ok and (outcome or 0) or report_failure(outcome)
  ui.clear_progress()
  -- A second signal while boxes stop ends the process at once. Their VMs end with it.
  if errors.is(outcome, "EINTERRUPTED") then api.cancel_all() end
  if not pcall(api.close_all) then os.exit(status) end
  return status
end

return cli
