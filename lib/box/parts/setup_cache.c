/* Caches the results of set-ups as CACHE/setup/PROJECT-KEY.img, each a copy of a box's system disk
 * that the host never looks into. PROJECT stands for the folder, so no project gets another's
 * result, and KEY for all else that went into it. */
#include <dirent.h>
#include <fcntl.h>
#include <fts.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "box/changes/workspace.h"
#include "box/parts/image.h"
#include "box/parts/setup.h"
#include "core/fs.h"
#include "core/hash.h"
#include "core/text.h"
#include "os/sparse.h"

enum { FORMAT_VERSION = 2, LIFETIME_S = 7 * 24 * 3600, MAX_LOCKFILE = 128 << 20, DIGITS = 32 };
enum { MAX_MOUNTED_FILES = 200000 };

// clang-format off
static const char *const usual_lockfiles[] = {
    "package-lock.json", "npm-shrinkwrap.json", "yarn.lock", "pnpm-lock.yaml", "bun.lock",
    "uv.lock", "poetry.lock", "Pipfile.lock", "pylock.toml", "requirements.txt", "Cargo.lock",
    "go.sum", "pom.xml", "gradle.lockfile", "Gemfile.lock", "composer.lock", "flake.lock"};
/* They count too, but do not pin a result by themselves. */
static const char *const manifests[] = {
    "package.json", "pyproject.toml", "Cargo.toml", "go.mod", "build.gradle", "build.gradle.kts",
    "Gemfile", "composer.json", "flake.nix"};
// clang-format on

/* Gives 1 if the file is there. */
static int add_file(abx__buf *key, const char *root, const char *name, abx__error *error) {
  char path[PATH_MAX], hash[ABX__HASH_HEX_SIZE];
  struct stat status;
  ABX__TRY(abx__path(path, error, "%s/%s", root, name));
  if (stat(path, &status) < 0 || !S_ISREG(status.st_mode)) return 0;
  abx__buf content = {.max = MAX_LOCKFILE};
  int rc = abx__read_file(path, &content, error);
  abx__hash_hex(content.len ? (char *)content.data : "", content.len, hash);
  abx__buf_free(&content);
  abx__buf_string(key, name);
  abx__buf_string(key, hash);
  return rc < 0 ? rc : 1;
}

/* Gives 1 if there is a lockfile. */
static int add_files(abx__buf *key, const char *root, abx__strings named, abx__error *error) {
  int found = 0;
  for (size_t i = 0; i < ABX__COUNT(manifests); i++)
    ABX__TRY(add_file(key, root, manifests[i], error));
  for (size_t i = 0; i < ABX__COUNT(usual_lockfiles); i++) {
    int rc = add_file(key, root, usual_lockfiles[i], error);
    if (rc < 0) return rc;
    found |= rc;
  }
  for (size_t i = 0; i < named.count; i++) {
    const char *name = named.items[i];
    int rc = add_file(key, root, name, error);
    if (rc < 0) return rc;
    if (rc == 0)
      return abx__fail(error, ABX_ENOENT, "setup.lockfiles: the workspace has no file %s",
                       ABX__SHOWN(name));
    found = 1;
  }
  return found;
}

static void add_machine(abx__buf *key, const abx_box *box, const json_t *settings) {
  static const char *const keys[] = {"image",      "user",      "disk",   "env",
                                     "files",      "workspace", "mounts", "tools",
                                     "host_tools", "allow",     "secrets"};
  abx__buf_u32(key, FORMAT_VERSION);
  abx__buf_u32(key, box->plan.uid);
  for (size_t i = 0; i < ABX__COUNT(keys); i++) {
    abx__buf_string(key, keys[i]);
    if (json_object_get(settings, keys[i]))
      abx__json_dump(key, json_object_get(settings, keys[i]), true);
  }
  /* A stored image's disk is named after its content. */
  for (size_t i = 0; i < box->plan.disk_count; i++)
    if (!abx__path_within(box->plan.disks[i].path, box->folder))
      abx__buf_string(key, box->plan.disks[i].path);
}

/* Any change to a file moves its ctime, and nothing can set that back. The order is the
 * folders' own, so a different one only costs a set-up. False if there are too many files. */
