-- Implements `agentbox diff`, the verb to freeze a box's changes as a set, and show it.
local changes = require "agentbox.cli.changes"
local options = require "agentbox.cli.options"
local sys = require "agentbox.sys"
local ui = require "agentbox.cli.ui"

local STYLES = { ["+"] = "green", ["-"] = "red", ["@"] = "cyan", ["\\"] = "dim" }

---Prints a patch for a person: in colour, with nothing that the terminal would act on.
---@param patch agentbox.Operation
local function print_for_terminal(patch)
  local pending, in_header = {}, false
  local function show(line)
    in_header = line:find("^diff ") or in_header and not line:find("^@@")
    local style = in_header and "bold" or STYLES[line:sub(1, 1)]
    line = changes.show_line(line)
    return (style and ui.paint(style, line) or line) .. "\n"
  end
  patch:wait { stdout = function(data)
    pending[#pending + 1] = data
    if not data:find("\n", 1, true) then return end
    local whole, rest = table.concat(pending):match("^(.*\n)(.*)$")
    pending = { rest }
    ui.write((whole:gsub("([^\n]*)\n", show)))
  end }
end

---@param box agentbox.Handle
---@param set cli.Set
local function print_for_git(box, set)
  local allowed, flagged = {}, {}
  for _, file in ipairs(set.files) do
    if not file.denied then allowed[#allowed + 1] = file.path end
    if file.denied or file.risks[1] or file.conflict then flagged[#flagged + 1] = file end
  end
  box:begin("patch", { set = set.set, files = allowed }):wait { stdout = ui.write }
  changes.say_each(flagged, function(file)
    local warning = changes.warnings(file)[1]
    return ("%s%s (%s): %s"):format(file.denied and "left out " or "", changes.name(file),
      warning[1], warning[2])
  end)
end

---@type cli.Verb
return {
  summary = "freeze a box's changes as a set, and show it",
  usage = "[--stat | --json] [NAME] [PATH...]",
  description = [[
'agentbox export' then applies this very set, whatever the box does meanwhile. When the output is
not a terminal, it is a patch for 'git apply'.

A PATH is relative to the workspace. Naming one also brings in what your ignore rules cover.]],
  options = {
    { name = "stat", help = "list the files, with sizes, risks and conflicts" },
    options.JSON,
    { name = "unchecked", help = "if the policy no longer loads, give a patch without on_export" },
    { name = "set", value = "ID", help = "show a set that was frozen before" },
    changes.FOLDER,
  },
  max_arguments = math.huge,
  examples = { "agentbox diff --stat", "agentbox diff web src/", "agentbox diff web > web.patch" },
  run = function(args)
    if args.stat and args.json then ui.fail("give either --stat or --json, not both") end
    local name, paths = changes.name_and_paths(args)
    local box <close> = changes.open(name, args.folder)
    local set = box:call("changes", { set = args.set, paths = paths, shown = true, check = true })
    if args.json then
      ui.json(set.files)
    elseif not set.files[1] then
      if args.stat or sys.isatty(1) then changes.print_empty(set) end
      changes.say_how_paths_start(box, paths)
    elseif args.stat then
      changes.print_stat(set)
    elseif sys.isatty(1) then
      local files = {}
      for i, file in ipairs(set.files) do files[i] = file.path end
      print_for_terminal(box:begin("patch", { set = set.set, files = files, brief = true }))
      ui.print()
      changes.print_stat(set)
    elseif set.unchecked and not args.unchecked then
      ui.fail("the patch might carry what on_export denies, so there is none. Mend the policy, or"
        .. " take everything with: agentbox diff %s --unchecked", box.name)
    else
      print_for_git(box, set)
    end
    changes.say_notes(set)
  end,
}
