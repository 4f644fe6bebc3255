/* From the kernel's hand-over to the mux: see wire/handshake.h. All that comes before the wait for
 * the host's greeting is saved in the template, and so is shared by every box. */
#include "guest/boot.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/random.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "core/fs.h"
#include "wire/handshake.h"

#define PORTS "/sys/class/virtio-ports"

enum { NANOSECONDS = 1000000000, PORT_TRIES = 6000, PORT_PAUSE_US = 5000 };

extern const guest_early *const __start_guest_earlys[] __attribute__((weak));
extern const guest_early *const __stop_guest_earlys[] __attribute__((weak));

static void mount_kernel_files(const char *type, const char *at, unsigned long flags) {
  if (mount(type, at, type, MS_NOSUID | flags, NULL) < 0)
    guest_die("cannot mount %s: %s", at, strerror(errno));
}

static void load_module(const char *name) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "/" ABX__BOOT_MODULES "/%s", name);
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  if (fd < 0 || (syscall(SYS_finit_module, fd, "", 0) < 0 && errno != EEXIST))
    guest_die("cannot load the kernel module %s: %s", name, strerror(errno));
  close(fd);
  unlink(path);
}

static int is_visible(const struct dirent *entry) { return entry->d_name[0] != '.'; }

static void load_modules(void) {
  struct dirent **entries = NULL;
  int count = scandir("/" ABX__BOOT_MODULES, &entries, is_visible, alphasort);
  for (int i = 0; i < count; i++) {
    load_module(entries[i]->d_name);
    free(entries[i]);
  }
  free(entries);
  rmdir("/" ABX__BOOT_MODULES);
}

static int try_port(void) {
  DIR *ports = opendir(PORTS);
  if (!ports) guest_die("this kernel has no virtio_console driver");
  int fd = -1;
  for (struct dirent *entry; fd < 0 && (entry = readdir(ports));) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "/dev/%s", entry->d_name);
    if (is_visible(entry)) fd = open(path, O_RDWR | O_CLOEXEC);
  }
  closedir(ports);
  return fd;
}

/* The VMM announces its one port a moment after the driver loads. */
static int open_channel(void) {
  for (int i = 0; i < PORT_TRIES; i++) {
    int fd = try_port();
    if (fd >= 0) return fd;
    usleep(PORT_PAUSE_US);
  }
  guest_die("found no virtio-serial port; the kernel needs ACPI and virtio_mmio");
}

static void say(int channel, const char *word) {
  if (abx__write_all(channel, word, ABX__BOOT_WORD_SIZE) < 0)
    guest_die("cannot reach the host: %s", strerror(errno));
}

/* Every clone starts with the same generator, and would keep it until the next scheduled reseed. */
static void reseed(int random_fd, const uint8_t *seed) {
  struct {
    int bits, size;
    uint8_t bytes[ABX__BOOT_SEED_SIZE];
  } entropy = {.bits = 8 * ABX__BOOT_SEED_SIZE, .size = ABX__BOOT_SEED_SIZE};
  memcpy(entropy.bytes, seed, sizeof entropy.bytes);
  if (ioctl(random_fd, RNDADDENTROPY, &entropy) < 0 || ioctl(random_fd, RNDRESEEDCRNG) < 0)
    guest_die("cannot seed the random number generator: %s", strerror(errno));
  explicit_bzero(&entropy, sizeof entropy);
}

static void set_time(uint64_t nanoseconds) {
  struct timespec now = {.tv_sec = (time_t)(nanoseconds / NANOSECONDS),
                         .tv_nsec = (long)(nanoseconds % NANOSECONDS)};
  if (clock_settime(CLOCK_REALTIME, &now) < 0)
    guest_die("cannot set the time: %s", strerror(errno));
}

static void await_greeting(int channel, int random_fd, int rehearsal) {
  uint8_t bytes[ABX__BOOT_GREETING_SIZE];
  if (abx__read_full(channel, bytes, sizeof bytes) != (ssize_t)sizeof bytes ||
      memcmp(bytes, ABX__BOOT_GREETING, ABX__BOOT_WORD_SIZE) != 0)
    guest_die("the host did not greet us");
  abx__close(&rehearsal);
  abx__cur greeting = abx__cur_of(bytes + ABX__BOOT_WORD_SIZE, sizeof bytes - ABX__BOOT_WORD_SIZE);
  reseed(random_fd, abx__cur_take(&greeting, ABX__BOOT_SEED_SIZE));
  set_time(abx__cur_u64(&greeting));
  uint32_t disks = abx__cur_u32(&greeting);
  guest_disks_attach(disks, abx__cur_u32(&greeting));
  explicit_bzero(bytes, sizeof bytes);
}

int guest_boot(void) {
  mount_kernel_files("devtmpfs", "/dev", 0);
  mount_kernel_files("proc", "/proc", MS_NODEV | MS_NOEXEC);
  mount_kernel_files("sysfs", "/sys", MS_NODEV | MS_NOEXEC);
  load_modules();
  guest_disks_park();
  for (const guest_early *const *step = __start_guest_earlys; step != __stop_guest_earlys; step++)
    (*step)->run();

  int rehearsal = guest_rehearsal_prepare();
  int channel = open_channel();
  int random_fd = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
  say(channel, ABX__BOOT_PARKED);
  await_greeting(channel, random_fd, rehearsal);
  close(random_fd);
  say(channel, ABX__BOOT_READY);
  return channel;
}
