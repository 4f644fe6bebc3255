/* Runs the guest agent's event loop over the channel, watched descriptors and children. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/reboot.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guest/activity/process_log.h"
#include "guest/boot/boot.h"
#include "os/arch.h"

enum { MAX_DESCRIPTORS = 1 << 20, CHANNEL_CHUNK = 256 * 1024, PAGE = ABX__ARCH_GUEST_PAGE };

extern const guest_service *const __start_guest_services[], *const __stop_guest_services[];

typedef struct child {
  abx__node node;
  pid_t pid;
  void (*exited)(void *user, int status);
  void (*stopped)(void *user);
  void *user;
} child;

static int epoll_fd = -1;
static struct epoll_event batch[64];
static int batch_count;
static bool watch_removed;
static abx__list children;
static abx__mux *mux;
static guest_watch channel_watch, signal_watch;
static abx__stream *parking;

const abx__error guest_new_host = {ABX_ESTALE, "the guest has a new host"};

void guest_die(const char *format, ...) {
  char text[512];
  va_list args;
  va_start(args, format);
  vsnprintf(text, sizeof text, format, args);
  va_end(args);
  fprintf(stderr, "agentbox agent: %s\n", text);
  reboot(RB_AUTOBOOT); /* no VMM of ours reboots */
  _exit(1);
}

void guest_watch_set(guest_watch *watch, uint32_t events) {
  if (events == watch->events) return;
  int action = !events ? EPOLL_CTL_DEL : watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
  struct epoll_event wanted = {.events = events, .data.ptr = watch};
  if (epoll_ctl(epoll_fd, action, watch->fd, &wanted) < 0)
    guest_die("cannot watch a descriptor: %s", strerror(errno));
  watch->events = events;
  watch_removed |= !events;
  for (int i = 0; !events && i < batch_count; i++) {
    if (batch[i].data.ptr == watch) batch[i].data.ptr = NULL;
  }
}

pid_t guest_fork(void (*exited)(void *user, int status), void *user) {
  child *record = malloc(sizeof *record);
  pid_t pid = record ? fork() : -1;
  if (pid > 0) {
    *record = (child){.pid = pid, .exited = exited, .user = user};
    abx__list_append(&children, &record->node);
    return pid;
  }
  free(record);
  if (pid == 0) {
    sigset_t none;
    sigemptyset(&none);
    signal(SIGPIPE, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);
  }
  return pid;
}

static child *find_child(pid_t pid) {
  for (abx__node *node = children.first; node; node = node->next)
    if (ABX__OWNER(node, child, node)->pid == pid) return ABX__OWNER(node, child, node);
  return NULL;
}

void guest_watch_stops(pid_t pid, void (*stopped)(void *user)) {
  child *record = find_child(pid);
  if (record) record->stopped = stopped;
}

/* Orphans come here too, as this is process 1. */
static void reap(void *user, uint32_t events) {
  (void)user, (void)events;
  struct signalfd_siginfo info;
  if (read(signal_watch.fd, &info, sizeof info) < 0) return;
  int status;
  for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;) {
    child *record = find_child(pid);
    if (!record) continue;
    if (!WIFSTOPPED(status)) guest_process_log_reaped(pid, status);
    if (WIFSTOPPED(status)) {
      if (record->stopped) record->stopped(record->user);
      continue;
    }
    abx__list_remove(&record->node);
    if (record->exited) record->exited(record->user, status);
    free(record);
  }
}

static void accept_stream(void *user, abx__stream *stream, const char *name, abx__cur request) {
  (void)user;
  for (const guest_service *const *at = __start_guest_services; at < __stop_guest_services; at++) {
    if (strcmp((*at)->name, name) != 0) continue;
    if ((*at)->open)
      (*at)->open(stream, request);
    else
      guest_run_child(stream, request, (*at)->run, NULL);
    return;
  }
  abx__error error;
  abx__fail(&error, ABX_ENOTSUP, "the guest has no service '%s'", name);
  abx__stream_close(stream, &error);
}

