-- Lists the names that the agents' packages give to the processor architecture.
return {
  npm = "x64",
  -- OpenCode's build that runs on every such processor.
  npm_baseline = "x64-baseline",
  rust = "x86_64",
}
