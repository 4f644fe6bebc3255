/* Reads the kernel's process events, and looks up each program that starts.
 *
 * An event has only a process id, and the arguments go when the process does. So each CPU has a
 * real-time thread that gets the events of that CPU, and which runs before the new program does. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/connector.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/fs.h"
#include "guest/activity/process_log.h"
#include "wire/process_log.h"

enum { EVENT_AT = NLMSG_HDRLEN + sizeof(struct cn_msg) };
enum { QUEUE_BYTES = 4 << 20, PIPE_BYTES = 1 << 20, STACK_BYTES = 128 << 10, ENTRIES_FD = 3 };
enum { MAX_FOLDER = 1000, MAX_ARGUMENTS = 3000 };

#define LOAD(member) \
  BPF_STMT(BPF_LD | BPF_W | BPF_ABS, EVENT_AT + offsetof(struct proc_event, member))
/* A filter loads words in network order. */
#define REQUIRE(value) \
  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, htonl(value), 1, 0), BPF_STMT(BPF_RET | BPF_K, 0)
#define ACCEPT BPF_STMT(BPF_RET | BPF_K, UINT32_MAX)

static int proc_folder = -1;

static int open_events(struct sock_filter *filter, unsigned short count, int flags) {
  struct sock_fprog program = {count, filter};
  struct sockaddr_nl group = {.nl_family = AF_NETLINK, .nl_groups = CN_IDX_PROC};
  int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | flags, NETLINK_CONNECTOR);
  if (setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program) < 0 ||
      setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &(int){QUEUE_BYTES}, sizeof(int)) < 0 ||
      bind(fd, (struct sockaddr *)&group, sizeof group) < 0)
    abx__close(&fd);
  return fd;
}

/* The exit of a thread is left out. */
int guest_exit_events_open(void) {
  struct sock_filter filter[] = {LOAD(what),
                                 REQUIRE(PROC_EVENT_EXIT),
                                 LOAD(event_data.exit.process_pid),
                                 BPF_STMT(BPF_MISC | BPF_TAX, 0),
                                 LOAD(event_data.exit.process_tgid),
                                 BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_X, 0, 1, 0),
                                 BPF_STMT(BPF_RET | BPF_K, 0),
                                 ACCEPT};
  return open_events(filter, ABX__COUNT(filter), SOCK_NONBLOCK);
}

bool guest_process_events_enable(int fd, bool enabled) {
  uint32_t operation = enabled ? PROC_CN_MCAST_LISTEN : PROC_CN_MCAST_IGNORE;
  uint8_t message[EVENT_AT + sizeof operation];
  struct nlmsghdr outer = {.nlmsg_len = sizeof message, .nlmsg_type = NLMSG_DONE};
  struct cn_msg inner = {.id = {CN_IDX_PROC, CN_VAL_PROC}, .len = sizeof operation};
  memcpy(message, &outer, sizeof outer);
  memcpy(message + NLMSG_HDRLEN, &inner, sizeof inner);
  memcpy(message + EVENT_AT, &operation, sizeof operation);
  return send(fd, message, sizeof message, 0) == sizeof message;
}

bool guest_process_event_read(int fd, struct proc_event *event) {
  uint8_t message[EVENT_AT + sizeof *event] = {0};
  if (recv(fd, message, sizeof message, 0) < 0) return false;
  memcpy(event, message + EVENT_AT, sizeof *event);
  return true;
}

void guest_process_entry_add(abx__buf *out, uint8_t type, uint32_t pid, const abx__buf *body) {
  abx__buf_u8(out, type);
  abx__buf_u32(out, pid);
  abx__buf_blob(out, body->len ? body->data : (const uint8_t *)"", body->len);
}

static size_t read_about(pid_t pid, const char *name, char *out, size_t size) {
  char path[32];
  snprintf(path, sizeof path, "%d/%s", pid, name);
  int fd = openat(proc_folder, path, O_RDONLY);
  ssize_t len = fd < 0 ? 0 : read(fd, out, size);
  abx__close(&fd);
  return len < 0 ? 0 : (size_t)len;
}

/* A process that has exited after all may still have its name. */
static void describe(pid_t pid, abx__buf *body) {
  char path[32], folder[MAX_FOLDER] = "", arguments[MAX_ARGUMENTS + 1];
  size_t len = read_about(pid, "cmdline", arguments, sizeof arguments);
  bool is_truncated = len == 0 || len > MAX_ARGUMENTS;
  if (len == 0 && (len = read_about(pid, "comm", arguments, sizeof arguments)) > 0) len--;
  snprintf(path, sizeof path, "%d/cwd", pid);
  if (readlinkat(proc_folder, path, folder, sizeof folder - 1) < 0) *folder = '\0';
  abx__buf_u8(body, is_truncated);
  abx__buf_string(body, folder);
  abx__buf_add(body, arguments, len);
}

static void *watch_cpu(void *number) {
  uint32_t cpu = (uint32_t)(uintptr_t)number;
  struct sock_filter filter[] = {LOAD(what), REQUIRE(PROC_EVENT_EXEC), LOAD(cpu), REQUIRE(cpu),
                                 ACCEPT};
  int fd = open_events(filter, ABX__COUNT(filter), 0);
  if (fd < 0) _exit(1);
  cpu_set_t own;
  CPU_ZERO(&own);
  CPU_SET(cpu, &own);
  sched_setaffinity(0, sizeof own, &own);
  for (abx__buf body = {0}, entry = {0};; abx__buf_clear(&body), abx__buf_clear(&entry)) {
    struct proc_event event;
    if (guest_process_event_read(fd, &event)) {
      pid_t pid = event.event_data.exec.process_tgid;
      describe(pid, &body);
      guest_process_entry_add(&entry, ABX__PROCESS_STARTED, (uint32_t)pid, &body);
    } else if (errno == ENOBUFS) {
      guest_process_entry_add(&entry, ABX__PROCESS_LOST, 0, &body);
    }
    if (!body.bad && !entry.bad) abx__write_all(ENTRIES_FD, entry.data, entry.len);
  }
}

static _Noreturn void run_watcher(int entries) {
  dup2(entries, ENTRIES_FD);
  syscall(SYS_close_range, ENTRIES_FD + 1, ~0U, 0);
  prctl(PR_SET_NAME, "process-log");
  proc_folder = open("/proc", O_PATH | O_DIRECTORY);
  sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1});
  pthread_t thread;
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, STACK_BYTES);
  for (long cpu = sysconf(_SC_NPROCESSORS_ONLN) - 1; cpu > 0; cpu--)
    if (pthread_create(&thread, &small, watch_cpu, (void *)cpu) != 0) _exit(1);
  watch_cpu(NULL);
  _exit(1);
}

int guest_exec_watcher_start(void) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) < 0) return -1;
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  fcntl(ends[0], F_SETPIPE_SZ, PIPE_BYTES);
  if (fork() == 0) run_watcher(ends[1]);
  close(ends[1]);
  return ends[0];
}
