-- Implements `agentbox inspect`, the verb to print a box's state and settings as JSON.
local api = require "agentbox.api"
local boxes = require "agentbox.cli.boxes"
local options = require "agentbox.cli.options"
local ui = require "agentbox.cli.ui"

---Lays out one line of JSON for reading.
---@param json string
---@return string
local function indent(json)
  local pieces, depth, at = {}, 0, 1
  while at <= #json do
    local token = json:match("^%[%]", at) or json:match("^{}", at) or json:sub(at, at)
    if token == '"' then
      local last = at
      repeat last = json:find('["\\]', last + (json:byte(last) == 92 and 2 or 1)) --[[@as integer]]
      until json:sub(last, last) == '"'
      token = json:sub(at, last)
    end
    at = at + #token
    if token == "{" or token == "[" or token == "," then
      depth = depth + (token == "," and 0 or 1)
      token = token .. "\n" .. ("  "):rep(depth)
    elseif token == "}" or token == "]" then
      depth = depth - 1
      token = "\n" .. ("  "):rep(depth) .. token
    end
    pieces[#pieces + 1] = token == ":" and ": " or token == " " and "" or token
  end
  return table.concat(pieces)
end

---@type cli.Verb
return {
  summary = "print a box's state and settings as JSON",
  usage = "[--json] [NAME]",
  options = { { name = options.JSON.name, help = "print it on one line" } },
  max_arguments = 1,
  examples = { "agentbox inspect web | jq .settings.allow" },
  run = function(args)
    local box <close> = boxes.open(args[1])
    local json = api.to_json((box:call("inspect")))
    ui.print(args.json and json or indent(json))
  end,
}
