---@meta agentbox.core
-- Types of bindings/lua/core.c, for the language server. A failure returns nil, a message and a
-- negative ABX_E* code.

---@class agentbox.core
---@field version string
---@field null lightuserdata  JSON's null, in a list or as a map's value
---@field context fun(options?: table): agentbox.core.Context?, string?, integer?
---@field config fun(): agentbox.core.Config?, string?, integer?
---@field now fun(): number  seconds on the monotonic clock
---@field escape fun(text: string): string
---@field to_json fun(value: any, lossless?: boolean): string
---@field from_json fun(text: string): any, string?  nil and why, if it is malformed
---@field parse_size fun(text: string): integer?  bytes
---@field parse_duration fun(text: string): integer?  milliseconds
---@field map fun(table?: table): table  marks a table as a map even when it is empty
---@field methods fun(): table<string, agentbox.Method>
---@field fork_inherits fun(options: table): boolean?, string?, integer?
local core = {}

---@class agentbox.core.Context
---@field run fun(self, wait_ms: integer): true?, string?, integer?
---@field pollable fun(self): integer, integer  a descriptor, and the longest wait in ms or -1
---@field next_event fun(self): integer?, integer, any, integer  source, kind, value or data, id
---@field start fun(self, config?: agentbox.core.Config, options?: table): agentbox.core.Box?, ...
---@field open fun(self, name: string): agentbox.core.Box?, string?, integer?
---@field call fun(self, method: string, options?: table, config?: agentbox.core.Config): ...

---@class agentbox.core.Config
---@field add fun(self, origin: string, policy: table): true?, string?, integer?
---@field add_lua fun(self, origin: string, source: string): true?, string?, integer?
---@field add_file fun(self, path: string): true?, string?, integer?
---@field add_project fun(self, folder: string, options?: table): true?, string?, integer?
---@field add_hook fun(self, hook: string): true?, string?, integer?

---@class agentbox.core.Box
---@field number fun(self): integer  the source of its events
---@field name fun(self): string
---@field fork fun(self, config?: agentbox.core.Config, options: table): agentbox.core.Box?
---@field decide fun(self, id: integer, verdict: integer, options?: table): true?, string?, integer?
---@field call fun(self, method: string, options?: table): agentbox.core.Operation?, ...
---@field close fun(self)

---@class agentbox.core.Operation
---@field number fun(self): integer  the source of its events
---@field result fun(self): integer, any, string  status, result, message
---@field write fun(self, data: string): true?, string?, integer?
---@field end_input fun(self): true?, string?, integer?
---@field pause fun(self, paused: boolean): true?, string?, integer?
---@field signal fun(self, signal: integer): true?, string?, integer?
---@field resize fun(self, rows: integer, columns: integer): true?, string?, integer?
---@field cancel fun(self): true?, string?, integer?
---@field free fun(self)

return core
