/* Carries a FUSE mount's requests to the host's mount server, and its replies back. */
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest/boot/boot.h"

typedef struct pump {
  abx__stream *stream;
  guest_watch device;
  abx__buf partial; /* the start of a reply; the device takes only whole ones */
  abx__list unanswered;
  abx__node orphan; /* in `orphans`, while no host serves it */
  char folder[32];
} pump;

/* A request that a new host would have to get again. */
typedef struct pending {
  abx__node node;
  size_t len;
  uint8_t bytes[];
} pending;

static abx__list orphans;

static void remember(pump *self, const uint8_t *request, size_t len) {
  struct fuse_in_header header;
  memcpy(&header, request, sizeof header);
  if (header.opcode == FUSE_FORGET || header.opcode == FUSE_BATCH_FORGET ||
      header.opcode == FUSE_INTERRUPT)
    return;
  pending *added = malloc(sizeof *added + len);
  if (!added) guest_die("out of memory");
  *added = (pending){.len = len};
  memcpy(added->bytes, request, len);
  abx__list_append(&self->unanswered, &added->node);
}

/* The host answers in order. */
static void forget_oldest(pump *self) {
  abx__node *node = abx__list_pop(&self->unanswered);
  if (node) free(ABX__OWNER(node, pending, node));
}

/* Closing the device fails all that waits on the mount, which would otherwise hang. */
static void end_pump(pump *self) {
  guest_watch_set(&self->device, 0);
  close(self->device.fd);
  abx__buf_free(&self->partial);
  while (self->unanswered.first) forget_oldest(self);
  free(self);
}

static void on_request(void *user, uint32_t events) {
  (void)events;
  pump *self = user;
  static uint8_t request[FUSE_MIN_READ_BUFFER];
  ssize_t len = read(self->device.fd, request, sizeof request);
  if (len > 0) {
    remember(self, request, (size_t)len);
    abx__stream_send(self->stream, ABX__PIPE_DATA, request, (size_t)len);
    if (abx__stream_congested(self->stream)) guest_watch_set(&self->device, 0);
  } else if (errno == ENODEV) { /* unmounted */
    abx__stream_close(self->stream, NULL);
    end_pump(self);
  }
}

/* Returns how much of `data` was whole replies. */
static size_t deliver(pump *self, const uint8_t *data, size_t len) {
  size_t done = 0;
  struct fuse_out_header header;
  while (len - done >= sizeof header) {
    memcpy(&header, data + done, sizeof header);
    if (header.len < sizeof header || header.len > len - done) break;
    /* ENOENT: whoever asked was killed meanwhile. */
    if (write(self->device.fd, data + done, header.len) < 0 && errno != ENOENT)
      perror("agentbox: a mount's reply was refused");
    done += header.len;
    forget_oldest(self);
  }
  return done;
}

static bool on_reply(void *user, uint8_t kind, abx__cur body) {
  pump *self = user;
  if (kind != ABX__PIPE_DATA) {
    abx__stream_close(self->stream, NULL);
    end_pump(self);
    return true;
  }
  if (self->partial.len == 0) abx__cur_take(&body, deliver(self, body.at, body.left));
  if (body.left == 0) return true;
  abx__buf_add(&self->partial, body.at, body.left);
  abx__buf_consume(&self->partial, deliver(self, self->partial.data, self->partial.len));
  return !self->partial.bad;
}

static void on_drain(void *user) { guest_watch_set(&((pump *)user)->device, EPOLLIN); }

static void on_closed(void *user, const abx__error *error) {
  pump *self = user;
  if (error != &guest_new_host) {
    end_pump(self);
    return;
  }
  guest_watch_set(&self->device, 0);
  abx__buf_free(&self->partial);
  abx__list_append(&orphans, &self->orphan);
}

static void serve_through(pump *self, abx__stream *stream) {
  static const abx__stream_events events = {on_reply, on_drain, on_closed};
  abx__list_remove(&self->orphan);
  abx__stream_listen(self->stream = stream, &events, self);
  for (abx__node *node = self->unanswered.first; node; node = node->next) {
    const pending *request = ABX__OWNER(node, pending, node);
    abx__stream_send(stream, ABX__PIPE_DATA, request->bytes, request->len);
  }
  guest_watch_set(&self->device, EPOLLIN);
}

/* Mounting sends the first request but does not wait for its reply. */
static int mount_fuse(const char *folder) {
  int fd = open("/dev/fuse", O_RDWR | O_NONBLOCK | O_CLOEXEC);
  if (fd < 0) return -1;
  char options[128];
  snprintf(options, sizeof options,
           "fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions", fd);
  mkdir(folder, 0755);
  if (mount("agentbox", folder, "fuse", MS_RDONLY | MS_NODEV | MS_NOATIME, options) == 0) return fd;
  int cause = errno;
  close(fd);
  errno = cause;
  return -1;
}

static pump *new_pump(const char *folder) {
  pump *self = calloc(1, sizeof *self);
  int fd = self ? mount_fuse(folder) : -1;
  if (fd < 0) {
    free(self);
    return NULL;
  }
  *self = (pump){.device = {.fd = fd, .ready = on_request, .user = self}};
  snprintf(self->folder, sizeof self->folder, "%s", folder);
  return self;
}

int guest_fuse_premount(const char *folder) {
  pump *self = new_pump(folder);
  if (self) abx__list_append(&orphans, &self->orphan);
  return self ? self->device.fd : -1;
}

static void open_fuse(abx__stream *stream, abx__cur request) {
  const char *folder = abx__cur_string(&request);
  for (abx__node *node = orphans.first; node; node = node->next) {
    pump *orphan = ABX__OWNER(node, pump, orphan);
    if (strcmp(orphan->folder, folder) != 0) continue;
    serve_through(orphan, stream);
    return;
  }
  pump *self = new_pump(folder);
  abx__error error;
  if (self) {
    serve_through(self, stream);
    return;
  }
  abx__fail_errno(&error, "the guest's kernel cannot mount FUSE");
  abx__stream_close(stream, &error);
}

GUEST_SERVICE(fuse, .name = "fuse", .open = open_fuse);
