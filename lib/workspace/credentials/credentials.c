/* Combines the checks of a file's name and content into one answer on whether it holds a
 * credential. */
#include "workspace/credentials/credentials.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"

enum { FIRST_READ = 4096 };

static bool read_more(int fd, size_t len, abx__buf *out) {
  uint8_t *room = abx__buf_reserve(out, len);
  errno = ENOMEM;
  ssize_t got = room ? abx__read_full(fd, room, len) : -1;
  if (got >= 0) abx__buf_commit(out, (size_t)got);
  return got >= 0;
}

bool abx__read_searchable(int folder_fd, const char *name, size_t max, abx__buf *out) {
  struct stat status;
  if (fstatat(folder_fd, name, &status, AT_SYMLINK_NOFOLLOW) != 0) return false;
  if (!S_ISREG(status.st_mode) || status.st_size == 0) return true;
  size_t size = (size_t)ABX__MIN((uint64_t)status.st_size, max), first = ABX__MIN(size, FIRST_READ);
  int fd = openat(folder_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
  bool ok = fd >= 0 && read_more(fd, first, out);
  if (ok && abx__is_opaque(out->data, out->len))
    abx__buf_clear(out);
  else if (ok && size > first)
    ok = read_more(fd, size - first, out);
  abx__close(&fd);
  return ok;
}

bool abx__is_credential_file(int folder_fd, const char *name, const char *path) {
  abx__credential verdict = abx__credential_by_name(path);
  if (verdict != ABX__CREDENTIAL_IF_KEY) return verdict == ABX__CREDENTIAL_YES;
  abx__buf start = {0};
  bool found = !abx__read_searchable(folder_fd, name, ABX__CREDENTIAL_SNIFF_SIZE, &start) ||
               abx__holds_private_key(start.data, start.len);
  abx__buf_free(&start);
  return found;
}

/* One that the user may not read is no danger, since the box cannot read it either. */
bool abx__file_holds_credential(int folder_fd, const char *name) {
  struct stat status;
  if (fstatat(folder_fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
      status.st_size > ABX__MAX_SEARCHED_FILE)
    return false;
  abx__buf content = {0};
  bool found = abx__read_searchable(folder_fd, name, ABX__MAX_SEARCHED_FILE, &content)
                   ? abx__holds_credential(content.data, content.len)
                   : errno != EACCES && errno != ENOENT;
  abx__buf_free(&content);
  return found;
}

static int is_token(void *user, const abx__token *found) {
  (void)user;
  return !found->is_key;
}

bool abx__is_harmless_if_tracked(const char *path, const void *data, size_t len) {
  if (len == 0 || len >= ABX__MAX_SEARCHED_FILE) return false;
  if (strcmp(path, ".npmrc") == 0 || abx__ends_with(path, "/.npmrc"))
    return abx__holds_only_plain_settings(data, len);
  return abx__is_test_path(path) && abx__holds_private_key(data, len) &&
         abx__each_credential(data, len, is_token, NULL) == 0;
}

bool abx__is_hidden_file(int folder_fd, const char *name, const char *path) {
  bool named = abx__is_credential_file(folder_fd, name, path);
  if (abx__is_installed_package(path)) return named;
  if (!named && !abx__file_holds_credential(folder_fd, name)) return false;
  if (abx__credential_by_name(path) == ABX__CREDENTIAL_NO) return !abx__tracked_name(path);
  /* Its whole path comes first, since opening the repository costs far more. */
  abx__buf content = {0};
  const char *tracked = NULL;
  bool harmless = abx__read_searchable(folder_fd, name, ABX__MAX_SEARCHED_FILE, &content) &&
                  abx__is_harmless_if_tracked(path, content.data, content.len) &&
                  (tracked = abx__tracked_name(path)) &&
                  abx__is_harmless_if_tracked(tracked, content.data, content.len);
  abx__buf_free(&content);
  return !harmless;
}
