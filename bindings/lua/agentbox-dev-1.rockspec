-- From the top of a checkout, with libagentbox installed (docs/reference/scripts.md):
--   luarocks --lua-version 5.4 make bindings/lua/agentbox-dev-1.rockspec
rockspec_format = "3.0"
package = "agentbox"
version = "dev-1"
source = { url = "git+file://." }
description = {
  summary = "Runs AI coding agents and other untrusted programs in microVMs",
  license = "MIT",
}
supported_platforms = { "linux" }
dependencies = { "lua >= 5.4, < 5.5" }
external_dependencies = { AGENTBOX = { header = "agentbox.h", library = "agentbox" } }
-- The type "builtin" would install all of lua/, with the command line's own modules.
build = {
  type = "command",
  build_command = [[$(CC) $(CFLAGS) $(LIBFLAG) -D_GNU_SOURCE -o core.so \
    -I"$(LUA_INCDIR)" -I"$(AGENTBOX_INCDIR)" bindings/lua/core.c bindings/lua/values.c \
    -L"$(AGENTBOX_LIBDIR)" -Wl,-rpath,"$(AGENTBOX_LIBDIR)" -lagentbox]],
  install_command = [[mkdir -p "$(LUADIR)/agentbox" "$(LIBDIR)/agentbox" &&
    cp lua/agentbox/*.lua "$(LUADIR)/agentbox" && mv core.so "$(LIBDIR)/agentbox"]],
  copy_directories = {},
}
