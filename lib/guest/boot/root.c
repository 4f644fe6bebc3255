/* Mounts the guest's root ahead of time, in the template. Mounting a root takes an emulator longer
 * than all the rest of a start. So a template that is given a blank layer as its first disk mounts
 * it, and each clone gets a copy of that disk.
 *
 * The image beneath the layer is the host's to serve, and no host is there yet. A child stands in
 * for it with an empty folder, in answers that the kernel may not keep. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "core/fs.h"
#include "guest/boot/boot.h"
#include "guest/root/root.h"
#include "wire/fuse_terms.h"
#include "wire/root.h"

/* An empty file that only the stand-in has, under a number that the host never gives out. */
#define SAMPLE ".sample"
#define SAMPLE_NODE UINT64_MAX

static void reply(int device, const struct fuse_in_header *to, int error, void *body, size_t len) {
  struct fuse_out_header header = {(uint32_t)(sizeof header + len), -error, to->unique};
  if (writev(device, (struct iovec[]){{&header, sizeof header}, {body, len}}, 2) < 0)
    perror("agentbox: a mount's reply was refused");
}

static void answer(int device, const struct fuse_in_header *header, const void *body) {
  const struct fuse_init_in *in = body;
  struct fuse_init_out terms = abx__fuse_terms(in->flags, in->max_readahead, false);
  struct fuse_statfs_out space = abx__fuse_space();
  struct fuse_attr folder = {.ino = FUSE_ROOT_ID, .mode = S_IFDIR | 0755, .nlink = 1};
  struct fuse_entry_out sample = {SAMPLE_NODE, .attr = {.mode = S_IFREG | 0444, .nlink = 1}};
  struct fuse_attr_out status = {.attr = header->nodeid == SAMPLE_NODE ? sample.attr : folder};
  switch (header->opcode) {
    // clang-format off
    case FUSE_INIT: reply(device, header, 0, &terms, sizeof terms); break;
    case FUSE_STATFS: reply(device, header, 0, &space, sizeof space); break;
    case FUSE_GETATTR: reply(device, header, 0, &status, sizeof status); break;
    case FUSE_LOOKUP:
      if (strcmp(body, SAMPLE) == 0) reply(device, header, 0, &sample, sizeof sample);
      else reply(device, header, ENOENT, NULL, 0);
      break;
    case FUSE_FORGET: case FUSE_BATCH_FORGET: break;
    default: reply(device, header, ENOSYS, NULL, 0);
      // clang-format on
  }
}

static _Noreturn void stand_in_for_host(int device) {
  static struct {
    struct fuse_in_header header;
    struct fuse_init_in init;
    uint8_t rest[FUSE_MIN_READ_BUFFER];
  } request;
  for (;;) {
    poll(&(struct pollfd){.fd = device, .events = POLLIN}, 1, -1);
    if (read(device, &request, sizeof request) > 0) answer(device, &request.header, &request.init);
  }
}

/* The kernel never repeats a request that got ENOSYS, which is the host's answer to these too. */
static void learn_what_is_unsupported(void) {
  int fd = open(ABX__IMAGE_FOLDER "/" SAMPLE, O_RDONLY | O_CLOEXEC);
  fgetxattr(fd, "trusted.any", NULL, 0);
  abx__close(&fd);
}

void guest_root_premount(void) {
  abx__error error;
  int device = guest_fuse_premount(ABX__IMAGE_FOLDER);
  pid_t stand_in = device < 0 ? -1 : fork();
  if (stand_in < 0) guest_die("the guest's kernel cannot mount FUSE: %s", strerror(errno));
  if (stand_in == 0) stand_in_for_host(device);
  if (guest_root_mount_blank(&error) < 0) guest_die("%s", error.text);
  learn_what_is_unsupported();
  sync();
  kill(stand_in, SIGKILL);
  waitpid(stand_in, NULL, 0);
}
