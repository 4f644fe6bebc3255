/* What a VMM has to offer. A back end describes a command line and speaks the VMM's control
 * protocol; starting the process, templates, deadlines and the guest's handshake are shared. */
#pragma once

#include "core/fs.h"
#include "vm/dialog.h"
#include "vm/vm.h"

typedef struct abx__backend abx__backend;

/* All that a template depends on. */
typedef struct abx__machine {
  const abx__backend *backend;
  char program[PATH_MAX];
  bool kvm;
  uint32_t cpus;
  uint64_t memory;
  const char *boot_identity;
} abx__machine;

/* A guest that waits for its greeting, less its memory. */
typedef struct abx__saved {
  abx__buf devices;
  uint32_t vmm_version;
} abx__saved;

/* The sockets between us and a VMM. */
enum { ABX__VMM_CONTROL, ABX__VMM_CHANNEL, ABX__VMM_FRAMES, ABX__VMM_CONSOLE, ABX__VMM_ERRORS };
enum { ABX__VMM_SOCKETS = ABX__VMM_ERRORS + 1 };

typedef struct abx__open_disk {
  int fd;
  bool read_only;
  uint64_t size;
} abx__open_disk;

/* One run of a VMM. It is given descriptors, never paths. */
typedef struct abx__launch {
  const abx__machine *machine;
  /* NULL: boot, with `memory` as the guest's RAM. Else restore, with a private view of `memory`,
   * which is read-only. */
  const abx__saved *saved;
  int memory, kernel, initramfs;
  uint32_t tsc_khz;
  abx__open_disk disks[ABX__MAX_DISKS];
  size_t disk_count;
} abx__launch;

typedef struct abx__command {
  abx__buf words; /* the arguments, each with its NUL */
  int fds[ABX__MAX_DISKS + 16];
  size_t fd_count;
  bool memory_through_stdin; /* see vm/confine.h */
} abx__command;

struct abx__backend {
  const char *name, *title, *program;
  const char *install; /* tells the user how to get it */
  uint32_t revision;   /* raised whenever a change to the back end outdates its templates */
  bool can_emulate;
  /* Judges the first line that `program --version` prints. */
  int (*check_version)(const char *line, abx__error *error);
  /* Fills a zeroed `out`. `sockets` are the VMM's ends. */
  void (*command)(const abx__launch *launch, const int sockets[ABX__VMM_SOCKETS],
                  abx__command *out);

  /* Blocking, on the control socket. After `save` the VMM is killed. After `restore` it runs, and
   * has told the guest the size of each writable disk. */
  int (*save)(abx__dialog *dialog, int control, abx__saved *out, abx__error *error);
  int (*restore)(abx__dialog *dialog, int control, const abx__launch *launch, abx__error *error);

  /* For a running VM: whether a line from the control socket says that it has paused because the
   * host's disk is full, and what to send to make it try again. */
  bool (*says_disk_full)(const char *line, size_t len);
  const char *proceed;
};

extern const abx__backend abx__qemu_backend;

/* `name` NULL: the best one that is installed. */
int abx__backend_find(const char *name, abx__machine *machine, abx__error *error);
/* Tells this build of the VMM, on this processor, from any other. */
void abx__backend_stamp(const abx__machine *machine, abx__buf *out);
