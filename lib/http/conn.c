#include <unistd.h>

#include "http/http.h"

abx__http_conn *abx__http_accept(abx__http *http, int fd, const abx__http_target *target,
                                 const abx__http_events *events, void *user) {
  (void)http, (void)target, (void)events, (void)user;
  close(fd);
  return NULL;
}

void abx__http_close(abx__http_conn *conn, const char *reason) { (void)conn, (void)reason; }
