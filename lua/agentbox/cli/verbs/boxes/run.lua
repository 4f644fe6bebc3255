-- Implements `agentbox run`, the verb to run a command in a new box, on a copy of this folder.
local api = require "agentbox.api"
local boxes = require "agentbox.cli.boxes"
local detach_key = require "agentbox.cli.detach_key"
local ending = require "agentbox.cli.ending"
local errors = require "agentbox.errors"
local flags = require "agentbox.cli.flags"
local kept = require "agentbox.cli.kept"
local launch = require "agentbox.cli.launch"
local options = require "agentbox.cli.options"
local outputs = require "agentbox.cli.outputs"
local session = require "agentbox.cli.session"
local terminal = require "agentbox.cli.terminal"
local ui = require "agentbox.cli.ui"

---@param args cli.Arguments
---@param recipe cli.Recipe
---@param paths table<string, string>
---@return cli.Order
local function make_order(args, recipe, paths)
  return {
    recipe = recipe, profile = args[1], command = args.command,
    exec = args.detach
      and session.add_terminal(args, { entrypoint = true, main = true, stdin = args.interactive }),
    detach = args.detach, discard = args.rm, patch = paths.patch, result = paths.result,
    learn = args.learn and boxes.absolute(args.learn),
    review = not args.detach and terminal.interactive(),
    options = {
      name = args.name, new = args.new, keep = true, learn = args.learn and true,
      name_hint = not args.name and recipe.folder:match("[^/]*$") or nil,
      folder = recipe.folder, allow_broad_workspace = args.allow_broad_workspace,
      audit = paths.audit, pcap = paths.pcap, sync = args.sync, vmm = args.vmm, accel = args.accel,
      kernel = args.kernel and boxes.absolute(args.kernel), require_jail = args.require_jail,
    },
  }
end

---@param order cli.Order
---@param timeout? string  one that is wrong is left for the policy to report
---@return cli.Launch
local function start(order, timeout)
  local valid, timeout_ms = pcall(api.milliseconds, timeout or "", "--timeout")
  local ok, launched = pcall(launch.start, order, valid and timeout_ms or nil)
  if ok then return launched end
  local name = order.options.name
  if errors.is(launched, "EBUSY") and name and boxes.running(name) then
    ui.fail("box %s is already running; 'agentbox exec %s -- COMMAND' runs a command in it,"
      .. " and 'agentbox stop %s' stops it", name, name, name)
  end
  error(launched, 0)
end

---Writes the reports in a dead owner's place. The box is kept.
---@param name string
---@param order cli.Order
---@param report cli.Ending
---@return cli.Ending
local function finish_without_owner(name, order, report)
  local opened, box = pcall(api.open, name)
  local _ <close> = opened and box or nil
  local reports = { options = { name = name }, patch = order.patch, result = order.result }
  return ending.finish(opened and box or nil, reports, report.outcome, order.recipe.workspace)
end

---For a box that has no changed files, but cannot go.
---@param name string
---@param set cli.Set
local function say_kept_for_commits(name, set)
  ui.say("kept box %s, which has commits that you lack; 'agentbox rm --force %s' discards them",
    name, name)
  require("agentbox.cli.changes").say_notes(set)
end

---@param name string
---@param report cli.Ending
---@param disposable boolean
---@return boolean settled  whether nothing is left to say about the box
local function review(name, report, disposable)
  local box <close> = api.open(name)
  if not require("agentbox.cli.review").offer(box, report.changes) then return false end
  if not disposable then
    require("agentbox.cli.changes").say_commits(report.changes)
    return true
  end
  local ok, result = pcall(box.call, box, "remove", { recoverable = true })
  if not ok and not errors.is(result, "EUNSAVED") then error(result, 0) end
  local leftovers = ok and ending.describe_leftovers(name, result)
  if leftovers then ui.say(leftovers) end
  if ok then return true end
  local left = box:call("changes")
  if not left.files[1] then say_kept_for_commits(name, left) end
  return not left.files[1]
end

