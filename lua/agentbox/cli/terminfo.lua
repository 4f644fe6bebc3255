-- Finds the description of the user's terminal, which a box may lack.
local sys = require "agentbox.sys"

local terminfo = {}

local MAX_SIZE = 32768
local MAGIC = { ["\x1a\x01"] = true, ["\x1e\x02"] = true }
local SYSTEM_FOLDERS = { "/etc/terminfo", "/lib/terminfo", "/usr/share/terminfo" }

---@return string[]  in the order in which ncurses searches them
local function own_folders()
  local folders = { os.getenv("TERMINFO") }
  folders[#folders + 1] = os.getenv("HOME") and os.getenv("HOME") .. "/.terminfo"
  for folder in (os.getenv("TERMINFO_DIRS") or ""):gmatch("[^:]+") do
    folders[#folders + 1] = folder
  end
  return folders
end

---Nothing but a compiled description is read, wherever a link may lead.
---@param folders string[]
---@param term string
---@return string?
local function read_entry(folders, term)
  for _, folder in ipairs(folders) do
    for _, initial in ipairs { term:sub(1, 1), ("%02x"):format(term:byte()) } do
      local path = ("%s/%s/%s"):format(folder, initial, term)
      local status = sys.stat(path)
      local file <close> = status and status.type == "file" and status.size <= MAX_SIZE
        and io.open(path, "rb") or nil
      local entry = file and file:read(MAX_SIZE)
      if entry and MAGIC[entry:sub(1, 2)] then return entry end
    end
  end
  return nil
end

---A value of TERMINFO that holds the description itself. The guest makes a file of it.
---@param term string?
---@param system boolean  whether one that came with the host's system counts
---@return string?
function terminfo.inline(term, system)
  if not term or not term:find("^%w[^/]*$") then return nil end
  local entry = read_entry(own_folders(), term) or system and read_entry(SYSTEM_FOLDERS, term)
  if not entry then return nil end
  return "hex:" .. entry:gsub(".", function(byte) return ("%02x"):format(byte:byte()) end)
end

return terminfo
