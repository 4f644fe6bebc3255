/* Takes a guest's frames, DNS, TCP, TLS and HTTP, in a jail with no file, no network and no secret.
 * Its one descriptor is the link to the box's owner. */
#include <errno.h>
#include <openssl/crypto.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "helper/helper.h"
#include "helper/net/gate.h"
#include "helper/net/tcp/stack.h"

enum { OTHER_DESCRIPTORS = 32 };
#define MAX_MEMORY (UINT64_C(3) << 30)

/* libslirp calls these two in place of the C library's. See abx__stack_take_socket(). */
__attribute__((visibility("default"))) int socket(int domain, int type, int protocol) {
  (void)domain, (void)type, (void)protocol;
  errno = EPERM;
  return abx__stack_take_socket();
}

__attribute__((visibility("default"))) int connect(int fd, const struct sockaddr *to,
                                                   socklen_t len) {
  (void)fd, (void)to, (void)len;
  return 0;
}

static size_t count_flows_that_fit(void) {
  struct rlimit files;
  if (getrlimit(RLIMIT_NOFILE, &files) < 0 || files.rlim_max < OTHER_DESCRIPTORS) return 0;
  return ABX__MIN((files.rlim_max - OTHER_DESCRIPTORS) / ABX__DESCRIPTORS_PER_FLOW,
                  (size_t)ABX__MAX_FLOWS);
}

static void on_ended(void *user, const char *fault) {
  (void)user;
  if (fault) fputs(fault, stderr);
  abx__helper_exit(fault != NULL);
}

int main(void) {
  size_t flows = count_flows_that_fit();
  unsigned descriptors = (unsigned)(flows * ABX__DESCRIPTORS_PER_FLOW + OTHER_DESCRIPTORS);
  abx__helper_confine(&(abx__helper_jail){.name = "agentbox-net",
                                          .memory = MAX_MEMORY,
                                          .descriptors = descriptors,
                                          .watchable = descriptors - (unsigned)flows,
                                          .socket_pairs = true});
  OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL);
  /* The loop is made in the jail, so that libuv does without what the jail refuses. */
  abx_ctx *ctx = abx__ctx_new_bare();
  abx__gate *gate;
  abx__error error = {.text = "cannot make an event loop"};
  if (!ctx || abx__gate_new(ctx, ABX__HELPER_FD, flows, on_ended, NULL, &gate, &error) < 0)
    abx__helper_fail(&error);
  abx__helper_seal();
  for (;;) uv_run(ctx->loop, UV_RUN_DEFAULT);
}
