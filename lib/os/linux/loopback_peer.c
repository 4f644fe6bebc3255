/* Finds the user of a TCP socket through the kernel's sock_diag interface. */
#include "os/loopback_peer.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>

#include "core/fs.h"

typedef union endpoint {
  struct sockaddr any;
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
} endpoint;

static void name_endpoint(const endpoint *from, __be32 address[4], __be16 *port) {
  *port = from->v4.sin_port; /* IPv6 has its port in the same place */
  if (from->any.sa_family == AF_INET)
    address[0] = from->v4.sin_addr.s_addr;
  else
    memcpy(address, &from->v6.sin6_addr, sizeof from->v6.sin6_addr);
}

bool abx__peer_user(int fd, uid_t *user) {
  endpoint ours = {0}, theirs = {0};
  if (getsockname(fd, &ours.any, &(socklen_t){sizeof ours}) < 0 ||
      getpeername(fd, &theirs.any, &(socklen_t){sizeof theirs}) < 0)
    return false;
  struct {
    struct nlmsghdr header;
    struct inet_diag_req_v2 body;
  } request = {{sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST},
               {.sdiag_family = (uint8_t)theirs.any.sa_family,
                .sdiag_protocol = IPPROTO_TCP,
                .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}};
  name_endpoint(&theirs, request.body.id.idiag_src, &request.body.id.idiag_sport);
  name_endpoint(&ours, request.body.id.idiag_dst, &request.body.id.idiag_dport);
  struct {
    struct nlmsghdr header;
    struct inet_diag_msg body;
  } reply;
  /* The kernel has answered by the time that send() returns. */
  int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG);
  bool answered = kernel >= 0 && send(kernel, &request, sizeof request, 0) == sizeof request &&
                  recv(kernel, &reply, sizeof reply, 0) == sizeof reply &&
                  reply.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
  abx__close(&kernel);
  /* For a socket that is gone, the kernel gives any listener on its port. */
  if (!answered || reply.body.idiag_state == TCP_LISTEN) return false;
  /* A closed socket has no inode, and appears to be root's once the kernel has forgotten its user.
   */
  if (!reply.body.idiag_inode && reply.body.idiag_uid == 0) return false;
  *user = reply.body.idiag_uid;
  return true;
}
