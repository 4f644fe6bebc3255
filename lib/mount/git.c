/* Filters what a mount shows of a git folder. Only the files that are listed here are shown. Others
 * hold addresses with logins (FETCH_HEAD, logs), copies of hidden files (rr-cache, lfs), or
 * whatever a tool has put there. */
#include "mount/git.h"

#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "core/ascii.h"
#include "core/text.h"
#include "workspace/credentials/credentials.h"
#include "workspace/file/beneath.h"

enum { MAX_CONFIG = 1024 * 1024 };

// clang-format off
static const char *const plain_files[] = {
    "HEAD", "ORIG_HEAD", "MERGE_HEAD", "packed-refs", "shallow", "index", "commondir", "gitdir",
    "description", "info/exclude", "info/attributes", "info/sparse-checkout", "info/refs",
    "objects/info/alternates", "objects/info/packs", "objects/pack/multi-pack-index",
};
static const char *const plain_starts[] = {"refs/", "sharedindex.", "objects/info/commit-graph"};
static const char *const pack_companions[] = {".idx", ".rev", ".bitmap", ".promisor"};
/* In any section. */
static const char *const plain_settings[] = {
    "repositoryformatversion", "bare", "worktree", "filemode", "symlinks", "ignorecase", "autocrlf",
    "eol", "precomposeunicode", "sparsecheckout", "sparsecheckoutcone", "sparse", "objectformat",
    "refstorage", "worktreeconfig", "partialclone", "promisor", "partialclonefilter", "fetch",
    "merge", "active", "url", "pushurl", "remote",
};
// clang-format on

static bool has(const char *folder, const char *name) {
  char path[PATH_MAX];
  return abx__path(path, NULL, "%s/%s", folder, name) == 0 && access(path, F_OK) == 0;
}

/* The nearest one counts, so a submodule's or a worktree's folder is judged as its own. A work tree
 * may lie inside a bare repository. */
static size_t find_git_folder(const char *start) {
  char folder[PATH_MAX];
  snprintf(folder, sizeof folder, "%s", start);
  for (char *slash; (slash = strrchr(folder, '/')); *slash = '\0') {
    if (strcmp(slash, "/.git") == 0 ||
        (has(folder, "HEAD") && (has(folder, "objects") || has(folder, "commondir"))))
      return strlen(folder);
    if (has(folder, ".git")) break;
  }
  return 0;
}

const char *abx__mount_git_name(abx__mount_git *git, const char *path) {
  size_t len = abx__parent_len(path);
  time_t now = time(NULL);
  if (git->asked != now || strncmp(git->folder, path, len) != 0 || git->folder[len]) {
    snprintf(git->folder, sizeof git->folder, "%.*s", (int)len, path);
    git->git_len = find_git_folder(git->folder);
    git->asked = now;
  }
  return git->git_len ? path + git->git_len + 1 : NULL;
}

static bool is_config(const char *name) {
  return strcmp(name, "config") == 0 || strcmp(name, "config.worktree") == 0;
}

static bool is_pack(const char *name) {
  return abx__starts_with(name, "objects/pack/") && abx__ends_with(name, ".pack");
}

static bool is_loose(const char *name, git_oid *id) {
  if (!abx__starts_with(name, "objects/")) return false;
  name += strlen("objects/");
  return strlen(name) == 2 * ABX__OID_SIZE + 1 && name[2] == '/' && abx__unhex(id->id, name, 1) &&
         abx__unhex(id->id + 1, name + 3, ABX__OID_SIZE - 1);
}

static const char *git_folder_of(const char *path, const char *name, char out[PATH_MAX]) {
  snprintf(out, PATH_MAX, "%.*s", (int)(name - path - 1), path);
  return out;
}

static const json_t *hidden_entries(abx__mount_git *git, const char *path, const char *name) {
  char folder[PATH_MAX];
  return abx__mount_git_hidden_entries(git, git_folder_of(path, name, folder),
                                       name + strlen("objects/pack/"));
}

