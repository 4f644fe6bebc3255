-- Paths that the host or its CI will run or obey. A change to one is exported only by name.
-- This profile lies beneath every policy. Add to it with `risks = { [GLOB] = REASON }` in a policy
-- or in your `default` profile; `[GLOB] = false` clears an entry. Letter case never matters.

local globs_by_reason = {
  ["git runs it as a hook"] = {
    "**/.githooks/**", "**/.git-hooks/**", "**/.hooks/**", "**/.husky/**", "githooks/**",
    "git-hooks/**", "**/.cargo-husky/**",
  },
  ["it says what git hooks run"] = {
    "**/.pre-commit-config.y*ml", "**/lefthook*.*ml", "**/.lefthook*", "**/.lefthook/**",
    "**/.overcommit.yml", "**/.huskyrc*", "**/.lintstagedrc*", "**/lint-staged.config.*",
    "**/.simple-git-hooks*",
  },
  ["git reads it as configuration"] = { "**/.gitmodules", "**/.gitconfig", "**/.lfsconfig" },
  ["another version control system obeys it"] = { "**/.hg/**", "**/.jj/**", "**/.sl/**" },
  ["the shell runs it on entering the folder"] = {
    "**/.envrc", "**/.envrc.*", "**/.direnv/**", "**/.autoenv*", "**/.rvmrc", "**/mise.toml",
    "**/mise.*.toml", "**/.mise*.toml", "**/.mise/**", "**/.config/mise/**",
  },
  ["a shell runs it when it starts"] = {
    "**/.bashrc", "**/.bash_profile", "**/.bash_login", "**/.profile", "**/.zshrc", "**/.zshenv",
    "**/.zprofile", "**/.config/fish/**",
  },
  ["an editor runs the tasks and settings in it"] = {
    "**/.vscode/**", "**/*.code-workspace", "**/.idea/**", "**/.run/**", "**/.zed/**",
    "**/.helix/**", "**/*.sublime-project", "**/.dir-locals*.el", "**/.exrc", "**/.vimrc",
    "**/.nvimrc", "**/.nvim.lua", "**/.lazy.lua", "**/.vim/**",
  },
  ["a debugger runs it when it starts"] = { "**/.gdbinit", "**/.lldbinit", "**/.pdbrc" },
  ["a dev container runs it, partly on the host"] = {
    "**/.devcontainer/**", "**/.devcontainer.json",
  },
  ["agent settings, which can run commands"] = {
    "**/.claude/**", "**/.claude.json", "**/.codex/**", "**/.gemini/**", "**/.cursor/**",
    "**/.windsurf/**", "**/.continue/**", "**/.roo/**", "**/.kiro/**", "**/.amazonq/**",
    "**/.qwen/**", "**/.opencode/**", "**/opencode.json*", "**/.aider.conf.yml",
  },
  ["MCP configuration, which starts servers"] = { "**/.mcp.json", "**/mcp.json" },
  ["CI runs it, with the project's secrets"] = {
    "**/.github/workflows/**", "**/.github/actions/**", "**/.gitlab-ci.yml", "**/.gitlab/ci/**",
    "**/.circleci/**", "**/.buildkite/**", "**/.forgejo/workflows/**", "**/.gitea/workflows/**",
    "**/.woodpecker*", "**/.woodpecker/**", "**/.travis.yml", "**/.drone.yml", "**/.cirrus.yml",
    "**/Jenkinsfile*", "**/azure-pipelines*.y*ml", "**/bitbucket-pipelines.yml",
    "**/cloudbuild.y*ml", "**/appveyor.yml", "**/.appveyor.yml", ".ci/**",
  },
  ["a package manager runs or obeys it"] = {
    "**/.npmrc", "**/.yarnrc", "**/.yarnrc.yml", "**/.yarn/releases/**", "**/.yarn/plugins/**",
    "**/.pnpmfile.*js", "**/.cargo/config", "**/.cargo/config.toml",
  },
  ["Python runs it when it starts"] = {
    "**/sitecustomize.py", "**/usercustomize.py", "**/site-packages/*.pth",
  },
  ["boxes would borrow the ignored files beside it"] = {
    "**/pyvenv.cfg", "**/conda-meta/**", "**/CMakeCache.txt", "**/meson-private/**",
  },
  ["it is an agentbox policy"] = { "**/agentbox.lua" },
}

local risks = {}
for reason, globs in pairs(globs_by_reason) do
  for _, glob in ipairs(globs) do
    risks[glob] = reason
  end
end

return { risks = risks }
