/* Runs the mount server on a socket. */
#include <errno.h>
#include <unistd.h>

#include "core/fs.h"
#include "mount/mount.h"

/* Each reply is sent before the next request is read, so a guest that reads nothing grows nothing.
 */
static int answer_all(abx__mount_keeper *keeper, int fd, abx__buf *input, abx__buf *reply,
                      abx__error *error) {
  for (;;) {
    pthread_mutex_lock(&keeper->lock);
    int used = abx__mount_handle(keeper->mount, abx__cur_of(input->data, input->len), reply, error);
    pthread_mutex_unlock(&keeper->lock);
    if (used <= 0) return used;
    abx__buf_consume(input, (size_t)used);
    if (abx__write_all(fd, reply->data, reply->len) < 0)
      return abx__fail(error, ABX_ESTALE, "the guest closed a mount");
    abx__buf_clear(reply);
  }
}

void abx__mount_keeper_save(abx__mount_keeper *keeper, abx__buf *out) {
  pthread_mutex_lock(&keeper->lock);
  if (keeper->mount)
    abx__mount_save(keeper->mount, out);
  else
    abx__buf_add(out, keeper->saved.data, keeper->saved.len);
  pthread_mutex_unlock(&keeper->lock);
}

static int begin(const abx__mount_options *options, abx__mount_keeper *keeper, abx__error *error) {
  abx__buf *saved = &keeper->saved;
  pthread_mutex_lock(&keeper->lock);
  keeper->mount = abx__mount_new(options);
  int rc = keeper->mount && !saved->bad ? 0 : abx__fail_memory(error);
  if (rc == 0 && saved->len)
    rc = abx__mount_load(keeper->mount, abx__cur_of(saved->data, saved->len), error);
  abx__buf_free(saved);
  pthread_mutex_unlock(&keeper->lock);
  return rc;
}

int abx__mount_serve(const abx__mount_options *options, abx__mount_keeper *keeper, int fd,
                     abx__error *error) {
  abx__buf input = {0}, reply = {0};
  int rc = begin(options, keeper, error);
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
    rc = answer_all(keeper, fd, &input, &reply, error);
  }
  abx__buf_free(&input);
  abx__buf_free(&reply);
  pthread_mutex_lock(&keeper->lock);
  abx__mount_free(keeper->mount);
  keeper->mount = NULL;
  pthread_mutex_unlock(&keeper->lock);
  return rc == ABX_ESTALE ? 0 : rc;
}
