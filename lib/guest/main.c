/* Holds the guest program's entry point. */
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest/guest.h"

extern const guest_applet *const __start_guest_applets[] __attribute__((weak));
extern const guest_applet *const __stop_guest_applets[] __attribute__((weak));

int main(int argc, char **argv) {
  const char *path = argc ? argv[0] : "";
  const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
  for (const guest_applet *const *at = __start_guest_applets; at < __stop_guest_applets; at++) {
    if (strcmp((*at)->name, name) == 0) return (*at)->main(argc, argv);
  }
  if (getpid() != 1 || geteuid() != getuid()) {
    fprintf(stderr, "this program runs only as the first process of a box\n");
    return 1;
  }
  umask(022);
  signal(SIGPIPE, SIG_IGN);
  guest_serve(guest_boot());
}
