/* Reads and writes the files that describe a stored box. */
#include "box/record.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "core/text.h"
#include "core/usage.h"
#include "os/lock_holders.h"
#include "os/open.h"
#include "os/socket.h"

enum { FORMAT_VERSION = 1, MIN_ID_DIGITS = 4 };

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
static const char name_characters[] = ALPHANUMERIC "._-";

int abx__name_check(const char *name, abx__error *error) {
  size_t len = strlen(name);
  if (len <= ABX__MAX_NAME && strspn(name, ALPHANUMERIC) && strspn(name, name_characters) == len)
    return 0;
  return abx__fail(error, ABX_EINVAL,
                   "'%s' cannot name a box: use up to %d letters, digits, '.', '_' and '-', "
                   "starting with a letter or digit",
                   ABX__SHOWN(name), ABX__MAX_NAME);
}

void abx__name_from_hint(const char *hint, char out[ABX__MAX_NAME + 1]) {
  size_t len = 0;
  for (hint += strcspn(hint, ALPHANUMERIC); *hint && len < ABX__MAX_NAME - 12; hint++) {
    if (strchr(name_characters, *hint))
      out[len++] = *hint;
    else if (len && out[len - 1] != '-' && hint[strcspn(hint, ALPHANUMERIC)])
      out[len++] = '-';
  }
  snprintf(out + len, ABX__MAX_NAME + 1 - len, "%s", len ? "" : "box");
}

void abx__name_with_number(const char *name, int number, char out[ABX__MAX_NAME + 1]) {
  snprintf(out, ABX__MAX_NAME + 1, number > 1 ? "%.52s-%d" : "%s", name, number);
}

int abx__boxes_called(const json_t *list, const char *word, json_t **out, abx__error *error) {
  json_t *named = json_array(), *numbered = json_array(), *box;
  size_t i;
  int failed = !named || !numbered;
  json_array_foreach(list, i, box) {
    if (strcmp(abx__json_string_or_empty(box, "name"), word) == 0)
      failed |= json_array_append(named, box);
    if (strlen(word) >= MIN_ID_DIGITS &&
        abx__starts_with(abx__json_string_or_empty(box, "id"), word))
      failed |= json_array_append(numbered, box);
  }
  bool ambiguous = !json_array_size(named) && json_array_size(numbered) > 1;
  *out = failed || ambiguous ? NULL : json_incref(json_array_size(named) ? named : numbered);
  json_decref(named);
  json_decref(numbered);
  if (failed) return abx__fail_memory(error);
  if (!ambiguous) return 0;
  return abx__fail(error, ABX_EINVAL, "several ids start with '%s'; give more of it", word);
}

int abx__record_folder(const abx_ctx *ctx, const char *name, char out[PATH_MAX],
                       abx__error *error) {
  ABX__TRY(abx__name_check(name, error));
  return abx__path(out, error, "%s/boxes/%s", ctx->folders.data, name);
}

bool abx__record_is_gone(const char *folder, int lock) {
  char path[PATH_MAX];
  struct stat locked, named;
  if (abx__path(path, NULL, "%s/lock", folder) < 0 || fstat(lock, &locked) < 0) return false;
  return stat(path, &named) == 0 ? locked.st_ino != named.st_ino : errno == ENOENT;
}

int abx__record_lock(const char *folder, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/lock", folder));
  int fd = abx__lock(path, false, error);
  if (fd < 0 || !abx__record_is_gone(folder, fd)) return fd;
  close(fd);
  return abx__fail(error, ABX_ENOENT, "the box has been removed");
}

void abx__record_mark(const char *folder, const char *file, bool present) {
  char path[PATH_MAX];
  if (abx__path(path, NULL, "%s/%s", folder, file) < 0) return;
  int fd = present ? open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600) : -1;
  abx__close(&fd);
  if (!present) unlink(path);
}

bool abx__record_has(const char *folder, const char *file) {
  char path[PATH_MAX];
  return abx__path(path, NULL, "%s/%s", folder, file) == 0 && access(path, F_OK) == 0;
}

static int load(const char *folder, const char *name, json_t **out, abx__error *error) {
  char path[PATH_MAX];
  *out = NULL;
  ABX__TRY(abx__path(path, error, "%s/%s", folder, name));
  return abx__json_load(path, FORMAT_VERSION, out, error);
}

int abx__record_load(const char *folder, json_t **out, abx__error *error) {
  ABX__TRY(load(folder, "box.json", out, error));
  const char *id = abx__json_string(*out, "id"), *name = abx__json_string(*out, "name");
  uint8_t bytes[8];
  if (id && strlen(id) == 2 * sizeof bytes && abx__unhex(bytes, id, sizeof bytes) && name &&
      abx__name_check(name, NULL) == 0)
    return 0;
  json_decref(*out);
  *out = NULL;
  return abx__fail(error, ABX_EPROTO, "%s/box.json is damaged", ABX__SHOWN(folder));
}

int abx__record_save(const char *folder, json_t *record, bool durable, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/box.json", folder));
  return abx__json_save(path, record, FORMAT_VERSION, durable, error);
}

/* If it is lost, a box with no owner reads as crashed, which costs nothing. */
void abx__record_save_state(const char *folder, json_t *state) {
  char path[PATH_MAX];
  if (abx__path(path, NULL, "%s/state.json", folder) < 0) return;
  unlink(path); /* replacing a file would make the file system flush it */
  abx__json_save(path, state, FORMAT_VERSION, false, NULL);
}

