/* Provides sudo for images that have not set up their own. The box is the boundary, so it asks
 * nothing. */
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/text.h"
#include "guest/guest.h"

typedef struct sudo_options {
  const char *user, *group, *folder;
  bool shell, login, keep_home, only_check;
} sudo_options;

static const char usage[] =
    "usage: sudo [-u USER] [-g GROUP] [-D FOLDER] [-E] [-i | -s] [NAME=VALUE...] [COMMAND...]\n";

/* Returns an exit status, or -1 to go on. */
static int parse(int argc, char **argv, sudo_options *out) {
  static const struct option names[] = {
      {"user", required_argument, NULL, 'u'},  {"group", required_argument, NULL, 'g'},
      {"chdir", required_argument, NULL, 'D'}, {"preserve-env", optional_argument, NULL, 'E'},
      {"login", no_argument, NULL, 'i'},       {"shell", no_argument, NULL, 's'},
      {"set-home", no_argument, NULL, 'H'},    {"non-interactive", no_argument, NULL, 'n'},
      {"stdin", no_argument, NULL, 'S'},       {"validate", no_argument, NULL, 'v'},
      {"help", no_argument, NULL, 'h'},        {0}};
  for (int option; (option = getopt_long(argc, argv, "+u:g:D:p:AEHKSiklnsvh", names, NULL)) > 0;) {
    if (option == 'u') out->user = optarg + (optarg[0] == '#');
    if (option == 'g') out->group = optarg + (optarg[0] == '#');
    if (option == 'D') out->folder = optarg;
    if (option == 'E' || option == 'H') out->keep_home = option == 'E';
    if (option == 'i') out->login = true;
    if (option == 'i' || option == 's') out->shell = true;
    if (strchr("Kklv", option)) out->only_check = true;
    if (option == 'h') return fputs(usage, stdout), 0;
    if (option == '?') return fputs(usage, stderr), 1;
  }
  return -1;
}

static int set_number(const char *name, unsigned number) {
  char text[16];
  snprintf(text, sizeof text, "%u", number);
  return setenv(name, text, 1);
}

/* The rest of the environment stays, since it is how tools find the box's CA. */
static int become(const sudo_options *options, abx__error *error) {
  const char *caller = getenv("USER");
  if (caller) setenv("SUDO_USER", caller, 1);
  set_number("SUDO_UID", getuid());
  set_number("SUDO_GID", getgid());
  if (!options->keep_home) unsetenv("HOME");
  unsetenv("USER");
  unsetenv("LOGNAME");
  unsetenv("XDG_RUNTIME_DIR");
  if (setuid(0) != 0) return abx__fail_errno(error, "cannot become root");
  char *user = abx__format("%s%s%s", options->user, options->group ? ":" : "",
                           options->group ? options->group : "");
  int rc = user ? guest_become(user, error) : abx__fail_memory(error);
  free(user);
  ABX__TRY(rc);
  const char *folder = options->folder ? options->folder : options->login ? getenv("HOME") : NULL;
  if (folder && chdir(folder) != 0) return abx__fail_errno(error, "cannot enter %s", folder);
  return 0;
}

static void exec_shell(const sudo_options *options, char **command, size_t count) {
  char **argv = calloc(count + 5, sizeof(char *));
  char *shell = getenv("SHELL");
  if (!argv) return;
  if (!shell) shell = "/bin/sh";
  argv[0] = shell;
  if (count > 0) {
    argv[1] = options->login ? "-lc" : "-c";
    argv[2] = "\"$@\"";
    argv[3] = shell;
    memcpy(argv + 4, command, count * sizeof(char *));
  } else if (options->login) {
    argv[1] = "-l";
  }
  execv(shell, argv);
  free(argv);
}

static int sudo_main(int argc, char **argv) {
  sudo_options options = {.user = "root"};
  int status = parse(argc, argv, &options);
  if (status >= 0) return status;
  char **command = argv + optind, **assignments = command;
  while (*command && (*command)[strcspn(*command, "=/")] == '=') command++;
  if (!*command && !options.shell) return options.only_check ? 0 : (fputs(usage, stderr), 1);

  abx__error error;
  if (become(&options, &error) < 0) {
    fprintf(stderr, "sudo: %s\n", error.text);
    return 1;
  }
  for (; assignments < command; assignments++) putenv(*assignments);
  if (options.shell)
    exec_shell(&options, command, (size_t)(argv + argc - command));
  else
    execvp(command[0], command);
  fprintf(stderr, "sudo: %s: %s\n", *command ? *command : "shell",
          errno == ENOENT ? "command not found" : strerror(errno));
  return 1;
}

GUEST_APPLET(sudo, .name = "sudo", .main = sudo_main);
