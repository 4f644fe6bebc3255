/* Declares the guest agent, which is process 1 of the VM and is linked statically with only libc,
 * core/{buf,error,fs,text} and wire/mux. Its loop is one thread around epoll. That thread also
 * serves FUSE, so it must never block or touch a file that a mount might be behind; such work goes
 * in a child, or in a task. */
#pragma once

#include <sys/types.h>

#include "wire/mux.h"

/* What the host can open a stream to. Give one of the two functions. */
typedef struct guest_service {
  const char *name;
  /* In the agent itself. Must listen to the stream or close it. */
  void (*open)(abx__stream *stream, abx__cur request);
  /* In a forked child, as root, with the stream as the blocking socket `fd`. What it returns closes
   * the stream. It is killed if the host closes first. */
  int (*run)(abx__cur request, int fd, abx__error *error);
} guest_service;

/* What this program does when it is not process 1 and is called by `name`. */
typedef struct guest_applet {
  const char *name;
  int (*main)(int argc, char **argv);
} guest_applet;

/* The linker collects these, as in GUEST_SERVICE(exec, .name = "exec", .open = open_exec). */
#define GUEST_REGISTER(type, id, ...)                                                    \
  static const type type##_##id = {__VA_ARGS__};                                         \
  static const type *const type##_entry_##id __attribute__((used, section(#type "s"))) = \
      &type##_##id
#define GUEST_SERVICE(id, ...) GUEST_REGISTER(guest_service, id, __VA_ARGS__)
#define GUEST_APPLET(id, ...) GUEST_REGISTER(guest_applet, id, __VA_ARGS__)

/* Brings the machine up (/dev, /proc, /sys, drivers), waits where a template is taken, and greets
 * the host. Returns the channel, with the next byte on it belonging to the mux. */
int guest_boot(void);
/* Serves the channel for ever. */
_Noreturn void guest_serve(int channel);
/* Waits for a greeting as guest_boot() does. Returns the channel, which may be a new one. */
int guest_await_host(int channel, bool *same_host);
/* Brings the channel to rest at the end of this loop iteration: see wire/park.h. */
void guest_park(abx__stream *stream);
/* The error that closes each stream in a copy of the guest. Compare its address. */
extern const abx__error guest_new_host;
/* Says why on the console and ends the VM. */
_Noreturn void guest_die(const char *format, ...) ABX__PRINTF(1, 2);

/* Embed it, zeroed. `events` are EPOLLIN and EPOLLOUT; set them to 0 before closing `fd` or freeing
 * the watch, which is safe in any callback. */
typedef struct guest_watch {
  int fd;
  void (*ready)(void *user, uint32_t events);
  void *user;
  uint32_t events;
} guest_watch;
void guest_watch_set(guest_watch *watch, uint32_t events);
/* Sends what the streams have queued, as the loop does before it waits. Not from a stream's event.
 */
void guest_send_now(void);

/* Work that may block, on a thread of its own. Both functions are called with the agent's one lock,
 * which the loop also holds unless it waits. `done` may free the task. */
typedef struct guest_task {
  void (*run)(void *user), (*done)(void *user);
  void *user;
  bool running; /* from its start until `run` returns */
  abx__node node;
} guest_task;
/* How long a task waits for more of the same work, which spares the loop from starting another. */
enum { GUEST_TASK_LINGER_MS = 10 };
void guest_task_start(guest_task *task);
/* For `run`, around each call that may block. Unlocking first does guest_send_now(). */
void guest_unlock(void);
void guest_lock(void);
/* Starts a detached thread that takes no signals. */
bool guest_start_thread(void *(*run)(void *));

/* Mounts /dev/vd('a' + disk), as mount() does. */
int guest_mount_disk(uint8_t disk, const char *folder, bool read_only);

/* As fork(), with default signals in the child. `exited` gets the wait status. */
pid_t guest_fork(void (*exited)(void *user, int status), void *user);
/* Calls `stopped`, with the same `user`, whenever a signal stops that child. */
void guest_watch_stops(pid_t pid, void (*stopped)(void *user));
/* Joins a byte pipe to the socket `fd`, which it takes, until both directions have ended. */
void guest_bridge(abx__stream *stream, int fd);
/* Runs `run` as a forked service would be. `after`, unless NULL, then runs in the agent itself if
 * it succeeded. */
void guest_run_child(abx__stream *stream, abx__cur request,
                     int (*run)(abx__cur request, int fd, abx__error *error),
                     int (*after)(abx__error *error));

/* In a child: becomes `user` ("name", "uid" or either with ":group") with its groups, and sets
 * HOME, USER and LOGNAME unless they are set. */
int guest_become(const char *user, abx__error *error);

/* Holds a cgroup for each command. */
#define GUEST_COMMAND_GROUPS "/sys/fs/cgroup/agentbox"
