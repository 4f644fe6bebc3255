-- Prints the command line's messages, tables and questions. Results go to stdout, and all else to
-- stderr.
local api = require "agentbox.api"
local errors = require "agentbox.errors"
local loop = require "agentbox.loop"
local process = require "agentbox.cli.process"
local sys = require "agentbox.sys"
local terminal = require "agentbox.cli.terminal"
local text = require "agentbox.cli.text"

local ui = { escape = api.escape }

local STYLES = { bold = 1, dim = 2, red = 31, green = 32, yellow = 33, magenta = 35, cyan = 36 }
-- Seconds before progress appears on a terminal, between its updates, and between lines in a log.
local PROGRESS_DELAY, PROGRESS_INTERVAL, PROGRESS_LOG_INTERVAL = 0.5, 0.1, 5

---Whether output to `fd` (default: stdout) is coloured.
---@param fd? integer
---@return boolean
function ui.colored(fd)
  return sys.isatty(fd or 1) and (os.getenv("NO_COLOR") or "") == "" and os.getenv("TERM") ~= "dumb"
end

---@param style "bold"|"dim"|"red"|"green"|"yellow"|"magenta"|"cyan"
---@param words string
---@param fd? integer  where it will go (default: stdout)
---@return string
function ui.paint(style, words, fd)
  if not ui.colored(fd) then return words end
  return ("\27[%dm%s\27[0m"):format(STYLES[style], words)
end

local progress = { due = nil, shown = false }

function ui.clear_progress()
  if progress.shown then io.stderr:write("\r\27[K") end
  progress.shown = false
end

---Writes bytes to stdout as they are. If its reader has gone, the command ends quietly.
---@param data string
function ui.write(data)
  ui.clear_progress()
  local ok, message, code = process.write(1, data)
  if code == sys.EPIPE then error(process.interrupted(sys.SIGPIPE)) end
  if not ok then errors.raise("ESYS", "cannot write to standard output: %s", message) end
end

---One line on stdout. With arguments, `line` is a format. Nothing is escaped.
---@param line? string
---@param ... any
function ui.print(line, ...)
  line = line or ""
  ui.write((select("#", ...) > 0 and line:format(...) or line) .. "\n")
end

---@param value any
function ui.json(value)
  ui.print(api.to_json(value))
end

---Writes a message that is escaped already, even while messages are diverted.
---@param message string
---@param urgent? boolean  rings the bell
function ui.write_message(message, urgent)
  local newline = terminal.is_raw and sys.isatty(2) and "\r\n" or "\n"
  ui.clear_progress()
  io.stderr:write((urgent and sys.isatty(2) and "\a" or "") .. ui.paint("dim", "agentbox:", 2)
    .. " " .. message:gsub("\n", newline) .. newline)
end

local diversion ---@type fun(message: string, urgent?: boolean)?

---Gives messages to `receiver`, and shows no progress, until this is called with nil.
---@param receiver? fun(message: string, urgent?: boolean)
function ui.divert(receiver)
  diversion = receiver
end

---@param message string
---@param urgent? boolean
local function say(message, urgent)
  message = message:gsub("[^\n]+", function(line)
    -- Text from the library is already escaped, and must not gain a second layer.
    return (line:gsub("[^\\]+", api.escape))
  end)
  local write = diversion or ui.write_message
  write(message, urgent)
end

---Lines on stderr, after "agentbox: ". With arguments, `message` is a format. Each line is escaped.
---@param message string
---@param ... any
function ui.say(message, ...)
  say(select("#", ...) > 0 and message:format(...) or message)
end

---Ends the command with a message and status 125.
---@param format string
---@param ... any
function ui.fail(format, ...)
  errors.raise("EINVAL", format, ...)
end

---A path of the host, escaped, with ~ for the home folder.
---@param path string
---@return string
function ui.path(path)
  local home = os.getenv("HOME") or ""
  if #home > 1 and (path .. "/"):sub(1, #home + 1) == home .. "/" then
    path = "~" .. path:sub(#home + 1)
  end
  return api.escape(path)
end

---Aligned columns on stdout. Cells are not escaped.
---@param headings string[]?
---@param rows string[][]
function ui.table(headings, rows)
  local all, widths, lines = table.move(rows, 1, #rows, headings and 2 or 1, { headings }), {}, {}
  for _, row in ipairs(all) do
    for i, cell in ipairs(row) do widths[i] = math.max(widths[i] or 0, text.width(cell)) end
  end
  for n, row in ipairs(all) do
    local cells = {}
    for i, cell in ipairs(row) do cells[i] = i < #row and text.pad(cell, widths[i]) or cell end
    local line = table.concat(cells, "  "):match("^.*%S") or ""
    lines[n] = (row == headings and ui.paint("bold", line) or line) .. "\n"
  end
  ui.write(table.concat(lines))
end

---Asks a question on the terminal. What was typed before it appeared is no answer to it.
---@param question string
---@param default boolean
---@return boolean
function ui.confirm(question, default)
  ui.clear_progress()
  sys.discard_input(0)
  while true do
    io.stderr:write(("%s [%s] "):format(question, default and "Y/n" or "y/N"))
    local line = process.read(0)
    if not line then
      io.stderr:write("\n")
      return false
    end
    local answer = line:lower():match("^%s*(.-)%s*$")
    if answer == "" then return default end
    if answer == "y" or answer == "yes" then return true end
    if answer == "n" or answer == "no" then return false end
  end
end

---@param value {what: string, done: integer, total: integer, unit: string?}
---@return string
local function describe_progress(value)
  local done, total, unit = value.done or 0, value.total or 0, value.unit or ""
  if done == 0 and total == 0 then return value.what .. "..." end
  local amount = unit == "bytes" and text.size or tostring
  return ("%s: %s%s%s"):format(value.what, amount(done),
    total > 0 and " of " .. amount(total) or "",
    (unit == "bytes" or unit == "") and ""
      or " " .. (math.max(done, total) == 1 and unit:gsub("s$", "") or unit))
end

---@param value table
local function show_progress(value)
  local on_terminal, now = sys.isatty(2) and os.getenv("TERM") ~= "dumb", loop.now()
  if terminal.is_raw or diversion then return end
  if (value.total or 0) > 0 and value.done >= value.total then return ui.clear_progress() end
  -- A step that gives no numbers is announced only once, so it cannot wait for the next event.
  local unmeasured = on_terminal and (value.done or 0) == 0 and (value.total or 0) == 0
  progress.due = progress.due or now + (on_terminal and PROGRESS_DELAY or PROGRESS_LOG_INTERVAL)
  if now < progress.due and not unmeasured then return end
  progress.due = now + (on_terminal and PROGRESS_INTERVAL or PROGRESS_LOG_INTERVAL)
  if not on_terminal then return ui.say(describe_progress(value)) end
  local _, columns = terminal.size()
  local line = text.truncate("agentbox: " .. api.escape(describe_progress(value)), columns - 1)
  io.stderr:write("\r", line, "\27[K")
  progress.shown = true
end

---Shows the library's notices and progress.
---@param kind string
---@param value table?
function ui.report(kind, value)
  if kind == "notice" and value then
    say(value.text, value.topic == "question")
  elseif kind == "progress" and value then
    show_progress(value)
  else
    ui.clear_progress()
  end
end

return ui
