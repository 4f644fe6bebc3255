-- Looks things up on the host, for built-in profiles while they load. Nothing that an agent can
-- edit is visible.

---@alias profiles.GitSetting { key: string, value: string, is_users: boolean }

---@class profiles.Host
---@field home string
---@field search_path string  all of PATH, even what a project supplies
---@field env fun(name: string): string?  nil if it is unset or empty
---@field resolve fun(path: string?): string?  without links; nil if there is no such file
---@field link fun(path: string): string?  the text of a link
---@field program fun(name: string): string?  from PATH, resolved: to see where it is installed
---As `program`, with its links unresolved: to run it, since a program may go by its name.
---@field command fun(name: string): string?
---@field read fun(path: string?, max: integer?): string?
---Only for a profile's `finish`, which can grant nothing. No link is followed.
---@field read_project fun(folder: string, name: string): string?
---@field holds_token fun(text: string): boolean  one of a format that its issuer made recognisable
---@field list fun(folder: string?, most: integer?): string[]  none if there are more than 1,024
---Runs a command in "/". The answer is cached until the program or one of `inputs` changes; those
---are paths, and prefixes of variables' names. Ask for addresses only, never for a token.
---@field output fun(argv: string[], inputs: string[]): string?
---Those of the workspace's .git/config, without what it includes, and the user's own.
---@field git_settings fun(): profiles.GitSetting[]
---@field decode_json fun(text: string?): any
---Keeps a token in memory, and returns the `from` of a secret that has it.
---@field keep fun(label: string, token: string): table
local host = ...

host.config = host.env "XDG_CONFIG_HOME" or host.home .. "/.config"

---The same text with plain line ends and no byte-order mark.
---@param text string
---@return string
function host.plain(text)
  return (text:gsub("^\239\187\191", ""):gsub("\r\n?", "\n"))
end

---A text file, made plain, or "" if there is none.
---@param path string?
---@return string
function host.text(path)
  return host.plain(host.read(path) or "")
end

---The first line that a command prints, unless it is empty.
---@param argv string[]
---@param inputs string[]
---@return string?
function host.line(argv, inputs)
  return (host.output(argv, inputs) or ""):match("^[^\n]+")
end

---The `tools` that show these folders. The host image has /usr already.
---@param ... string?
---@return string[]
function host.outside_usr(...)
  local folders = {}
  for i = 1, select("#", ...) do
    local folder = host.resolve((select(i, ...)))
    if folder and not (folder .. "/"):find("^/usr/") then folders[#folders + 1] = folder end
  end
  return folders
end

return host
