-- Describes a set of changes, and what an export did with it.
local api = require "agentbox.api"
local boxes = require "agentbox.cli.boxes"
local errors = require "agentbox.errors"
local sys = require "agentbox.sys"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

local changes = {}

---An item of `files` in the result of the call "changes".
---@class cli.File: agentbox.Change
---@field old_size integer
---@field mode? string
---@field old_mode? string
---@field type "file"|"link"
---@field hunks integer
---@field merge boolean
---@field conflict_reason? string

---A ref of the box's with commits that the host lacks.
---@class cli.Ref
---@field repository string
---@field ref string
---@field branch? string  the one that `command` exports it to
---@field command? string

---@class cli.Set
---@field refs cli.Ref[]
---@field set string
---@field folder string
---@field files cli.File[]
---@field notes {path: string, text: string}[]
---@field added integer
---@field removed integer
---@field risky integer
---@field conflicts integer

local LETTERS = { added = "A", modified = "M", deleted = "D", renamed = "R", mode = "X" }
local MAX_LISTED = 40

---@type cli.Option
changes.FOLDER = { name = "folder", short = "C", value = "DIR",
  help = "the project's folder, also if it has moved there" }

---Splits `[NAME] [PATH...]`. A first word that is no box is a path only if it looks like one.
---@param args cli.Arguments
---@return string? name
---@return string[]? paths
function changes.name_and_paths(args)
  local first = args[1]
  local is_path = first and (first:find("[/.]") or sys.stat(first)) and not boxes.exists(first)
  local paths = table.move(args, is_path and 1 or 2, #args, 1, {})
  return not is_path and first or nil, paths[1] and paths
end

---The folder's one box, or else the one box whose folder has gone.
---@param folder string
---@return string
local function box_of(folder)
  local own, lost = {}, {}
  for _, box in ipairs((api.call("list"))) do
    if box.folder == folder then own[#own + 1] = box.name end
    if box.folder and not sys.stat(box.folder) then lost[#lost + 1] = box.name end
  end
  local names = own[1] and own or lost
  if #names ~= 1 then
    errors.raise("EINVAL", "name the box of %s%s", ui.escape(folder),
      names[1] and ": " .. table.concat(names, ", ") or " ('agentbox ls' lists them)")
  end
  return names[1]
end

---Closes the box again, so that the next to open it loads the policy from the new place.
---@param name? string
---@param folder string
---@return string name
local function follow_folder(name, folder)
  local box <close> = boxes.open(name or box_of(folder))
  if box:call("set_folder", { folder = folder }).moved then
    ui.say("box %s now belongs to %s", box.name, ui.escape(folder))
  end
  return box.name
end

---Opens the box that `name_and_paths` found, whose name may have been meant as a new folder's.
---@param name? string
---@param folder? string  where its project is now
---@return agentbox.Handle
function changes.open(name, folder)
  if folder then name = follow_folder(name, boxes.folder(folder)) end
  local ok, box = pcall(boxes.open, name)
  if ok then return box end
  local failure = box --[[@as agentbox.Error]]
  if name and errors.is(failure, "ENOENT") and pcall(boxes.name) then
    failure.message = ("%s\nif it is a path in this folder's box, write %s/"):format(
      failure.message, ui.escape(text.quote(name)))
  end
  error(failure, 0)
end

---For paths that matched nothing: in a subfolder, they may have been typed as for git.
---@param box agentbox.Handle
---@param paths? string[]
function changes.say_how_paths_start(box, paths)
  if not paths then return end
  local top, here = box:call("inspect").folder .. "/", boxes.folder() .. "/"
  local below = here:sub(1, #top) == top and here:sub(#top + 1) or ""
  if below ~= "" and paths[1]:sub(1, #below) ~= below then
    ui.say("a PATH starts at the top of the workspace, as in %s",
      ui.escape(text.quote(below .. paths[1]:gsub("^%./", ""))))
  end
end

---@param set cli.Set
---@return string  such as "3 files changed, +41 -7, 1 risky"
function changes.summary(set)
  local denied = 0
  for _, file in ipairs(set.files) do denied = denied + (file.denied and 1 or 0) end
  return ("%s changed, +%d -%d%s%s%s"):format(text.count(#set.files, "file"), set.added,
    set.removed, set.risky > 0 and (", %d risky"):format(set.risky) or "",
    set.conflicts > 0 and ", " .. text.count(set.conflicts, "conflict") or "",
    denied > 0 and (", %d denied"):format(denied) or "")
end

---@param file {change: string}
---@return string
function changes.letter(file)
  return LETTERS[file.change]
end

---The escaped path, after the old one if the file was renamed.
---@param file {path: string, old_path: string?}
---@return string
function changes.name(file)
  return (file.old_path and ui.escape(file.old_path) .. " -> " or "") .. ui.escape(file.path)
end

---@param file cli.File
---@return string  such as "+12 -3"
function changes.lines(file)
  if file.change == "mode" then return file.mode == "100755" and "+x" or "-x" end
  if file.binary then return "binary" end
  if file.type == "link" then return "link" end
  local parts = { file.added > 0 and "+" .. file.added or nil }
  if file.removed > 0 then parts[#parts + 1] = "-" .. file.removed end
  return table.concat(parts, " ")
end

---@param file cli.File
---@return string
function changes.size(file)
  return text.size(file.change == "deleted" and file.old_size or file.size)
end

---What the user must know before taking a file, as {label, reason, style}.
---@param file cli.File
---@return string[][]
function changes.warnings(file)
  local warnings = { file.denied and { "denied", ui.escape(file.denied), "red" } }
  for _, risk in ipairs(file.risks) do
    warnings[#warnings + 1] = { "risky", ui.escape(risk), "yellow" }
  end
  if file.conflict then
    warnings[#warnings + 1] = { "conflict", ui.escape(file.conflict_reason), "magenta" }
  elseif file.merge then
    warnings[#warnings + 1] = { "merge", "you edited it too; both edits are kept", "cyan" }
  end
  return warnings
end

---One line of a diff, safe to show.
---@param line string
---@return string
function changes.show_line(line)
  if not line:find("[^ -~]") then return line end
  return ui.escape((line:gsub("\t", "    ")))
end

---Prints each file with its size and warnings, and then the summary.
---@param set cli.Set
function changes.print_stat(set)
  local name_width, lines_width, out = 0, 0, {}
  for _, file in ipairs(set.files) do
    local width = text.width(changes.name(file))
    if width <= 50 then name_width = math.max(name_width, width) end
    lines_width = math.max(lines_width, #changes.lines(file))
  end
  for _, file in ipairs(set.files) do
    out[#out + 1] = ("%s %s  %s  %s\n"):format(changes.letter(file),
      text.pad(changes.name(file), name_width), text.pad(changes.lines(file), lines_width),
      ui.paint("dim", changes.size(file)))
    for _, warning in ipairs(changes.warnings(file)) do
      out[#out + 1] = ("    %s\n"):format(ui.paint(warning[3], warning[1] .. ": " .. warning[2]))
    end
  end
  ui.write(table.concat(out))
  ui.print("%s (set %s)", changes.summary(set), set.set)
end

---@param note {path: string, text: string}
---@return string
function changes.note(note)
  return ("%s: %s"):format(ui.escape(note.path), note.text)
end

---@param set cli.Set
function changes.say_notes(set)
  for _, note in ipairs(set.notes) do ui.say("%s", changes.note(note)) end
end

---Says only the notes on commits that the host lacks.
---@param set cli.Set
function changes.say_commits(set)
  for _, note in ipairs(set.notes) do
    if note.path == ".git" then ui.say("%s", note.text) end
  end
end

---For a set without files. "No changes" would deny the commits that its notes name.
---@param set cli.Set
function changes.print_empty(set)
  ui.print(set.refs[1] and "No changed files, but the box has commits that you lack."
    or "No changes.")
end

---Says one line for each item, up to a limit.
---@generic T
---@param items T[]
---@param describe fun(item: T): string
function changes.say_each(items, describe)
  for i = 1, math.min(#items, MAX_LISTED) do ui.say(describe(items[i])) end
  if #items > MAX_LISTED then ui.say("and %d more", #items - MAX_LISTED) end
end

---Says what was held back, and how to take it.
---@param command string  such as "agentbox export web"
---@param held {path: string, why: string, reason: string}[]
function changes.say_held(command, held)
  local labels = { risk = "risky", policy = "denied" }
  changes.say_each(held, function(file)
    return ("held back %s (%s): %s"):format(ui.escape(file.path), labels[file.why] or file.why,
      ui.escape(file.reason))
  end)
  local example = {}
  for _, file in ipairs(held) do
    example[file.why] = example[file.why] and "PATH" or ui.escape(text.quote(file.path))
  end
  if example.risk then
    ui.say("once you have read it, take it with: %s --risky %s", command, example.risk)
  end
  if example.conflict then
    ui.say("your version stays; take the box's with: %s --theirs %s", command, example.conflict)
  end
  if example.stale then ui.say("take what the box has now with: %s --latest", command) end
end

---Reports the result of the call "export".
---@param name string  the box's
---@param result table
---@param has_commits? boolean  that the host lacks
function changes.report(name, result, has_commits)
  local merged = 0
  for _, file in ipairs(result.applied) do merged = merged + (file.merged and 1 or 0) end
  if result.applied[1] then
    ui.print("Exported %s%s.%s", text.count(#result.applied, "file"),
      merged > 0 and (", %d merged with your edits"):format(merged) or "",
      result.patch and " Take it back with: agentbox undo" or "")
  else
    ui.print(result.held[1] and "Nothing was exported."
      or has_commits and "No files to export, but the box has commits that you lack."
      or "Nothing to export.")
  end
  changes.say_held("agentbox export " .. name, result.held)
  if result.newer > 0 then
    ui.say("the box has %s than that set; see: agentbox diff %s",
      text.count(result.newer, "newer change"), name)
  elseif result.newer_error then
    ui.say("cannot tell whether the box has newer changes: %s", result.newer_error)
  end
end

---Whether an export held nothing back, and the box has nothing newer.
---@param result table
---@return boolean
function changes.is_complete(result)
  return not result.held[1] and result.newer == 0 and not result.newer_error
end

return changes
