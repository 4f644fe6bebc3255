-- Implements `agentbox ssh-config`, the verb to let ssh, scp and editors reach a box as
-- NAME.agentbox.
local ssh = require "agentbox.cli.ssh"
local ui = require "agentbox.cli.ui"

---@type cli.Verb
return {
  summary = "let ssh, scp and editors reach a box as NAME.agentbox",
  usage = "[--install] [--keys DIR]",
  description = [[
It prints the lines for ssh's configuration, after making keys for this purpose alone. No port is
opened, and your SSH agent is not forwarded. The box's image needs sshd.]],
  options = {
    { name = "install", help = "include those lines at the top of ~/.ssh/config" },
    { name = "keys", value = "DIR", help = "where the keys are kept (default: ~/.ssh/agentbox)" },
    { name = "proxy", value = "USER@HOST", help = "be the ProxyCommand; ssh does this itself" },
  },
  examples = {
    "agentbox ssh-config --install && ssh web.agentbox",
    "agentbox ssh-config > box.conf && scp -F box.conf web.agentbox:out.log .",
  },
  run = function(args)
    if args.proxy and args.install then ui.fail("--proxy and --install exclude each other") end
    if args.proxy then return ssh.proxy(args.proxy, args.keys) end
    if args.install then return ssh.install(args.keys) end
    ui.write(ssh.configuration(args.keys))
  end,
}