/* A virtio-serial port gives one page to a read, but fills a vector until it gives less. */
static ssize_t read_pages(int fd, uint8_t *chunk) {
  static struct iovec pages[CHANNEL_CHUNK / PAGE];
  for (size_t i = 0; !pages[ABX__COUNT(pages) - 1].iov_base; i++)
    pages[i] = (struct iovec){chunk + i * PAGE, PAGE};
  return readv(fd, pages, ABX__COUNT(pages));
}

static void read_channel(void *user, uint32_t events) {
  (void)user;
  static uint8_t chunk[CHANNEL_CHUNK];
  if (events == EPOLLOUT) return;
  abx__error error;
  ssize_t count = read_pages(channel_watch.fd, chunk);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (count <= 0) guest_die("the host has gone");
  if (abx__mux_feed(mux, chunk, (size_t)count, &error) < 0) guest_die("the host: %s", error.text);
}

void guest_send_now(void) {
  const abx__buf *output = abx__mux_output(mux);
  while (output->len && !output->bad) {
    ssize_t count = write(channel_watch.fd, output->data, output->len);
    if (count <= 0) break;
    abx__mux_sent(mux, (size_t)count);
  }
  if (output->bad) guest_die("out of memory");
  guest_watch_set(&channel_watch, EPOLLIN | (output->len ? EPOLLOUT : 0U));
}

/* The loop looks for output before each wait. */
static void ignore_wake(void *user) { (void)user; }

static void begin_mux(void) {
  mux = abx__mux_new(&(abx__mux_events){.wake = ignore_wake, .accept = accept_stream}, NULL);
  if (!mux) guest_die("out of memory");
}

void guest_park(abx__stream *stream) { parking = stream; }

/* The channel blocks meanwhile. The stream's close is the last thing that the host hears. */
static void park(void) {
  bool same_host;
  fcntl(channel_watch.fd, F_SETFL, 0);
  guest_send_now();
  abx__stream_close(parking, NULL);
  parking = NULL;
  guest_send_now();
  guest_watch_set(&channel_watch, 0);
  channel_watch.fd = guest_await_host(channel_watch.fd, &same_host);
  fcntl(channel_watch.fd, F_SETFL, O_NONBLOCK);
  if (same_host) return;
  abx__mux_end(mux, &guest_new_host);
  begin_mux();
}

static void prepare_loop(void) {
  sigset_t child_signal;
  sigemptyset(&child_signal);
  sigaddset(&child_signal, SIGCHLD);
  sigprocmask(SIG_BLOCK, &child_signal, NULL);
  setrlimit(RLIMIT_NOFILE, &(struct rlimit){MAX_DESCRIPTORS, MAX_DESCRIPTORS});
  epoll_fd = epoll_create1(EPOLL_CLOEXEC);
  begin_mux();
  signal_watch =
      (guest_watch){.fd = signalfd(-1, &child_signal, SFD_CLOEXEC | SFD_NONBLOCK), .ready = reap};
  guest_watch_set(&signal_watch, EPOLLIN);
}

GUEST_EARLY(loop, .run = prepare_loop);

/* A task may meanwhile free a watch that is in the batch. The other events then come again. */
static void wait_for_batch(void) {
  watch_removed = false;
  guest_unlock();
  int count = epoll_wait(epoll_fd, batch, ABX__COUNT(batch), -1);
  guest_lock();
  batch_count = watch_removed ? 0 : count;
}

void guest_serve(int channel) {
  fcntl(channel, F_SETFL, O_NONBLOCK);
  channel_watch = (guest_watch){.fd = channel, .ready = read_channel};
  guest_lock();
  for (;;) {
    if (parking) park();
    wait_for_batch();
    for (int i = 0; i < batch_count; i++) {
      guest_watch *watch = batch[i].data.ptr;
      if (watch) watch->ready(watch->user, batch[i].events);
    }
    batch_count = 0;
  }
}
