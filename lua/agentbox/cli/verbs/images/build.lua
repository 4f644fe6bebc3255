-- Implements `agentbox build`, the verb to build an image from a Dockerfile, with each RUN in a
-- box.
local api = require "agentbox.api"
local boxes = require "agentbox.cli.boxes"
local flags = require "agentbox.cli.flags"
local options = require "agentbox.cli.options"
local ui = require "agentbox.cli.ui"

-- What shapes a box, but not a build's steps.
local NOT_FOR_STEPS = {
  directory = "give the folder as the argument",
  mount = "use COPY, or RUN --mount=type=bind",
  publish = "a build has no ports",
  env = "use --build-arg",
  user = "use USER in the Dockerfile",
  image = "use FROM in the Dockerfile",
  entrypoint = "use ENTRYPOINT in the Dockerfile",
  devcontainer = "`agentbox run --devcontainer` builds its image",
  docker = "a step has no Docker daemon",
}

local policy_options = {}
for _, option in ipairs(flags.POLICY) do
  if not NOT_FOR_STEPS[option.name] and option.name ~= "no-workspace"
    and option.name ~= "read-only" then
    policy_options[#policy_options + 1] = option
  end
end

---@param assignments string[]
---@return table<string, string>
local function build_arguments(assignments)
  local values = api.map()
  for _, assignment in ipairs(assignments) do
    local name = assignment:match("^[^=]*")
    if name == "" then ui.fail("--build-arg needs NAME or NAME=VALUE") end
    values[name] = assignment:match("=(.*)") or os.getenv(name)
  end
  return values
end

---@type cli.Verb
return {
  summary = "build an image from a Dockerfile, with each RUN in a box",
  usage = "[OPTIONS] DIR",
  description = "DIR is the context, and its agentbox.lua is the policy. Steps get the policy's"
    .. " network, and placeholders for its secrets.",
  options = options.join({
    { name = "tag", short = "t", value = "NAME[:TAG]", many = true, help = "name the image" },
    { name = "file", short = "f", value = "DOCKERFILE", help = "default: DIR/Dockerfile" },
    { name = "build-arg", value = "NAME[=VALUE]", many = true, help = "set an ARG" },
    { name = "target", value = "STAGE", help = "build this stage, not the last" },
    { name = "no-cache", help = "run every step again" },
    { name = "quiet", short = "q", help = "show a step's output only if it fails" },
    options.JSON,
  }, policy_options),
  unavailable = NOT_FOR_STEPS,
  max_arguments = 1,
  examples = {
    "agentbox build -t app --allow packages.example.com .",
    "agentbox build -f docker/dev.Dockerfile --target test --build-arg NODE=22 .",
  },
  run = function(args)
    if not args[1] then ui.fail("build needs a folder, such as '.'") end
    args.directory = args[1]
    local recipe = flags.recipe(args)
    local image = api.call("build", flags.config(recipe), {
      context = recipe.folder,
      dockerfile = args.file and boxes.absolute(args.file),
      tags = args.tag,
      args = build_arguments(args.build_arg),
      target = args.target,
      no_cache = args.no_cache,
      quiet = args.quiet,
    })
    if args.json then return ui.json(image) end
    ui.print("%s%s", image.tags[1] and image.tags[1] .. " " or "", image.id)
  end,
}
