-- Adds up the tokens in the audit log's `model` records, for `watch` and `report`.
local tokens = {}

---@class cli.Tokens
---@field responses integer
---@field input number  with the cached ones
---@field cached number
---@field output number

---@param total cli.Tokens?
---@param record table
---@return cli.Tokens
function tokens.add(total, record)
  total = total or { responses = 0, input = 0.0, cached = 0.0, output = 0.0 }
  total.responses = total.responses + 1
  total.input = total.input + (record.input_tokens or 0)
  total.cached = total.cached + (record.cached_tokens or 0)
  total.output = total.output + (record.output_tokens or 0)
  return total
end

---@param count number
---@return string  such as "12,345"
function tokens.number(count)
  return (("%.0f"):format(count):reverse():gsub("%d%d%d", "%0,"):gsub(",$", ""):reverse())
end

---@param total cli.Tokens
---@return string
function tokens.describe(total)
  return ("%s tokens in%s, %s out"):format(tokens.number(total.input),
    total.cached > 0 and (" (%s cached)"):format(tokens.number(total.cached)) or "",
    tokens.number(total.output))
end

return tokens
