-- Puts the library's questions about a project to the user, and records the answers.
local api = require "agentbox.api"
local ui = require "agentbox.cli.ui"

local approvals = {}

---@class cli.Approval
---@field id string
---@field folder string
---@field question string  already escaped
---@field waits? boolean  the box does not start until it is answered

---Needs a terminal.
---@param approval cli.Approval
---@return boolean approved
function approvals.ask(approval)
  local approved = ui.confirm(approval.question, false)
  api.call("approvals", { folder = approval.folder, id = approval.id, approved = approved })
  ui.say("remembered for this project   to change it: agentbox approve %s%s",
    approved and "--revoke " or "", approval.id)
  return approved
end

---Asks each of a project's questions that has no answer. Needs a terminal.
---@param folder string
---@return boolean  whether any was approved
function approvals.ask_open(folder)
  local any = false
  for _, each in ipairs((api.call("approvals", { folder = folder }))) do
    each.folder = folder
    any = each.approved == nil and approvals.ask(each) or any
  end
  return any
end

return approvals