bool abx__mount_git_shows(abx__mount_git *git, const char *path, const char *name) {
  char folder[PATH_MAX];
  git_oid id;
  if (is_loose(name, &id))
    return abx__mount_git_shows_object(git, git_folder_of(path, name, folder), &id);
  if (is_pack(name)) return hidden_entries(git, path, name) != NULL;
  for (size_t i = 0; i < ABX__COUNT(plain_files); i++)
    if (strcmp(name, plain_files[i]) == 0) return true;
  for (size_t i = 0; i < ABX__COUNT(plain_starts); i++)
    if (abx__starts_with(name, plain_starts[i])) return strcmp(name, "refs/stash") != 0;
  for (size_t i = 0; i < ABX__COUNT(pack_companions); i++)
    if (abx__starts_with(name, "objects/pack/") && abx__ends_with(name, pack_companions[i]))
      return true;
  return is_config(name);
}

/* A section may be named by an address, login and all. The settings beneath it then need one. */
static void keep_header(const char *line, abx__buf *out) {
  size_t len = strcspn(line, "]");
  if (line[len] && !memchr(line, ':', len) && !memchr(line, '@', len))
    abx__buf_add(out, line, len + 1);
  else
    abx__buf_text(out, "[x]");
}

static void keep_setting(char *line, abx__buf *out) {
  size_t len = strcspn(line, " \t=");
  char *value = line + len + strspn(line + len, " \t=\"");
  if (!*value || strchr(value, '\\')) return;
  line[len] = '\0';
  for (size_t i = 0; i < ABX__COUNT(plain_settings); i++) {
    if (!abx__ascii_same(line, plain_settings[i])) continue;
    abx__buf_printf(out, "%s=", line);
    abx__git_strip_credentials(value, out);
    if (out->data) out->len = strcspn((const char *)out->data, "\";#");
  }
}

void abx__redact_git_config(char *text, size_t len) {
  abx__buf line = {0}, kept = {0};
  bool continued = false;
  for (size_t at = 0, width; at < len; at += width + 1) {
    const char *end = memchr(text + at, '\n', len - at);
    width = end ? (size_t)(end - text) - at : len - at;
    abx__buf_clear(&line);
    abx__buf_clear(&kept);
    abx__buf_add(&line, text + at, width);
    char *start = line.len ? (char *)line.data + strspn((char *)line.data, " \t") : NULL;
    if (start && !continued && *start == '[')
      keep_header(start, &kept);
    else if (start && !continued)
      keep_setting(start, &kept);
    continued = start && (abx__ends_with(start, "\\") || abx__ends_with(start, "\\\r"));
    memset(text + at, ' ', width);
    if (kept.len && kept.len <= width && !abx__holds_credential(kept.data, kept.len))
      memcpy(text + at, kept.data, kept.len);
  }
  abx__buf_free(&line);
  abx__buf_free(&kept);
}

static void redact_config(int fd, uint64_t offset, uint8_t *data, size_t len) {
  abx__buf text = {0};
  uint8_t *room = abx__buf_reserve(&text, MAX_CONFIG);
  ssize_t size = room ? pread(fd, room, MAX_CONFIG, 0) : -1;
  memset(data, '\n', len);
  if (size > 0 && size < MAX_CONFIG && offset < (uint64_t)size) {
    abx__redact_git_config((char *)room, (size_t)size);
    memcpy(data, room + offset, ABX__MIN(len, (size_t)size - offset));
  }
  abx__buf_free(&text);
}

/* Git then fails to read those blobs, and reads the rest of the pack as ever. */
static void redact_pack(const json_t *entries, uint64_t offset, uint8_t *data, size_t len) {
  if (!entries) memset(data, 0, len);
  for (size_t i = 0; i < json_array_size(entries); i++) {
    const json_t *entry = json_array_get(entries, i);
    uint64_t start = (uint64_t)json_integer_value(json_array_get(entry, 0));
    uint64_t end = ABX__MIN((uint64_t)json_integer_value(json_array_get(entry, 1)), offset + len);
    if (start < offset) start = offset;
    if (start < end) memset(data + (start - offset), 0, end - start);
  }
}

void abx__mount_git_redact(abx__mount_git *git, const char *path, int fd, uint64_t offset,
                           uint8_t *data, size_t len) {
  if (!is_config(abx__last_name(path)) && !abx__ends_with(path, ".pack")) return;
  const char *name = abx__mount_git_name(git, path);
  if (name && is_config(name)) redact_config(fd, offset, data, len);
  if (name && is_pack(name)) redact_pack(hidden_entries(git, path, name), offset, data, len);
}
