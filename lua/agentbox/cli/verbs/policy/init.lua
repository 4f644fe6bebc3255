-- Implements `agentbox init`, the verb to write a small agentbox.lua from the project's files.
local api = require "agentbox.api"
local boxes = require "agentbox.cli.boxes"
local flags = require "agentbox.cli.flags"
local source = require "agentbox.cli.learn.source"
local sys = require "agentbox.sys"
local ui = require "agentbox.cli.ui"

-- For each profile, the first of its files that the project has decides. Only whether a file exists
-- is looked at, so no word of the project's gets into a policy that is then trusted. A lockfile
-- comes with its command, the file that this needs too, and the folder that it makes.
local SIGNS = {
  { "package-lock.json", "npm", "npm ci", "package.json", "node_modules" },
  { "npm-shrinkwrap.json", "npm", "npm ci", "package.json", "node_modules" },
  { "pnpm-lock.yaml", "npm", "pnpm install --frozen-lockfile", "package.json", "node_modules" },
  { "yarn.lock", "npm", "yarn install --frozen-lockfile", "package.json", "node_modules" },
  { "package.json", "npm" },
  { "uv.lock", "pip", "uv sync --frozen", "pyproject.toml", ".venv" },
  { "requirements.txt", "pip" }, { "pyproject.toml", "pip" }, { "setup.py", "pip" },
  { "Pipfile", "pip" },
  { "Cargo.lock", "cargo", "cargo fetch --locked", "Cargo.toml" },
  { "Cargo.toml", "cargo" },
  { "go.sum", "go", "go mod download", "go.mod" },
  { "go.mod", "go" },
  { "pom.xml", "maven" }, { "build.gradle", "maven" }, { "build.gradle.kts", "maven" },
  { "flake.nix", "nix" }, { "shell.nix", "nix" }, { "default.nix", "nix" },
}

---Whether a box with these settings is sure to have a program. What another image has is unknown.
---@param settings table
---@param name string
---@return boolean
local function box_has(settings, name)
  local program = settings.image == "host" and sys.host_program(name)
  local path = program and sys.realpath(program.path) or nil
  if path and path:find("^/usr/") then return true end
  local files = settings.host_tools and settings.host_tools.files or {}
  while path and files[path] == nil do path = path:match("^(.+)/") end
  return path ~= nil and files[path] ~= false
end

---A set-up that fails stops the box, so one is written only if it can run and is needed.
---@param folder string
---@param sign string[]
---@return boolean
local function suits_setup(folder, sign)
  local command, manifest, installed = table.unpack(sign, 3)
  if not command or not sys.stat(folder .. "/" .. manifest) then return false end
  if installed and sys.stat(folder .. "/" .. installed) then return false end
  local recipe = { folder = folder, workspace = true, layers = {},
    project = { no_project_policy = true, use = {} } }
  local settings = api.call("explain", flags.config(recipe)).settings
  local program = command:match("^%S+")
  if box_has(settings, program) then return not settings.offline end
  ui.say("a box may lack %s, so the policy does not run '%s' for you", program, command)
  return false
end

---@param folder string
---@return string
local function policy_for(folder)
  local found, open, locked, commands = {}, {}, {}, {}
  for _, sign in ipairs(SIGNS) do
    local file, profile, command = table.unpack(sign)
    if not found[profile] and sys.stat(folder .. "/" .. file) then
      local is_setup = suits_setup(folder, sign)
      found[profile] = true
      table.insert(is_setup and locked or open, profile)
      if is_setup then commands[#commands + 1] = command end
    end
  end
  local lines = {
    "-- What this project's boxes may do. 'agentbox explain' lists all that it grants.",
    "-- After each edit, run 'agentbox trust'.",
    "return {",
  }
  local function add(format, ...) lines[#lines + 1] = format:format(...) end
  if open[1] then
    add("  -- Downloads from your registries; no publishing.\n  use = %s,\n", source.list(open))
  end
  if locked[1] then
    add("  -- Runs first, and is cached by lockfile. The registries are then out of reach: to let")
    add("  -- the box add packages, name these profiles in a `use` of the box's own too.")
    add("  setup = {\n    use = %s,\n    run = %s,\n  },\n", source.list(locked),
      source.list(commands))
  end
  add("  -- Other hosts. 'agentbox learn -o agentbox.lua' adds those that a box was refused.")
  add('  allow = {\n    -- { "docs.example.com", methods = { "GET" } },\n  },\n}\n')
  return table.concat(lines, "\n")
end

---@param file file*
---@param path string
---@param lua string
local function fill_and_trust(file, path, lua)
  local ok, message = file:write(lua) ---@type any, string?
  if ok then ok, message = file:close() end
  if not ok then ui.fail("cannot write %s: %s", path, message) end
  local written = api.call("trust", { path = path, dry_run = true })
  if written.source ~= lua .. "\n" then ui.fail("%s changed as it was written", path) end
  api.call("trust", { path = path, sha256 = written.sha256 })
end

---@type cli.Verb
return {
  summary = "write a small agentbox.lua from the project's files",
  usage = "[--print]",
  description = "It never replaces one that exists. What it writes is trusted.",
  options = {
    { name = "print", help = "only print it" },
    { name = "directory", short = "C", value = "DIR", help = "the project (default: this folder)" },
  },
  examples = { "agentbox init && agentbox explain" },
  run = function(args)
    local folder = boxes.folder(args.directory)
    local path, lua = folder .. "/agentbox.lua", policy_for(folder)
    if args.print then return ui.write(lua) end
    -- Renaming a thing to itself succeeds for a dangling link too, which opening would follow.
    if sys.stat(path) or os.rename(path, path) then
      ui.fail("%s exists already; 'agentbox init --print' shows what would be written", path)
    end
    local file, message = io.open(path, "wb")
    if not file then return ui.fail("cannot write %s", message) end
    local ok, failure = pcall(fill_and_trust, file, path, lua)
    if not ok then
      os.remove(path) -- or it would stop the next try
      error(failure, 0)
    end
    ui.say("wrote and trusted %s; 'agentbox explain' lists what it grants", path)
  end,
}
