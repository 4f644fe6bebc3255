/* Tells the host of the commits that were made in the box, so that it can show them without a VM.
 * Only loose objects are read, which is how git writes a new commit. */
#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>

#include "core/fs.h"
#include "core/text.h"
#include "guest/workspace/workspace.h"

enum { HEAD_SIZE = 8192, MAX_ID = 64, MAX_SUBJECT = 200 };

/* Gives the start of the commit, from its first header, or NULL. */
static char *read_commit(const guest_workspace *workspace, const char *folder, const char *id,
                         char text[HEAD_SIZE]) {
  char path[PATH_MAX];
  uint8_t packed[HEAD_SIZE];
  struct stat status;
  if (abx__path(path, NULL, "%s%s.git/objects/%.2s/%s", folder, *folder ? "/" : "", id, id + 2) < 0)
    return NULL;
  int fd = openat(workspace->root, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  bool is_new = fd >= 0 && fstat(fd, &status) == 0 && !guest_workspace_is_copy(workspace, &status);
  ssize_t len = is_new ? abx__read_full(fd, packed, sizeof packed) : -1;
  abx__close(&fd);
  z_stream stream = {.next_in = packed,
                     .avail_in = (uInt)len,
                     .next_out = (Bytef *)text,
                     .avail_out = HEAD_SIZE - 2};
  if (len <= 0 || inflateInit(&stream) != Z_OK) return NULL;
  inflate(&stream, Z_SYNC_FLUSH);
  text[stream.total_out] = text[stream.total_out + 1] = '\0';
  inflateEnd(&stream);
  return abx__starts_with(text, "commit ") ? text + strlen(text) + 1 : NULL;
}

void guest_commits_add(abx__buf *ids, const char *id) {
  size_t len = strspn(id, "0123456789abcdef");
  if (len < 2 || len > MAX_ID || ids->len >= (size_t)ABX__MAX_LISTED_COMMITS * MAX_ID ||
      (ids->len && memmem(ids->data, ids->len, id, len)))
    return;
  abx__buf_add(ids, id, len);
  abx__buf_u8(ids, 0);
}

static void send_commit(guest_workspace *workspace, const char *id, char *text, abx__buf *ids) {
  char *blank = strstr(text, "\n\n"), *subject = blank ? blank + 2 : text + strlen(text);
  if (blank) *blank = '\0';
  subject[ABX__MIN(strcspn(subject, "\n"), (size_t)MAX_SUBJECT)] = '\0';
  abx__buf *record = abx__transfer_begin(&workspace->channel, ABX__FILES_COMMIT);
  abx__buf_string(record, id);
  abx__buf_string(record, subject);
  size_t parents = 0;
  for (char *rest, *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
    if (!abx__starts_with(line, "parent ") || ++parents > ABX__MAX_LISTED_PARENTS) continue;
    abx__buf_string(record, line + strlen("parent "));
    guest_commits_add(ids, line + strlen("parent "));
  }
  abx__transfer_end(&workspace->channel);
}

void guest_commits_send(guest_workspace *workspace, const char *folder, abx__buf *ids) {
  char id[MAX_ID + 1], text[HEAD_SIZE];
  for (size_t at = 0; !ids->bad && at < ids->len; at += strlen(id) + 1) {
    memcpy(id, ids->data + at, strlen((char *)ids->data + at) + 1);
    char *commit = read_commit(workspace, folder, id, text);
    if (commit) send_commit(workspace, id, commit, ids);
  }
}
