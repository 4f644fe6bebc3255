-- Reads the input as an audit log, a patch under review, a tool's configuration and a policy.
-- What is shown of it is printable and fits its row, and what `learn` writes is data that names
-- single hosts.
local source_folder, scratch = ...
package.path = ("%s/lua/?.lua;%s/lua/?/init.lua"):format(source_folder, source_folder)

local api = require "agentbox.api"
local audit = require "agentbox.cli.verbs.network.audit"
local errors = require "agentbox.errors"
local formats = require "agentbox.profiles.lib.formats"
local History = require "agentbox.cli.report.history"
local records = require "agentbox.cli.records"
local report = require "agentbox.cli.report.page"
local toml = require "agentbox.profiles.lib.toml"
local loop = require "agentbox.loop"
local page = require "agentbox.cli.review.page"
local profile = require "agentbox.cli.learn.profile"
local seen = require "agentbox.cli.learn.seen"
local source = require "agentbox.cli.learn.source"
local text = require "agentbox.cli.text"
local ui = require "agentbox.cli.ui"

local LOG, WIDTH = scratch .. "/log", 20
local shown, call = {}, api.call

-- What surrounds the readers. Built-in profiles would run the user's tools.
for module, functions in pairs {
  [ui] = { write = function(data) shown[#shown + 1] = data end, say = function() end },
  [loop] = { spawn = function() return { join = function() return false end } end },
  [api] = {
    call = function(name, ...)
      if name == "redact" then return (...) end -- it has a fuzzer of its own
      return name == "audit_log" and { path = LOG } or call(name, ...)
    end,
  },
} do
  for name, replacement in pairs(functions) do module[name] = replacement end
end

---@param line string
local function assert_printable(line)
  for part in line:gmatch("[^\\]+") do assert(api.escape(part) == part, line) end
end

local function check_audit()
  shown = {}
  audit.run { "box" }
  for _, line in ipairs(shown) do assert_printable(assert(line:match("^(.*)\n$"))) end
end

---The page has the same scripts whatever the log says, and no tag that could load anything.
local function check_report()
  local history = History.new()
  local log <close> = records.open(LOG)
  for record in records.each(log) do history:add(record) end
  local html = report.render(history, { files = {}, patches = {} })
  assert(select(2, html:gsub("</?script", "")) == 4 and not html:find("<img"))
end

local function check_learning()
  local traffic = seen.read(LOG)
  if not (traffic.allowed[1] or traffic.blocked[1] or traffic.lookups[1]) then return end
  local ok, lua = pcall(profile.write, profile.lesson(traffic, scratch))
  if not ok then return assert(errors.is(lua), lua) end
  assert(not lua:find("[^\n -~]"), lua)
  for key, rules in pairs(assert(load(lua, "=profile", "t", {}))()) do
    assert(key == "allow", lua)
    for _, rule in ipairs(rules) do
      assert((rule[1] or rule):gsub("^%l+://", ""):find("^[%w_.:%[%]-]+$"), lua)
    end
  end
end

---@param input string
local function check_review(input)
  local file = { path = input:match("^[^\n]*"), change = "modified", size = 1, risks = {} }
  for _, row in ipairs(page.layout(file, input, WIDTH)) do
    assert_printable(row.text)
    assert(text.width(row.text) <= WIDTH, row.text)
  end
end

---@param input string
local function check_formats(input)
  for _, value in pairs(formats.ini(input)) do assert(not value:find("\n")) end
  for _, value in pairs(toml.flat(input)) do assert(#value <= #input + 32) end
  assert(toml.decode(toml.encode { a = { [input] = input } }).a[input] == input)
  assert(formats.strict_json(formats.quote(input) .. " // x") == formats.quote(input))
  for key in pairs(formats.flat_yaml(input)) do assert(input:find(key, 1, true)) end
  for _, entry in ipairs(formats.netrc(input)) do assert(input:find(entry.machine, 1, true)) end
  assert(formats.from_base64(formats.to_base64(input)) == input)
  assert(load("return " .. source.quote(input))() == input)
end

---@param input string
local function check_adding(input)
  local added = source.add(input, "allow", { '"a.test",' })
  if added and load(input, "=policy", "t") then assert(load(added, "=policy", "t")) end
end

return function(input)
  if input:find("^{") then
    local log <close> = assert(io.open(LOG, "wb"))
    assert(log:write(input):flush())
    check_audit()
    check_report()
    check_learning()
  else
    check_review(input)
    check_formats(input)
    check_adding(input)
  end
end
