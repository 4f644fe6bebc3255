/* Boots the guest agent, from the kernel's hand-over until the mux runs; see wire/handshake.h. All
 * that comes before the wait for the host's greeting is saved in the template, and so is shared by
 * every box. */
#include "guest/boot/boot.h"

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
#include "guest/launch.h"
#include "wire/handshake.h"
#include "wire/park.h"

enum { NANOSECONDS = 1000000000, REST_US = 20000, QUIET_RESTS = 4, MAX_RESTS = 100 };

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

static void say(int channel, const char *word) {
  if (abx__write_all(channel, word, ABX__BOOT_WORD_SIZE) < 0)
    guest_die("cannot reach the host: %s", strerror(errno));
}

/* Every clone starts with the same generator, and would keep it until the next scheduled reseed. */
static void reseed(int fd, const uint8_t *seed) {
  struct {
    int bits, size;
    uint8_t bytes[ABX__BOOT_SEED_SIZE];
  } entropy = {.bits = 8 * ABX__BOOT_SEED_SIZE, .size = ABX__BOOT_SEED_SIZE};
  memcpy(entropy.bytes, seed, sizeof entropy.bytes);
  if (ioctl(fd, RNDADDENTROPY, &entropy) < 0 || ioctl(fd, RNDRESEEDCRNG) < 0)
    guest_die("cannot seed the random number generator: %s", strerror(errno));
  explicit_bzero(&entropy, sizeof entropy);
}

static void set_time(uint64_t nanoseconds) {
  struct timespec now = {.tv_sec = (time_t)(nanoseconds / NANOSECONDS),
                         .tv_nsec = (long)(nanoseconds % NANOSECONDS)};
  if (clock_settime(CLOCK_REALTIME, &now) < 0)
    guest_die("cannot set the time: %s", strerror(errno));
}

/* Stays open, since later on the root's /dev is the commands' to change. */
static int random_fd = -1;

static int await_greeting(int channel, int rehearsal, bool *same_host) {
  uint8_t bytes[ABX__BOOT_GREETING_SIZE];
  channel = guest_channel_receive(channel, bytes, sizeof bytes);
  *same_host = memcmp(bytes, ABX__BOOT_CONTINUE, ABX__BOOT_WORD_SIZE) == 0;
  if (!*same_host && memcmp(bytes, ABX__BOOT_GREETING, ABX__BOOT_WORD_SIZE) != 0)
    guest_die("the host did not greet us");
  abx__close(&rehearsal);
  abx__cur greeting = abx__cur_of(bytes + ABX__BOOT_WORD_SIZE, sizeof bytes - ABX__BOOT_WORD_SIZE);
  reseed(random_fd, abx__cur_take(&greeting, ABX__BOOT_SEED_SIZE));
  set_time(abx__cur_u64(&greeting));
  uint32_t disks = abx__cur_u32(&greeting);
  guest_disks_attach(disks, abx__cur_u32(&greeting));
  explicit_bzero(bytes, sizeof bytes);
  say(channel, ABX__BOOT_READY);
  return channel;
}

int guest_await_host(int channel, bool *same_host) {
  return await_greeting(channel, -1, same_host);
}

/* Work that is unfinished when the template is saved would be repeated in every clone. */
static void come_to_rest(void) {
  int fd = open("/proc/loadavg", O_RDONLY | O_CLOEXEC);
  for (int rests = 0, quiet = 0; quiet < QUIET_RESTS && rests < MAX_RESTS; rests++) {
    char load[64] = "";
    usleep(REST_US);
    bool only_we_run = pread(fd, load, sizeof load - 1, 0) <= 0 || strstr(load, " 1/");
    quiet = only_we_run ? quiet + 1 : 0;
  }
  abx__close(&fd);
}

int guest_boot(void) {
  mount_kernel_files("devtmpfs", "/dev", 0);
  mount_kernel_files("proc", "/proc", MS_NODEV | MS_NOEXEC);
  mount_kernel_files("sysfs", "/sys", MS_NODEV | MS_NOEXEC);
  load_modules();
  guest_disks_park();
  if (guest_uses_vsock()) guest_tap_start();
  for (const guest_early *const *step = __start_guest_earlys; step != __stop_guest_earlys; step++)
    (*step)->run();

  bool has_root = guest_disks_have_layer();
  if (has_root) guest_root_premount();
  int rehearsal = guest_rehearsal_prepare(has_root);
  if (has_root) guest_launch_spare();
  random_fd = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
  if (has_root) come_to_rest();
  return await_greeting(guest_channel_open(), rehearsal, &(bool){false});
}