static bool add_change_times(abx__hash *hash, const char *path, bool is_deep, size_t *left) {
  FTS *files =
      fts_open((char *[]){(char *)path, NULL}, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
  if (!files) return false;
  for (FTSENT *file; *left > 0 && (file = fts_read(files)); --*left) {
    if (file->fts_info != FTS_NS)
      abx__hash_add(hash, &file->fts_statp->st_ctim, sizeof file->fts_statp->st_ctim);
    if (!is_deep) fts_set(files, file, FTS_SKIP);
  }
  fts_close(files);
  return *left > 0;
}

/* What the set-up can read of the host. A toolchain counts by its top and its folders on PATH,
 * which an upgrade changes. False if that cannot be told in good time. */
static bool add_host_files(abx__buf *key, const abx_box *box, const abx__settings *settings) {
  abx__hash hash;
  abx__hash_start(&hash);
  size_t left = MAX_MOUNTED_FILES, index;
  bool good = true;
  for (size_t i = 0; good && i < settings->mounts.count; i++)
    good = add_change_times(&hash, settings->mounts.items[i].host, true, &left);
  for (size_t i = 0; good && i < settings->tools.count; i++)
    good = add_change_times(&hash, settings->tools.items[i], true, &left);
  for (size_t i = 0; good && i < settings->files.count; i++)
    if (settings->files.items[i].from)
      good = add_change_times(&hash, settings->files.items[i].from, true, &left);
  const char *at;
  json_t *item;
  json_object_foreach(json_object_get(settings->host_tools, "files"), at, item) {
    const char *from = abx__json_string(item, "from");
    good = good && (!from || add_change_times(&hash, from, false, &left));
  }
  json_array_foreach(json_object_get(settings->host_tools, "path"), index, item) {
    good = good && add_change_times(&hash, json_string_value(item), false, &left);
  }
  uint8_t digest[ABX__HASH_SIZE];
  abx__hash_finish(&hash, digest);
  abx__buf_add(key, digest, sizeof digest);
  abx__buf_u64(key, abx__host_software_stamp(box));
  return good;
}

int abx__setup_cache_find(const abx_box *box, const abx__setup_settings *setup,
                          const abx__settings *settings, char out[PATH_MAX], abx__error *error) {
  const char *root = abx__workspace_root(box);
  char project[ABX__HASH_HEX_SIZE], hash[ABX__HASH_HEX_SIZE];
  *out = '\0';
  if (!box->project || !setup->cache) return 0;
  abx__buf key = {0};
  add_machine(&key, box, settings->document);
  abx__json_dump(&key, setup->document, true);
  int rc = root ? add_files(&key, root, setup->lockfiles, error) : 1;
  if (rc > 0 && !add_host_files(&key, box, settings)) rc = 0;
  if (key.bad) rc = abx__fail_memory(error);
  if (rc > 0) {
    abx__hash_hex(box->project, strlen(box->project), project);
    abx__hash_hex(key.data, key.len, hash);
    rc = abx__path(out, error, "%s/setup/%.*s-%s.img", box->ctx->folders.cache, DIGITS, project,
                   hash);
  }
  abx__buf_free(&key);
  return rc;
}

static bool has_expired(const struct stat *status) {
  return time(NULL) - status->st_mtime > LIFETIME_S;
}

bool abx__setup_cache_has(const char *entry) {
  struct stat status;
  return *entry && stat(entry, &status) == 0 && !has_expired(&status);
}

static void make_room(const char *folder, const char *name) {
  DIR *listing = opendir(folder);
  struct stat status;
  for (const struct dirent *other; listing && (other = readdir(listing));) {
    bool superseded = strncmp(other->d_name, name, DIGITS) == 0;
    if (fstatat(dirfd(listing), other->d_name, &status, 0) == 0 && S_ISREG(status.st_mode) &&
        (superseded || has_expired(&status)))
      unlinkat(dirfd(listing), other->d_name, 0);
  }
  if (listing) closedir(listing);
}

/* The entry appears whole or not at all, also across a power cut. */
static int publish(const char *draft, const char *entry, abx__error *error) {
  int fd = open(draft, O_RDONLY | O_CLOEXEC);
  bool good = fd >= 0 && fdatasync(fd) == 0 && rename(draft, entry) == 0;
  abx__close(&fd);
  return good ? 0 : abx__fail_errno(error, "cannot write %s", ABX__SHOWN(entry));
}

int abx__setup_cache_save(const char *entry, const char *disk, const char *box_id,
                          abx__error *error) {
  char folder[PATH_MAX], draft[PATH_MAX];
  const char *slash = strrchr(entry, '/');
  ABX__TRY(abx__path(folder, error, "%.*s", (int)(slash - entry), entry));
  ABX__TRY(abx__path(draft, error, "%s/draft-%s", folder, box_id));
  ABX__TRY(abx__make_folders(folder, 0700, error));
  make_room(folder, slash + 1);
  int rc = abx__copy_sparse(disk, draft, error);
  if (rc >= 0) rc = publish(draft, entry, error);
  if (rc < 0) unlink(draft);
  return rc;
}
