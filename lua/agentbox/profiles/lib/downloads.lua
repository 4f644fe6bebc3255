-- Builds the policy of a package manager: read-only rules, and secrets for the logins it finds.
local formats = require "agentbox.profiles.lib.formats"
local host = require "agentbox.profiles.lib.host"
local url = require "agentbox.profiles.lib.url"

---@class profiles.Downloads
---@field tool string
---@field policy table
---@field given? profiles.Url  the parameter `registry`
---@field private settled boolean  the user has named hosts, so nothing is left to ask
---@field private segments table<string, string>  for each token in a path, the name of its secret
local Downloads = {}
Downloads.__index = Downloads

---@param tool string
---@param registry? string  the profile's parameter
---@param hosts? string[]  likewise
---@return profiles.Downloads
local function new(tool, registry, hosts)
  local policy = { allow = {}, secrets = {}, files = {}, env = {}, ca = {} }
  local self = { tool = tool, policy = policy, given = url.parse(registry), segments = {} }
  self.settled = hosts ~= nil
  setmetatable(self, Downloads)
  if registry ~= nil and (not self.given or self.given.user) then
    error('registry must be like "https://mirror.example.com/path", with no login in it', 0)
  end
  for _, name in ipairs(hosts or {}) do
    local address = type(name) == "string" and (url.parse(name) or url.parse("https://" .. name))
    if not address then error('hosts must be a list like { "files.example.com/path" }', 0) end
    self:allow(address)
  end
  return self
end

---@param address profiles.Url
---@param paths? string[]  default: all beneath the address
function Downloads:allow(address, paths)
  self:keep_tokens(address)
  table.insert(self.policy.allow, {
    address.target,
    methods = { "GET", "HEAD" },
    paths = paths or { address.path .. "/**" },
    max_upload = 0,
  })
end

---@param text string
---@return integer
local function fnv1a(text)
  local hash = 0xcbf29ce484222325
  for i = 1, #text do hash = (hash ~ text:byte(i)) * 0x100000001b3 end
  return hash
end

---@param label string
---@return string
function Downloads:secret_name(label)
  return ("%s_TOKEN_%016X"):format(self.tool:upper(), fnv1a(label))
end

---Gives `text` with each token of a path replaced by the name of its secret.
---@param text string
---@return string
function Downloads:conceal(text)
  if not next(self.segments) then return text end
  return (text:gsub("%f[^/][%w_=.~-]+", self.segments))
end

---Makes a secret of each token in the path. Its name is derived from the rest of the address only.
---@private
---@param address profiles.Url
function Downloads:keep_tokens(address)
  local blanked = url.format(address):gsub("[^/]+", function(segment)
    return segment ~= address.authority and url.is_token(segment) and "..." or nil
  end)
  local secrets = self.policy.secrets
  for segment, after in address.path:gmatch("([^/]+)()") do
    if url.is_token(segment) then
      local label = ("the path of %s in your %s configuration"):format(blanked, self.tool)
      while secrets[self:secret_name(label)] do label = label .. "+" end
      local name = self.segments[segment] or self:secret_name(label)
      self.segments[segment] = name
      if address.scheme == "https" then
        secrets[name] = secrets[name]
          or { hosts = {}, paths = {}, segment = name, from = host.keep(label, segment) }
        table.insert(secrets[name].hosts, address.target)
        table.insert(secrets[name].paths, self:conceal(address.path:sub(1, after - 1)) .. "/**")
      end
    end
  end
end

---Gives the text that stands for the secret in a file, or nil: none is sent without TLS.
---@param address profiles.Url
---@param make fun(label: string): table  the secret, whose `hosts` default to the address
---@return string?
function Downloads:bind(address, make)
  if address.scheme ~= "https" then return nil end
  -- Layers merge secrets by name, so two addresses must never share one.
  self:keep_tokens(address)
  local place = self:conceal(url.format(address))
  local label = ("your %s configuration, for %s"):format(self.tool, place)
  local name = self:secret_name(label)
  local secret = make(label)
  secret.hosts = secret.hosts or { address.target }
  self.policy.secrets[name] = secret
  return "${" .. name .. "}"
end

---As bind(), for a token that has been read already.
---@param address profiles.Url
---@param token string?
---@return string?
function Downloads:secret(address, token)
  if not token or token == "" then return nil end
  return self:bind(address, function(label) return { from = host.keep(label, token) } end)
end

---The user and password, from the address itself or else from a netrc file.
---@param address profiles.Url
---@param netrc? string  its path; default: the user's
---@return string? user
---@return string? password
function Downloads.find_login(address, netrc)
  local user, password = address.user, address.password
  local entries = formats.netrc(host.text(netrc or host.env "NETRC" or host.home .. "/.netrc"))
  for _, entry in ipairs(entries) do
    if not password and entry.machine:lower() == address.host then
      user, password = entry.login or "", entry.password
    end
  end
  return user, password
end

---The same for the guest, with a placeholder for whichever is the token.
---@param address profiles.Url
---@param netrc? string
---@return string? user
---@return string? password
function Downloads:login(address, netrc)
  local user, password = self.find_login(address, netrc)
  if not password or password == "x-oauth-basic" then
    return self:secret(address, user), password
  end
  local placeholder = self:secret(address, password)
  return placeholder and user, placeholder
end

---@param path string?  a file of roots that the tool verifies its servers with
function Downloads:trust(path)
  table.insert(self.policy.ca, host.resolve(path))
end

---Says that the tool needs a host which could not be looked up.
function Downloads:ask()
  if not self.settled then self.policy.default = "ask" end
end

---@return table policy
function Downloads:finish()
  if #self.policy.allow == 0 then self:ask() end
  local function conceal_all(texts)
    for key, text in pairs(texts) do texts[key] = self:conceal(text) end
  end
  conceal_all(self.policy.files)
  conceal_all(self.policy.env)
  for _, rule in ipairs(self.policy.allow) do conceal_all(rule.paths or {}) end
  return self.policy
end

return new
