/* Provides a set of descriptors that is itself one descriptor, which is readable while any of them
 * is ready. Events are those of poll(). */
#pragma once

#include <poll.h>
#include <stdint.h>

enum { ABX__MAX_READY = 128 };

typedef struct abx__readiness {
  int fd;
  uint32_t events;
} abx__readiness;

/* Each returns -1 with errno on failure. */
int abx__poll_set_new(void);
/* `before` is what `fd` has been watched for. With no events it is not in the set. */
int abx__poll_set_change(int set, int fd, uint32_t before, uint32_t wanted);
/* Never waits. Returns how many are ready. */
int abx__poll_set_ready(int set, abx__readiness out[ABX__MAX_READY]);
