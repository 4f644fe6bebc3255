-- Implements `agentbox completion`, the verb to print a script that completes verbs, options, boxes
-- and profiles.
local ui = require "agentbox.cli.ui"

-- Each asks `agentbox --complete` (see cli/complete.lua), so none goes out of date.
local SCRIPTS = {}

-- Bash parts words at = and : too, so the line is split here, and that much is cut from answers.
SCRIPTS.bash = [=[
_agentbox() {
  local line=${COMP_LINE:0:COMP_POINT} words word
  read -ra words <<<"$line"
  [[ $line == *[[:space:]] ]] && words+=("")
  local typed=${words[-1]%"$2"}
  COMPREPLY=()
  while IFS=$'\t' read -r word _; do
    case $word in
      :files) compopt -o default ;;
      :folders) compopt -o dirnames ;;
      *) COMPREPLY+=("${word#"$typed"}") ;;
    esac
  done < <("${1/#\~/$HOME}" --complete "${words[@]:1}" 2>/dev/null)
}
complete -F _agentbox agentbox
]=]

SCRIPTS.zsh = [=[
#compdef agentbox
_agentbox() {
  local line
  local -a found
  for line in ${(f)"$(${~words[1]} --complete "${(@Q)words[2,CURRENT]}" 2>/dev/null)"}; do
    case $line in
      :files) compset -P '--*='; _files; return ;;
      :folders) compset -P '--*='; _files -/; return ;;
      *) found+=("${${line%%$'\t'*}//:/\\:}:${line#*$'\t'}") ;;
    esac
  done
  _describe agentbox found
}
if [[ $funcstack[1] == _agentbox ]]; then _agentbox "$@"; else compdef _agentbox agentbox; fi
]=]

SCRIPTS.fish = [[
function __agentbox_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    set -l found ($words[1] --complete $words[2..] "$current" 2>/dev/null)
    set -l path (string replace -r -- '^--[^=]*=' '' "$current")
    switch "$found[1]"
        case :files
            __fish_complete_path "$path"
        case :folders
            __fish_complete_directories "$path"
        case '*'
            string join \n -- $found
    end
end
complete -c agentbox -f -a '(__agentbox_complete)'
]]

---@type cli.Verb
return {
  summary = "print a script that completes verbs, options, boxes and profiles",
  usage = "bash|zsh|fish",
  description = "Put the line for your shell into its start-up file; for zsh, after compinit.",
  max_arguments = 1,
  examples = {
    "source <(agentbox completion bash)",
    "source <(agentbox completion zsh)",
    "agentbox completion fish | source",
  },
  run = function(args)
    local script = SCRIPTS[args[1]]
    if not script then ui.fail("name a shell: bash, zsh or fish") end
    ui.write(script)
  end,
}
