/* Declares the interface that each VMM back end implements. A back end describes a command line and
 * speaks the VMM's control protocol; starting the process, templates, deadlines and the guest's
 * handshake are shared. */
#pragma once

#include "core/fs.h"
#include "vm/dialog.h"
#include "vm/folder.h"
#include "vm/vm.h"

typedef struct abx__backend abx__backend;

#define ABX__VMM_VERSION(major, minor) ((uint32_t)(major) << 8 | (uint32_t)(minor))
enum { ABX__VERSION_SIZE = 128, ABX__MAX_DEVICE_STATE = 64 << 20 };

/* All that a template depends on. */
typedef struct abx__machine {
  const abx__backend *backend;
  char program[PATH_MAX];
  bool kvm;
  uint32_t cpus;
  uint64_t memory;
  const char *boot_identity;
  uint32_t read_only_disks; /* a bit for each, where the back end `saves_disk_access` */
  uint64_t blank_size;      /* of the first disk, if the template has it mounted; else 0 */
} abx__machine;

/* A guest that waits for its greeting, less its memory. */
typedef struct abx__saved {
  abx__buf devices;
  abx__buf blank; /* vm/blank.h */
  uint32_t vmm_version;
  bool live; /* from `capture`: it has its disks already */
} abx__saved;

/* The sockets between us and a VMM. The last is a pipe. */
enum { ABX__VMM_CONTROL, ABX__VMM_CHANNEL, ABX__VMM_FRAMES, ABX__VMM_CONSOLE, ABX__VMM_ERRORS };
enum { ABX__VMM_SOCKETS = ABX__VMM_ERRORS + 1 };

typedef struct abx__open_disk {
  int fd;
  bool read_only;
  uint64_t size;
} abx__open_disk;

/* One run of a VMM. It is given descriptors, and no path but its working folder. */
typedef struct abx__launch {
  const abx__machine *machine;
  /* NULL: boot, with `memory` as the guest's RAM. Else restore, with a private view of `memory`,
   * which is read-only. */
  const abx__saved *saved;
  int memory, kernel, initramfs;
  uint32_t counter_khz;
  abx__open_disk disks[ABX__MAX_DISKS];
  size_t disk_count;
  /* For a back end that `uses_vsock`. */
  abx__vmm_folder folder; /* lasts as long as the VM */
  int no_disk;            /* an empty file that cannot grow */
} abx__launch;

typedef struct abx__command {
  abx__buf words; /* the arguments, each with its NUL */
  int fds[ABX__MAX_DISKS + 16];
  size_t fd_count;
  bool memory_through_stdin; /* see os/jail.h */
} abx__command;

/* A paused VM that is to be saved. */
typedef struct abx__capture {
  const abx__machine *machine;
  int pid, control, folder;
  int base;   /* the `memory` that it was restored from */
  int memory; /* an empty file, for the guest's RAM as it is now */
} abx__capture;

struct abx__backend {
  const char *name, *title, *program;
  const char *install; /* tells the user how to get it */
  uint32_t revision;   /* raised whenever a change to the back end outdates its templates */
  uint32_t oldest;     /* ABX__VMM_VERSION() */
  uint32_t max_cpus;
  bool can_emulate;
  bool uses_vsock; /* we connect the control socket, channel and frames: vm/backends/vsock.h */
  bool announces_all_disks;   /* not only the writable ones */
  bool saves_disk_access;     /* so a template serves one pattern of read-only disks */
  bool capture_hangs_up;      /* saving a VM ends its vsock connections, even if it goes on */
  const struct abx__api *api; /* if it `uses_vsock` */
  const char *reset_words;    /* if it fails with these, the guest has only reset the machine */
  /* Fills a zeroed `out`. `sockets` are the VMM's ends. */
  void (*command)(const abx__launch *launch, const int sockets[ABX__VMM_SOCKETS],
                  abx__command *out);

  /* Blocking, on the control socket. `boot` is NULL if the command line is enough. After `save`,
   * `launch->memory` holds the guest's RAM and the VMM is killed. After `restore` it runs, and has
   * announced the disks to the guest. */
  int (*boot)(abx__dialog *dialog, int control, const abx__launch *launch, abx__error *error);
  int (*save)(abx__dialog *dialog, int control, const abx__launch *launch, abx__saved *out,
              abx__error *error);
  int (*restore)(abx__dialog *dialog, int control, const abx__launch *launch, abx__error *error);

  /* Blocking, for a running VM whose guest waits for a greeting. After `pause` every write has
   * reached the disks. `capture` gives ABX_ENOTSUP if this host does not allow it. Where they are
   * NULL, a snapshot holds only disks. */
  int (*pause)(abx__dialog *dialog, const abx__capture *capture, abx__error *error);
  int (*capture)(abx__dialog *dialog, const abx__capture *capture, abx__saved *out,
                 abx__error *error);
  int (*resume)(abx__dialog *dialog, const abx__capture *capture, abx__error *error);

  /* For a running VM: whether a line from the control socket says that it has paused because the
   * host's disk is full, and what to send to make it try again. NULL if it would fail the
   * guest's write instead: vm/monitor.h then watches the free space. */
  bool (*says_disk_full)(const char *line, size_t len);
  const char *proceed;
};

extern const abx__backend abx__cloud_hypervisor_backend, abx__firecracker_backend,
    abx__qemu_backend;
/* The best first. */
enum { ABX__BACKENDS = 3 };
extern const abx__backend *const abx__backends[ABX__BACKENDS];

/* Sets `backend` and, if it is installed, `program`. */
int abx__backend_find(const abx__backend *backend, abx__machine *machine, abx__error *error);
/* Blocking. The first line that `program --version` prints, escaped. */
int abx__backend_version(abx__job *job, const abx__machine *machine, char line[ABX__VERSION_SIZE],
                         abx__error *error);
int abx__backend_check_version(const abx__backend *backend, const char *line, abx__error *error);
/* Tells this build of the VMM, on this processor, from any other. */
void abx__backend_stamp(const abx__machine *machine, abx__buf *out);