---@param name string
---@param report cli.Ending
---@param order cli.Order
local function hand_over(name, report, order)
  local unnamed = not order.options.name
  local changed = report.changes and report.changes.files[1]
  if changed and order.review and report.outcome.ended ~= "interrupted" and terminal.interactive()
  then
    local ok, settled = pcall(review, name, report, unnamed)
    if ok and settled then return end
    if not ok and not errors.is(settled, "EINTERRUPTED") then ui.say(tostring(settled)) end
  end
  if report.unsaved and report.changes and not changed then
    say_kept_for_commits(name, report.changes)
  elseif changed or report.unsaved then
    ui.say("kept box %s, which has changes: see 'agentbox diff %s', take them with"
      .. " 'agentbox export %s'", name, name, name)
    if report.changes then require("agentbox.cli.changes").say_commits(report.changes) end
  elseif unnamed then
    ui.say("kept box %s", name)
  elseif report.changes then
    require("agentbox.cli.changes").say_commits(report.changes)
  end
end

---@type cli.Verb
return {
  summary = "run a command in a new box, on a copy of this folder",
  usage = "[OPTIONS] [PROFILE] [-- COMMAND...]",
  description = [[
With neither a profile nor a command, it opens a shell. After a profile, the words behind -- are
added to the profile's own command. If they take up an agent's conversation, as --continue does, it
goes back to the box that was kept with that agent's changes.

A box without a name is removed at the end if nothing in its workspace changed. The exit status is
the command's, or 124 at the deadline, or 125 if agentbox itself failed.]],
  options = options.join({
    { name = "name", value = "NAME", help = "keep the box under this name, or resume it" },
    { name = "new", help = "refuse to resume" },
    { name = "rm", help = "discard the box and its changes at the end" },
    { name = "detach", short = "d", help = "run in the background, and print the box's name" },
    detach_key.OPTION,
  }, flags.POLICY, {
    { name = "interactive", short = "i", help = "forward standard input (the default without -d)" },
  }, session.TERMINAL_OPTIONS, {
    { name = "learn", value = "FILE",
      help = "allow ANY public host that no rule names, and write a profile of what was used" },
    { name = "sync", help = "exchange edits with the folder continuously" },
    { name = "allow-broad-workspace", help = "accept / or the home folder as the workspace" },
    { name = "vmm", value = "NAME", help = "cloud-hypervisor, firecracker or qemu" },
    { name = "accel", value = "kvm|tcg", help = "default: the best that works" },
    { name = "kernel", value = "FILE", help = "boot this kernel" },
    { name = "require-jail", help = "refuse to run where the VMM cannot be fully confined" },
    { name = "audit", value = "FILE", help = "write a copy of the audit log" },
    { name = "pcap", value = "FILE", help = "record the box's network frames" },
    { name = "patch", value = "FILE", help = "write the changes as a patch" },
    { name = "result", value = "FILE", help = "write the status, and why it ended, as JSON" },
  }),
  max_arguments = 1,
  takes_command = true,
  examples = {
    "agentbox run",
    "agentbox run --allow docs.example.com -- make test",
    "agentbox run --secret API_KEY@api.example.com -- ./agent",
    "agentbox run -d --name web -p 8000 -- python3 -m http.server",
  },
  run = function(args)
    local key = detach_key.parse(args.detach_key)
    local recipe = flags.recipe(args, args[1])
    if args.learn then
      require("agentbox.cli.learn.profile").check_destination(args.learn, recipe.folder)
    end
    local files <close> = outputs.prepare(args)
    args.name = kept.find(args, recipe) or args.name
    local order = make_order(args, recipe, files.paths)
    local launched = start(order, args.timeout)
    if args.detach then return ui.print(launched.name) end

    local report = session.run_launched(launched, args, { entrypoint = true, main = true },
      not files:need_us() and key or nil)
    if not report then return session.say_detached(launched.name) end
    if report.lost_owner then report = finish_without_owner(launched.name, order, report) end
    local status = session.conclude(report.outcome)
    for _, problem in ipairs(report.problems) do ui.say(problem) end
    if report.leftovers then ui.say(report.leftovers) end
    files:close()
    if report.kept then hand_over(launched.name, report, order) end
    return status == 0 and report.problems[1] and 125 or status
  end,
}
