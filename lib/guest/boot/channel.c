/* Opens the channel to the host: a virtio-serial port, which outlasts a restore, or vsock
 * connections, which the host makes anew after each. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* After sys/socket.h, which it needs. */
#include <linux/vm_sockets.h>

#include "core/fs.h"
#include "guest/boot/boot.h"
#include "os/arch.h"
#include "wire/handshake.h"

#define PORTS "/sys/class/virtio-ports"

enum { PORT_TRIES = 6000, PORT_PAUSE_US = 5000, BACKLOG = 16 };

static int listener = -1;

static int try_port(void) {
  DIR *ports = opendir(PORTS);
  if (!ports) guest_die("this kernel has no virtio_console driver");
  int fd = -1;
  for (struct dirent *entry; fd < 0 && (entry = readdir(ports));) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "/dev/%s", entry->d_name);
    if (entry->d_name[0] != '.') fd = open(path, O_RDWR | O_CLOEXEC);
  }
  closedir(ports);
  return fd;
}

/* The VMM announces its one port a moment after the driver loads. */
static int open_port(void) {
  for (int i = 0; i < PORT_TRIES; i++) {
    int fd = try_port();
    if (fd >= 0) return fd;
    usleep(PORT_PAUSE_US);
  }
  guest_die("found no virtio-serial port; the kernel needs " ABX__ARCH_FIRMWARE_TABLES
            " and virtio_mmio");
}

bool guest_uses_vsock(void) { return getenv(ABX__BOOT_VSOCK) != NULL; }

int guest_vsock_listen(unsigned port) {
  struct sockaddr_vm address = {
      .svm_family = AF_VSOCK, .svm_cid = VMADDR_CID_ANY, .svm_port = port};
  int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
      listen(fd, BACKLOG) < 0)
    guest_die("this VMM needs a kernel with vmw_vsock_virtio_transport: %s", strerror(errno));
  return fd;
}

int guest_vsock_accept(int listening) {
  for (;;) {
    struct sockaddr_vm peer = {0};
    int fd = accept4(listening, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}, SOCK_CLOEXEC);
    if (fd >= 0 && peer.svm_cid == VMADDR_CID_HOST) return fd;
    abx__close(&fd);
    usleep(PORT_PAUSE_US);
  }
}

/* On vsock a failure shows when the greeting is read. */
static int park(int channel) {
  if (abx__write_all(channel, ABX__BOOT_PARKED, ABX__BOOT_WORD_SIZE) < 0 && listener < 0)
    guest_die("cannot reach the host: %s", strerror(errno));
  return channel;
}

int guest_channel_open(void) {
  if (!guest_uses_vsock()) return park(open_port());
  listener = guest_vsock_listen(ABX__PORT_CHANNEL);
  return park(guest_vsock_accept(listener));
}

int guest_channel_receive(int channel, void *bytes, size_t len) {
  while (abx__read_full(channel, bytes, len) != (ssize_t)len) {
    if (listener < 0) guest_die("the host did not greet us");
    close(channel);
    channel = park(guest_vsock_accept(listener));
  }
  return channel;
}
