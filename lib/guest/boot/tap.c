/* Provides eth0 on a VMM that has no network card for us, as a tap whose frames cross a vsock
 * connection, each after its length. Two threads of process 1 carry them, so that no signal can end
 * them and a busy agent does not hold them up. They take no lock, which keeps fork() safe. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "guest/boot/boot.h"
#include "wire/handshake.h"

enum { LENGTH_SIZE = 4, LONGEST_FRAME = 68 * 1024 };

/* `wire` keeps its number; each new connection takes the last one's place. */
static int tap, listener, wire;

/* Each frame takes one send(), so that no part of it can go to the next connection. */
static void *carry_out(void *unused) {
  static uint8_t bytes[LENGTH_SIZE + LONGEST_FRAME];
  for (ssize_t len; (len = read(tap, bytes + LENGTH_SIZE, LONGEST_FRAME)) >= 0 || errno == EINTR;) {
    if (len <= 0) continue;
    uint32_t length = htonl((uint32_t)len);
    memcpy(bytes, &length, sizeof length);
    send(wire, bytes, LENGTH_SIZE + (size_t)len, MSG_NOSIGNAL);
  }
  return unused;
}

/* Returns how many bytes were whole frames. One that the tap refuses is lost, as on a cable. */
static size_t deliver(const uint8_t *bytes, size_t len) {
  for (size_t used = 0;;) {
    abx__cur rest = abx__cur_of(bytes + used, len - used);
    abx__cur frame = abx__cur_sub(&rest, abx__cur_u32(&rest));
    if (rest.bad) return used;
    used += LENGTH_SIZE + frame.left;
    if (write(tap, frame.at, frame.left) < 0) continue;
  }
}

static void *carry_in(void *unused) {
  static uint8_t bytes[4 * LONGEST_FRAME];
  for (;;) {
    int connection = guest_vsock_accept(listener);
    dup3(connection, wire, O_CLOEXEC);
    close(connection);
    size_t held = 0;
    for (ssize_t got; (got = read(wire, bytes + held, sizeof bytes - held)) > 0;) {
      held += (size_t)got;
      size_t used = deliver(bytes, held);
      held -= used;
      memmove(bytes, bytes + used, held);
    }
  }
  return unused;
}

void guest_tap_start(void) {
  struct ifreq request = {.ifr_name = "eth0", .ifr_flags = IFF_TAP | IFF_NO_PI};
  tap = open("/dev/net/tun", O_RDWR | O_CLOEXEC);
  if (tap < 0 || ioctl(tap, TUNSETIFF, &request) < 0)
    guest_die("this VMM needs a kernel with tun: %s", strerror(errno));
  listener = guest_vsock_listen(ABX__PORT_FRAMES);
  wire = open("/dev/null", O_RDONLY | O_CLOEXEC);
  if (!guest_start_thread(carry_in) || !guest_start_thread(carry_out))
    guest_die("cannot start a thread");
}
