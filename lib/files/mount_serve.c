/* The mount server on a socket. */
#include <errno.h>
#include <unistd.h>

#include "core/fs.h"
#include "files/mount.h"

/* Each reply is sent before the next request is read, so a guest that reads nothing grows nothing.
 */
static int answer_all(abx__mount *mount, int fd, abx__buf *input, abx__buf *reply,
                      abx__error *error) {
  for (;;) {
    int used = abx__mount_handle(mount, abx__cur_of(input->data, input->len), reply, error);
    if (used <= 0) return used;
    abx__buf_consume(input, (size_t)used);
    if (abx__write_all(fd, reply->data, reply->len) < 0)
      return abx__fail(error, ABX_ESTALE, "the guest closed a mount");
    abx__buf_clear(reply);
  }
}

int abx__mount_serve(const abx__mount_options *options, int fd, abx__error *error) {
  abx__mount *mount = abx__mount_new(options);
  abx__buf input = {0}, reply = {0};
  int rc = mount ? 0 : abx__fail_memory(error);
  while (rc == 0) {
    uint8_t *room = abx__buf_reserve(&input, ABX__MOUNT_MAX_REQUEST);
    if (!room) {
      rc = abx__fail_memory(error);
      break;
    }
    ssize_t got = read(fd, room, ABX__MOUNT_MAX_REQUEST);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) break;
    abx__buf_commit(&input, (size_t)got);
    rc = answer_all(mount, fd, &input, &reply, error);
  }
  abx__buf_free(&input);
  abx__buf_free(&reply);
  abx__mount_free(mount);
  return rc == ABX_ESTALE ? 0 : rc;
}
