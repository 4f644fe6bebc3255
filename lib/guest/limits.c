/* Gives the guest the kernel limits and devices that programs find on a developer's machine. The
 * kernel's own defaults are lower, or follow the size of the memory, which is small in a guest. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "core/fs.h"
#include "guest/boot/boot.h"

void guest_sysctl(const char *setting, const char *value) {
  char path[96];
  snprintf(path, sizeof path, "/proc/sys/%s", setting);
  int fd = open(path, O_WRONLY | O_CLOEXEC);
  if (fd >= 0) abx__write_all(fd, value, strlen(value));
  abx__close(&fd);
}

static void raise_limits(void) {
  static const char *const settings[][2] = {
      {"fs/inotify/max_user_watches", "524288"},
      {"fs/inotify/max_user_instances", "1024"},
      {"fs/file-max", "9223372036854775807"},
      {"vm/max_map_count", "1048576"},
      {"kernel/pid_max", "4194304"},
      {"net/unix/max_dgram_qlen", "512"},
  };
  for (size_t i = 0; i < ABX__COUNT(settings); i++) guest_sysctl(settings[i][0], settings[i][1]);
  chmod("/dev/net/tun", 0666);
  mkdir("/dev/mqueue", 0755);
  mount("mqueue", "/dev/mqueue", "mqueue", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL);
}

GUEST_EARLY(limits, .run = raise_limits);