int abx__record_log(const abx_ctx *ctx, const json_t *record, char out[PATH_MAX],
                    abx__error *error) {
  return abx__path(out, error, "%s/logs/%s-%s.jsonl", ctx->folders.data,
                   abx__json_string(record, "name"), abx__json_string(record, "id"));
}

static json_t *current_state(const char *folder, bool held) {
  json_t *state;
  int owner = held ? -1 : abx__record_connect(folder);
  bool crowded = !held && owner < 0 && errno == EAGAIN, owned = owner >= 0 || crowded;
  bool stalled = crowded || (owned && abx__is_suspended(abx__socket_peer(owner)));
  abx__close(&owner);
  load(folder, "state.json", &state, NULL);
  json_object_del(state, "version");
  if (!state && owned) state = json_pack("{ss}", "state", "starting");
  if (stalled) json_object_set_new(state, "stalled", json_true());
  if (state && (owned || json_object_get(state, "ended"))) return state;
  json_decref(state);
  if (owned) return NULL;
  return json_pack("{ss ss ss}", "state", "stopped", "ended", "crashed", "error",
                   "its owner ended without stopping it");
}

int abx__record_describe(const abx_ctx *ctx, const char *folder, bool held, json_t **out,
                         abx__error *error) {
  char log[PATH_MAX];
  json_t *record, *state = NULL;
  *out = NULL;
  ABX__TRY(abx__record_load(folder, &record, error));
  int rc = abx__record_log(ctx, record, log, error);
  if (rc == 0) {
    state = current_state(folder, held);
    json_object_del(record, "version");
    json_object_del(record, "config");
    json_object_del(record, "used");
    if (json_object_update(record, state) < 0 ||
        json_object_set_new(record, "log", abx__json_text(log)) < 0)
      rc = abx__fail_memory(error);
  }
  if (rc == 0) *out = json_incref(record);
  json_decref(record);
  json_decref(state);
  return rc;
}

/* A socket's address holds about 100 bytes, so it goes through a descriptor of the folder. */
static int open_control(const char *folder, bool listening) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  int parent = open(folder, ABX__O_HANDLE | O_DIRECTORY | O_CLOEXEC);
  int fd = parent < 0 ? -1 : socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  snprintf(address.sun_path, sizeof address.sun_path, "%s/control",
           abx__path_of_own_fd(parent).text);
  if (fd >= 0 && listening) {
    unlinkat(parent, "control", 0);
    if (bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        fchmodat(parent, "control", 0600, 0) < 0 || listen(fd, SOMAXCONN) < 0)
      abx__close(&fd);
  } else if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) < 0) {
    abx__close(&fd);
  }
  abx__close(&parent);
  return fd;
}

int abx__record_listen(const char *folder, abx__error *error) {
  int fd = open_control(folder, true);
  return fd >= 0 ? fd : abx__fail_errno(error, "cannot listen in %s", ABX__SHOWN(folder));
}

int abx__record_connect(const char *folder) { return open_control(folder, false); }

void abx__record_unlisten(const char *folder) {
  char path[PATH_MAX];
  if (abx__path(path, NULL, "%s/control", folder) == 0) unlink(path);
}

static int unlink_if_named(void *name, const char *path, const char *file, abx__error *error) {
  (void)error;
  size_t len = strlen(name);
  if (strncmp(file, name, len) == 0 && strrchr(file, '.') == file + len) unlink(path);
  return 0;
}

void abx__record_unlink_all(const abx_ctx *ctx, const char *name) {
  abx__each_entry(ctx->folders.data, "held", unlink_if_named, (void *)name, NULL);
}

int abx__record_link(const abx_ctx *ctx, const char *name, char out[PATH_MAX]) {
  char target[PATH_MAX];
  uint32_t token;
  abx__record_unlink_all(ctx, name);
  ABX__TRY(abx__random(&token, sizeof token, NULL));
  ABX__TRY(abx__path(out, NULL, "%s/held", ctx->folders.data));
  ABX__TRY(abx__make_folders(out, 0700, NULL));
  ABX__TRY(abx__path(out, NULL, "%s/held/%s.%08x", ctx->folders.data, name, token));
  ABX__TRY(abx__path(target, NULL, "../boxes/%s", name));
  return symlink(target, out) == 0 ? 0 : ABX_ESYS;
}

/* A holder that was cut off may have made a folder where its link was. */
static int remove_if_dead(void *user, const char *path, const char *file, abx__error *error) {
  (void)user, (void)file, (void)error;
  struct stat status;
  if (lstat(path, &status) == 0 &&
      (!S_ISLNK(status.st_mode) || (stat(path, &status) < 0 && errno == ENOENT)))
    abx__remove_tree(path, NULL);
  return 0;
}

void abx__record_sweep_links(const abx_ctx *ctx) {
  abx__each_entry(ctx->folders.data, "held", remove_if_dead, NULL, NULL);
}

int abx__removed_add(const abx_ctx *ctx, const char *folder, const char *id, abx__worth worth,
                     abx__error *error) {
  char parent[PATH_MAX], removed[PATH_MAX];
  long long expires = worth == ABX__WORTH_NOTHING ? 0 : (long long)time(NULL) + ABX__KEPT_SECONDS;
  ABX__TRY(abx__path(parent, error, "%s/removed", ctx->folders.data));
  ABX__TRY(abx__path(removed, error, "%s/%lld-%s", parent, expires, id));
  ABX__TRY(abx__make_folders(parent, 0700, error));
  if (expires) abx__record_mark(folder, ABX__NO_WORK_FILE, worth == ABX__WORTH_LEFTOVERS);
  if (rename(folder, removed) == 0) return 0;
  return abx__fail_errno(error, "cannot remove %s", ABX__SHOWN(folder));
}
