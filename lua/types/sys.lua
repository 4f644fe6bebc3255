---@meta agentbox.sys
-- Types of bindings/lua/sys*.c, for the language server. Failures give nil, a message, errno.

---@class agentbox.sys.Status
---@field type "file"|"folder"|"other"
---@field size integer
---@field mode integer
---@field inode integer

---@class agentbox.sys
---@field poll fun(events: table<integer, integer>, ms: integer): table<integer, integer>?, string?
---@field read fun(fd: integer): string?, string?, integer?  "" at the end
---Writes from `offset` what it can without blocking, and returns the new offset.
---@field write fun(fd: integer, data: string, offset?: integer): integer?, string?, integer?
---@field close fun(fd: integer)
---@field close_on_exec fun(fd: integer): true?, string?
---@field socketpair fun(): integer?, any
---@field stat fun(path: string): agentbox.sys.Status?, string?
---The start and end of the next run of data. A file's end counts as the start of an endless one.
---@field find_data fun(file: file*, at: integer): integer, integer
---@field realpath fun(path: string): string?, string?
---@field chmod fun(path: string, mode: integer): true?, string?
---@field mkdtemp fun(prefix: string): string?, string?
---@field isatty fun(fd: integer): boolean
---@field foreground fun(fd: integer): boolean  false if reading `fd` would suspend the process
---@field raw fun(fd: integer): true?, string?  undone by restore(), and at exit
---@field restore fun()
---@field discard_input fun(fd: integer)
---@field size fun(fd: integer): integer?, integer  rows and columns
---@field char_width fun(character: integer): integer
---From now on, the signal puts its number, as a byte, on the descriptor that is returned.
---@field catch fun(signal: integer): integer?, string?
---@field release fun(signal: integer)  gives a caught signal its default action back
---Stops this process, or its whole group, until it is continued. With no shell above, it returns.
---@field suspend fun(whole_group: boolean)
---A caught signal ends the process after all, unless this is called again within `seconds` of it.
---@field patience fun(seconds: integer)
---With `channel`, the child gets a session of its own, and only that descriptor, as number 3.
---@field spawn fun(path: string, argv: string[], fd?: integer, env?: string[]): integer?, string?
---@field host_program fun(name: string): {path: string, env: string[]}?
---The pid and channel of the owner that was started ahead of need, if any. Only once.
---@field take_spare_owner fun(): integer?, integer?
---@field pidfd fun(pid: integer): integer?, string?
---@field resume fun(pid: integer): true?, string?  sends SIGCONT to a child that is not reaped yet
---@field reap fun(pid: integer): integer?, string?  the status as a shell gives it
---@field [string] integer  EINTR, EAGAIN, EPIPE, and signals such as SIGINT
local sys = {}

return sys
