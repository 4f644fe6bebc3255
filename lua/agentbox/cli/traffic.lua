-- Reads a box's traffic from its audit log, for `watch` and `learn`.
local traffic = {}

local KINDS = { dns = true, connect = true, request = true }
local PROTOCOLS = { tcp = true, udp = true, icmp = true }

---The host of a record or question, as a rule spells it. The guest chose it, so anything that a
---rule or a command would read as more than one host gives nil.
---@param subject table
---@return string?
function traffic.host(subject)
  local host = subject.host or subject.address or subject.name
  if type(host) ~= "string" or not KINDS[subject.kind] then return nil end
  if host:find("^[%x:.]*:[%x:.]*$") then return "[" .. host .. "]" end
  return host:match("^[%w_][%w_.-]*$")
end

---A short rule that allows what a record or question is about.
---@param subject table
---@param is_http? boolean  the connection is to be inspected, whatever its port
---@return string?
function traffic.rule(subject, is_http)
  local host, port, protocol = traffic.host(subject), subject.port, subject.protocol or "tcp"
  if not host or not PROTOCOLS[protocol] then return nil end
  if protocol == "icmp" then return "icmp://" .. host end
  if not port or protocol == "tcp" and (port == 80 or port == 443) then return host end
  if is_http or subject.kind == "request" then return ("%s:%d"):format(host, port) end
  return ("%s://%s:%d"):format(protocol, host, port)
end

---What a question is about, in words. Not escaped.
---@param question table
---@return string
function traffic.subject(question)
  if question.kind == "dns" then return "look up " .. question.name end
  local place = question.host or question.address or ""
  if (question.port or 0) > 0 then place = place .. ":" .. question.port end
  if question.kind == "connect" then
    return (question.protocol == "tcp" and "" or question.protocol .. "://") .. place
  end
  return ("%s%s %s%s%s"):format(question.kind == "response" and "the response to " or "",
    question.method, place, question.path, question.query ~= "" and "?" .. question.query or "")
end

return traffic
