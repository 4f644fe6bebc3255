-- Writes a report as one HTML page. Text reaches the page only through shown(), which hides
-- credentials and spells out invisible characters, and then through html() or as JSON.
local api = require "agentbox.api"
local assets = require "agentbox.cli.report.assets"
local changes = require "agentbox.cli.changes"
local text = require "agentbox.cli.text"
local tokens = require "agentbox.cli.tokens"
local ui = require "agentbox.cli.ui"

local page = {}

local MAX_TABLE_ROWS, MAX_OPEN_LINES = 1000, 300
local ENTITIES = { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;", ['"'] = "&quot;" }
local LINE_TAGS = { ["+"] = "ins", ["-"] = "del", ["@"] = "i" }
local GRANTS = {
  { "image", "Image" }, { "workspace", "Workspace" }, { "allow", "May reach" },
  { "deny", "May not reach" }, { "default", "Other hosts" }, { "offline", "Offline" },
  { "untrusted", "Untrusted" }, { "host_ports", "Host's ports" }, { "ports", "Published ports" },
  { "ssh_remotes", "Git over SSH" }, { "mcp", "MCP servers" }, { "secrets", "Secrets" },
  { "aws", "AWS" }, { "mounts", "Mounts" }, { "tools", "Tools" }, { "volumes", "Volumes" },
  { "docker", "Docker" }, { "hooks", "Hooks" },
}
local HEAD = [[
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline';
  script-src 'unsafe-inline'; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
]]
local TIMELINE = [[
<p>The host saw the tool calls and requests itself. Commands are the guest's own account, which a
hostile guest can falsify. Times are in UTC.</p>
<noscript><p class="warning">The timeline needs JavaScript.</p></noscript>
<div class="controls">
<select id="kind" aria-label="Kind" autocomplete="off"><option value="">Everything
<option value="tool">Tool calls<option value="command">Commands<option value="request">Requests
<option value="model">Model responses<option value="blocked">Blocked<option value="bad">Failed
</select>
<input id="search" type="search" placeholder="Search" aria-label="Search" autocomplete="off">
<span id="place"></span><button id="earlier">Earlier</button><button id="later">Later</button>
<button id="last">Last</button>
</div>
<table><thead><tr><th>Time<th>Kind<th>What<th>Result<tbody id="rows"></table>
]]

---All go in one call, since a key may span lines. Hiding keeps every length.
---@param texts string[]
---@return string[]
local function shown(texts)
  local hidden = api.call("redact", { text = table.concat(texts, "\n") }).text
  local results, at = {}, 1
  for i, original in ipairs(texts) do
    results[i], at = changes.show_line(hidden:sub(at, at + #original - 1)), at + #original + 1
  end
  return results
end

---@param words string  from shown()
---@return string
local function html(words) return (words:gsub('[&<>"]', ENTITIES)) end

---@param words string
---@param class? string
---@return string
local function paragraph(words, class)
  return ('<p class="%s">%s</p>\n'):format(class or "", html(shown({ words })[1]))
end

---@param headings string[]
---@param rows {[integer]: string, class: string?}[]
---@param if_empty string
---@return string
local function table_of(headings, rows, if_empty)
  if not rows[1] then return paragraph(if_empty) end
  local cells, count = {}, math.min(#rows, MAX_TABLE_ROWS)
  for i = 1, count do table.move(rows[i], 1, #rows[i], #cells + 1, cells) end
  cells = shown(cells)
  local out = { "<table>", headings[1] and "<tr><th>" .. table.concat(headings, "<th>") or "" }
  local at = 0
  for i = 1, count do
    out[#out + 1] = ('\n<tr class="%s">'):format(rows[i].class or "")
    for j = 1, #rows[i] do out[#out + 1] = "<td>" .. html(cells[at + j]) end
    at = at + #rows[i]
  end
  local note = #rows > count and ("%d more are left out."):format(#rows - count)
  return table.concat(out) .. "</table>\n" .. (note and paragraph(note, "warning") or "")
end

---@param map table
---@return any[]
local function sorted_keys(map)
  local keys = {}
  for key in pairs(map) do keys[#keys + 1] = key end
  table.sort(keys)
  return keys
end

---@param value any
---@return string
local function in_words(value)
  if value == true then return "yes" end
  if type(value) ~= "table" then return ui.path(tostring(value)) end
  local words = {}
  for i, key in ipairs(sorted_keys(value)) do
    words[i] = (type(key) == "string" and key .. ": " or "") .. in_words(value[key] or "no")
  end
  return table.concat(words, ", ")
end

---@param grants table?
---@return string
local function granted(grants)
  local rows = {}
  for _, grant in ipairs(GRANTS) do
    local value, label = (grants or {})[grant[1]], grant[2]
    local items = type(value) == "table" and value or { value or nil }
    for _, key in ipairs(sorted_keys(items)) do
      rows[#rows + 1] = { label, in_words { [key] = items[key] } }
      label = ""
    end
  end
  return table_of({}, rows, "This log does not say what was granted.")
end

---@param tally cli.Tally
---@param headings string[]
---@param if_empty string
---@return string
local function tally_table(tally, headings, if_empty)
  local rows = {}
  for i, entry in ipairs(tally) do
    rows[i] = { entry.first, entry.second, tokens.number(entry.count) }
  end
  if tally.others > 0 then rows[#rows + 1] = { "others", "", tokens.number(tally.others) } end
  return table_of(headings, rows, if_empty)
end

---@param history cli.History
---@return string
local function token_table(history)
  local rows = {}
  for i, name in ipairs(sorted_keys(history.models)) do
    local total = history.models[name]
    rows[i] = { name, tokens.number(total.responses), tokens.number(total.input),
      tokens.number(total.cached), tokens.number(total.output) }
  end
  return table_of({ "Model", "Responses", "Input", "Of those, cached", "Output" }, rows,
    "No response of a model was read.")
end

---@param history cli.History
---@return string
local function timeline(history)
  local texts, entries = {}, {}
  for i, row in ipairs(history.rows) do texts[2 * i - 1], texts[2 * i] = row.words, row.result end
  texts = shown(texts)
  for i, row in ipairs(history.rows) do
    entries[i] = api.to_json { row.time, row.group, row.tone, texts[2 * i - 1], texts[2 * i] }
  end
  local data = table.concat(entries, ",\n"):gsub("<", "\\u003c")
  local note = history.dropped > 0 and ("%d later entries are left out."):format(history.dropped)
  return TIMELINE .. (note and paragraph(note, "warning") or "")
    .. '<script type="application/json" id="data">[' .. data .. "]</script>\n"
end

---@param lines string[]  of one file's patch, with its heading first
---@return string
local function patch_of(lines)
  local signs, bodies, in_hunks = {}, {}, false
  for i, line in ipairs(lines) do
    in_hunks = in_hunks or line:find("^@@") ~= nil
    signs[i] = in_hunks and line:match("^[-+@]") or ""
    bodies[i] = line:sub(#signs[i] + 1)
  end
  bodies = shown(bodies)
  local out = { ("<details%s><summary>%s</summary><pre>"):format(
    #lines <= MAX_OPEN_LINES and " open" or "", html((bodies[1]:gsub("^diff %-%-git ", "")))) }
  for i = 2, #lines do
    local tag = LINE_TAGS[signs[i]] or "span"
    local is_heading = tag == "span" and (lines[i]:find("^[-+]") or lines[i]:find("^index "))
    if not is_heading then
      out[#out + 1] = ("<%s>%s%s</%s>"):format(tag, signs[i], html(bodies[i]), tag)
    end
  end
  return table.concat(out) .. "</pre></details>\n"
end

---@class cli.ReportDiff
---@field files cli.File[]
---@field patches string[][]
---@field note? string
---@field is_missing? boolean

---Files with a warning come first, so that no number of others can push them out.
---@param diff cli.ReportDiff
---@param exports table[]
---@return string
local function changed(diff, exports)
  local rows, plain, exported = {}, {}, {}
  for _, file in ipairs(diff.files) do
    local notes = {}
    for i, warning in ipairs(changes.warnings(file)) do
      notes[i] = warning[1] .. ": " .. warning[2]
    end
    table.insert(notes[1] and rows or plain, { changes.name(file), file.change, changes.lines(file),
      table.concat(notes, "; "), class = "risky" })
  end
  table.move(plain, 1, #plain, #rows + 1, rows)
  local out = { diff.note and paragraph(diff.note, "warning") or "" }
  if rows[1] or not diff.note then
    out[2] = table_of({ "File", "Change", "Lines", "Risks" }, rows,
      "The box has no unexported changes.")
  end
  for _, lines in ipairs(diff.patches) do out[#out + 1] = patch_of(lines) end
  for i, record in ipairs(exports) do
    local is_held = record.verdict == "deny"
    exported[i] = { record.path, tostring(record.change or ""),
      is_held and "held back: " .. (record.reason or "") or "exported",
      class = is_held and "risky" or nil }
  end
  if exported[1] then out[#out + 1] = table_of({ "File", "Change", "Export" }, exported, "") end
  return table.concat(out)
end

---@param history cli.History
---@param diff cli.ReportDiff
---@return string
local function totals(history, diff)
  local counts, total, risky = history.counts, history.total, 0
  for _, file in ipairs(diff.files) do risky = risky + (file.risks[1] and 1 or 0) end
  local out = {}
  for i, tile in ipairs {
    { "timeline", "Tool calls", counts.tool }, { "timeline", "Commands", counts.command },
    { "timeline", "Requests", counts.request }, { "blocked", "Blocked", counts.blocked, true },
    { "tokens", "Tokens", total and total.input + total.output or 0 },
    not diff.is_missing and { "changes", "Risky files", risky, true } or nil,
  } do
    out[i] = ('<a href="#%s" class="%s"><b>%s</b>%s</a>'):format(tile[1],
      tile[4] and tile[3] > 0 and "alert" or "", tokens.number(tile[3]), tile[2])
  end
  return "<nav>" .. table.concat(out) .. "</nav>\n"
end

---@param time any
---@return string
local function minute(time) return (tostring(time or "?"):sub(1, 16):gsub("T", " ")) end

---@param history cli.History
---@param diff cli.ReportDiff
---@return string
function page.render(history, diff)
  local start = history.start or {}
  local title = html(shown({ "What the box " .. tostring(start.box or "") .. " did" })[1])
  local out = {
    HEAD, "<title>", title, "</title>\n<style>\n", assets.STYLE, "</style>\n<h1>", title, "</h1>\n",
    paragraph(("From %s to %s UTC. The box's id is %s."):format(minute(start.time),
      minute(history.last_time), text.short_id(tostring(start.id or "unknown")))),
    totals(history, diff),
  }
  for _, gap in ipairs(sorted_keys(history.gaps)) do out[#out + 1] = paragraph(gap, "warning") end
  for _, section in ipairs {
    { "granted", "What was granted", granted(history.grants) },
    { "blocked", "What was blocked",
      tally_table(history.blocked, { "Attempt", "Reason", "Times" }, "Nothing was blocked.") },
    { "secrets", "Where secrets went",
      tally_table(history.secrets, { "Secret", "Host", "Requests" }, "No request used a secret.") },
    { "tokens", "Tokens", token_table(history) },
    { "timeline", "Timeline", timeline(history) },
    { "changes", "Changes", changed(diff, history.exports) },
  } do
    out[#out + 1] = ('<section id="%s">\n<h2>%s</h2>\n'):format(section[1], section[2])
      .. section[3] .. "</section>\n"
  end
  return table.concat(out) .. "<script>\n" .. assets.SCRIPT .. "</script>\n</html>\n"
end

return page
