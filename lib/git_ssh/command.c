/* Builds ssh's arguments from the policy alone. The guest chooses only between fetch and push, and
 * between two versions of git's protocol. */
#include "git_ssh/command.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/text.h"
#include "loop/environment.h"

enum { MAX_WORDS = 32 };

/* These outrank the user's configuration, where it would give the server more than one command's
 * pipe, leave a process behind, or tell the guest about the user's keys. */
static const char *const options[] = {
    "-T",
    "-oForwardAgent=no",
    "-oForwardX11=no",
    "-oClearAllForwardings=yes",
    "-oTunnel=no",
    "-oPermitLocalCommand=no",
    "-oRemoteCommand=none",
    "-oControlMaster=no",
    "-oLogLevel=INFO",
    "-oSendEnv=GIT_PROTOCOL",
};

static char *remote_command(const abx__ssh_command *command) {
  abx__buf text = {0};
  abx__buf_text(&text, command->pushes ? "git-receive-pack '" : "git-upload-pack '");
  for (const char *c = command->remote->path; *c; c++)
    abx__buf_printf(&text, *c == '\'' || *c == '!' ? "'\\%c'" : "%c", *c);
  abx__buf_text(&text, "'");
  return abx__buf_detach(&text);
}

/* Pushing has only the first version, whose ref updates are the ones that are checked. */
static const char **environment(const abx__ssh_command *command, const char *const *variables) {
  size_t count = 0, kept = 0;
  while (variables[count]) count++;
  const char **list = (const char **)calloc(count + 2, sizeof *list);
  for (size_t i = 0; list && i < count; i++)
    if (!abx__starts_with(variables[i], "GIT_PROTOCOL=")) list[kept++] = variables[i];
  if (list && command->wants_version_2 && !command->pushes) list[kept] = "GIT_PROTOCOL=version=2";
  return list;
}

/* As in git, a shell reads the user's own ssh command. */
static void list_words(const abx__ssh_remote *remote, const char *script, const char *port,
                       const char *service, const char **words) {
  if (script) *words++ = "/bin/sh", *words++ = "-c", *words++ = script;
  *words++ = "ssh";
  for (size_t i = 0; i < ABX__COUNT(options); i++) *words++ = options[i];
  if (remote->port) *words++ = "-p", *words++ = port;
  if (*remote->user) *words++ = "-l", *words++ = remote->user;
  *words++ = "--";
  *words++ = remote->host;
  *words = service;
}

int abx__ssh_start(abx_ctx *ctx, const abx__ssh_command *command,
                   void (*exited)(void *user, int status), void *user, abx__child **out,
                   abx__error *error) {
  const char *own = command->remote->ssh_command, *words[MAX_WORDS] = {0};
  char *service = remote_command(command), *script = own ? abx__format("%s \"$@\"", own) : NULL;
  char port[8];
  snprintf(port, sizeof port, "%u", command->remote->port);
  list_words(command->remote, script, port, service, words);

  abx__variables variables;
  int rc = abx__host_variables(&variables, false, error);
  const char **env = rc == 0 ? environment(command, variables.list) : NULL;
  if (rc == 0 && (!env || !service || (own && !script))) rc = abx__fail_memory(error);
  const int fds[] = {command->data, command->data, command->errors};
  abx__child_spec spec = {.argv = words, .env = env, .fds = fds, .fd_count = ABX__COUNT(fds)};
  if (rc == 0) rc = abx__child_start(ctx, &spec, exited, user, out, error);
  abx__variables_free(&variables);
  free((void *)env);
  free(service);
  free(script);
  return rc;
}
