/* Implements a poll set as an epoll instance. */
#include "os/poll_set.h"

#include <sys/epoll.h>

_Static_assert(EPOLLIN == POLLIN && EPOLLOUT == POLLOUT && EPOLLERR == POLLERR &&
                   EPOLLHUP == POLLHUP,
               "events pass through unchanged");

int abx__poll_set_new(void) { return epoll_create1(EPOLL_CLOEXEC); }

int abx__poll_set_change(int set, int fd, uint32_t before, uint32_t wanted) {
  int change = !wanted ? EPOLL_CTL_DEL : before ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
  return epoll_ctl(set, change, fd, &(struct epoll_event){.events = wanted, .data.fd = fd});
}

int abx__poll_set_ready(int set, abx__readiness out[ABX__MAX_READY]) {
  struct epoll_event events[ABX__MAX_READY];
  int count = epoll_wait(set, events, ABX__MAX_READY, 0);
  for (int i = 0; i < count; i++) out[i] = (abx__readiness){events[i].data.fd, events[i].events};
  return count;
}
