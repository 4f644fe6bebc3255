/* Reads the kernel's log for the lines of its OOM killer. */
#include "guest/oom.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "guest/boot/boot.h"

enum { MAX_RECORD = 8192, KERNEL_PRIORITIES = 8 };

static guest_watch kernel_log;
static void (*listener)(const char *name);

/* A record is "PRIORITY,SEQUENCE,TIME,FLAGS;TEXT". A cgroup's own limit gives another text. */
static void read_record(const char *record) {
  char name[16];
  if (strtol(record, NULL, 10) < KERNEL_PRIORITIES &&
      sscanf(record, "%*[^;];Out of memory: Killed process %*d (%15[^)]", name) == 1)
    listener(name);
}

void guest_oom_catch_up(void) {
  static char record[MAX_RECORD];
  for (;;) {
    ssize_t len = read(kernel_log.fd, record, sizeof record - 1);
    if (len < 0 && errno == EPIPE) continue; /* the log has overrun us */
    if (len <= 0) return;
    record[len] = '\0';
    if (listener) read_record(record);
  }
}

static void on_readable(void *user, uint32_t events) {
  (void)user, (void)events;
  guest_oom_catch_up();
}

void guest_oom_listen(void (*killed)(const char *name)) {
  listener = killed;
  if (kernel_log.fd >= 0) guest_watch_set(&kernel_log, EPOLLIN);
}

static void open_log(void) {
  kernel_log = (guest_watch){open("/dev/kmsg", O_RDONLY | O_NONBLOCK | O_CLOEXEC), on_readable};
  lseek(kernel_log.fd, 0, SEEK_END);
}

GUEST_EARLY(oom, .run = open_log);
