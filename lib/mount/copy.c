/* Small files are read now. Large ones and installed packages are grafted on, so they cost nothing
 * until the guest reads them, and the mount server then judges them as it does any other. */
#include "mount/copy.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "loop/projects.h"
#include "os/open.h"
#include "workspace/credentials/credentials.h"

enum { MAX_ENTRIES = 20000, MAX_BYTES = 64 << 20, MAX_DEPTH = 24 };

/* A folder that is being copied. */
typedef struct folder {
  const struct folder *outer;
  const char *host; /* without links */
  const char *top;  /* the nearest folder around it that was named, or that a link led to */
  const char *path; /* in the tree */
  size_t depth;
  const char *name; /* only of the outermost one, as it was given */
} folder;

static const char *name_of(const char *path) { return strrchr(path, '/') + 1; }

static bool is_hidden(const abx__copy *copy, const char *real) {
  for (const char *const *hidden = copy->hidden; *hidden; hidden++)
    if (abx__path_within(real, *hidden)) return true;
  return false;
}

/* An agent's login is JSON under a name such as auth.json, and its tokens may have any form. */
static bool is_named_as_credential(const char *path) {
  abx__credential verdict = abx__credential_by_name(path);
  return verdict == ABX__CREDENTIAL_YES ||
         (verdict == ABX__CREDENTIAL_IF_KEY && abx__ends_with(path, ".json"));
}

static bool withholds(abx__copy *copy, const char *named, const char *real) {
  bool withheld =
      is_hidden(copy, real) || is_named_as_credential(named) || is_named_as_credential(real);
  if (withheld) abx__mention(&copy->credentials, named);
  return withheld;
}

typedef struct blanking {
  const uint8_t *original;
  abx__buf *content;
  size_t count;
} blanking;

/* Stops at a private key, and at a token that was found in a decoded form of the file. */
static int blank(void *user, const abx__token *found) {
  blanking *self = user;
  uintptr_t at = (uintptr_t)found->text.at - (uintptr_t)self->original;
  if (found->is_key || at >= self->content->len) return 1;
  memset(self->content->data + at, '*', found->text.left);
  self->count++;
  return 0;
}

/* `real` has been judged, so a link that appears in it meanwhile is not followed. A file of the
 * kernel's may show this process's environment. */
static int read_judged(const char *real, abx__buf *out) {
  int fd = abx__open_without_links(real, ABX__O_HANDLE), rc = ABX_EINVAL;
  struct stat status;
  if (fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
      !abx__is_kernel_interface(fd))
    rc = abx__read_file(abx__path_of_own_fd(fd).text, out, &(abx__error){0});
  abx__close(&fd);
  return rc;
}

static bool read_blanked(abx__copy *copy, const char *named, const char *real, abx__buf *out) {
  abx__buf original = {.max = out->max};
  int rc = read_judged(real, &original);
  if (rc == ABX_ELIMIT) abx__mention(&copy->too_large, named);
  abx__buf_text(out, "");
  if (rc == 0 && original.len) {
    blanking found = {original.data, out};
    abx__buf_add(out, original.data, original.len);
    rc = out->bad ? ABX_ENOMEM : abx__each_credential(original.data, original.len, blank, &found);
    if (rc > 0 || found.count) abx__mention(&copy->credentials, named);
  }
  abx__buf_free(&original);
  return rc == 0;
}

static uint32_t mode_of(const struct stat *status) { return status->st_mode & 0100 ? 0755 : 0644; }

bool abx__copy_file(abx__copy *copy, const char *host, abx__buf *out, uint32_t *mode) {
  char real[PATH_MAX];
  struct stat status;
  if (!realpath(host, real) || stat(real, &status) != 0 || !S_ISREG(status.st_mode)) return false;
  *mode = mode_of(&status);
  return !withholds(copy, host, real) && read_blanked(copy, host, real, out);
}

static bool has_entry(const char *real, const char *name) {
  char path[PATH_MAX];
  return abx__path(path, NULL, "%s/%s", real, name) == 0 && access(path, F_OK) == 0;
}

static bool is_skill(const char *real) { return has_entry(real, "SKILL.md"); }

/* A dotfile manager links to a tree of the same shape, or to Nix's store, which anyone may read. */
static bool is_managed(const folder *in, const char *link, const char *real) {
  const folder *first = in;
  char tail[PATH_MAX];
  while (first->outer) first = first->outer;
  return abx__path_within(real, "/nix/store") ||
         (abx__path(tail, NULL, "/%s%s/%s", first->name, in->path + strlen(first->path),
                    name_of(link)) == 0 &&
          abx__ends_with(real, tail));
}

static bool leaves_repository(const folder *in, const char *real) {
  char at[PATH_MAX];
  if (abx__path(at, NULL, "%s", in->host) < 0) return true;
  for (; *at; *strrchr(at, '/') = '\0')
    if (has_entry(at, ".git")) return !abx__path_within(real, at);
  return false;
}

/* Whether it is, or lies in, a folder with the name of the outermost one, `in`. */
static bool is_in_namesake(const folder *in, const char *real) {
  char part[PATH_MAX], path[PATH_MAX];
  return abx__path(part, NULL, "/%s/", in->name) == 0 && abx__path(path, NULL, "%s/", real) == 0 &&
         strstr(path, part);
}

/* A skill, a clone or an unpacked archive may be a stranger's, who chooses the name of a link as
 * well as its target. So the target's own path must show that it is meant for this folder. */
static bool may_follow(const folder *in, const char *link, const char *real, bool is_folder) {
  for (const folder *outer = in; outer; outer = outer->outer)
    if (abx__path_within(outer->host, real)) return false;
  if (strstr(real, "/.git/") || abx__ends_with(real, "/.git")) return false;
  if (abx__path_within(real, in->top)) return true;
  if (abx__from_project(link) || name_of(real)[0] == '.') return false;
  if (is_managed(in, link, real) || (is_folder && is_skill(real))) return true;
  if (in->depth > 0 || is_skill(in->host) || leaves_repository(in, real)) return false;
  if (abx__ends_with(link, ".md") && abx__ends_with(real, ".md"))
    return is_in_namesake(in, real) || strstr(real, "dotfiles/");
  return is_in_namesake(in, real) && !strstr(real, "/.") &&
         (is_folder || strcmp(name_of(real), name_of(link)) == 0);
}

bool abx__copy_leads_astray(const char *host) {
  static const char *const settings[] = {".json", ".jsonl", ".toml", ".yml", ".yaml"};
  char real[PATH_MAX];
  if (!realpath(host, real) || abx__ends_with(real, name_of(host))) return false;
  bool astray = name_of(real)[0] == '.' || abx__path_within(host, real);
  for (size_t i = 0; i < ABX__COUNT(settings); i++)
    astray |= abx__ends_with(real, settings[i]) && !abx__ends_with(host, settings[i]);
  return astray;
}

static void give(const abx__copy *copy, abx__vfs_entry *entry, uint32_t mode) {
  if (!entry) return;
  entry->uid = copy->uid;
  entry->gid = copy->gid;
  entry->mode = mode;
}

static void add_file(abx__copy *copy, const char *named, const char *real,
                     const struct stat *status, abx__vfs *tree, const char *path) {
  if (withholds(copy, named, real)) return;
  if (status->st_size > ABX__MAX_SEARCHED_FILE) {
    abx__vfs_host(tree, path, real);
    return;
  }
  abx__buf content = {.max = 2 * ABX__MAX_SEARCHED_FILE};
  copy->bytes += (size_t)status->st_size;
  if (read_blanked(copy, named, real, &content))
    give(copy, abx__vfs_buf(tree, path, &content), mode_of(status));
  abx__buf_free(&content);
}

static void add_folder(abx__copy *copy, const folder *self, abx__vfs *tree);

static void add_entry(abx__copy *copy, const folder *in, const char *name, abx__vfs *tree) {
  char named[PATH_MAX], target[PATH_MAX], path[PATH_MAX];
  struct stat status;
  if (abx__path(named, NULL, "%s/%s", in->host, name) < 0 ||
      abx__path(path, NULL, "%s/%s", in->path, name) < 0 || lstat(named, &status) != 0)
    return;
  bool is_link = S_ISLNK(status.st_mode);
  if (is_link && (!realpath(named, target) || stat(target, &status) != 0)) return;
  const char *real = is_link ? target : named;
  bool is_folder = S_ISDIR(status.st_mode);
  if (copy->excludes &&
      (copy->excludes(copy->user, named, is_folder) || copy->excludes(copy->user, real, is_folder)))
    return;
  if (is_link && !may_follow(in, named, real, is_folder)) {
    abx__mention(&copy->links, named);
  } else if (++copy->entries > MAX_ENTRIES || copy->bytes > MAX_BYTES || in->depth == MAX_DEPTH) {
    abx__mention(&copy->too_large, named);
  } else if (S_ISREG(status.st_mode)) {
    add_file(copy, named, real, &status, tree, path);
  } else if (is_folder && !is_hidden(copy, real)) {
    bool is_package = strcmp(name, "node_modules") == 0 || strcmp(name, "site-packages") == 0;
    const char *top = abx__path_within(real, in->top) ? in->top : real;
    if (is_package && !is_link && !copy->excludes)
      abx__vfs_host(tree, path, real);
    else
      add_folder(copy, &(folder){in, real, top, path, in->depth + 1, NULL}, tree);
  }
}

static int is_copied(const struct dirent *entry) {
  const char *name = entry->d_name;
  return strcmp(name, ".") != 0 && strcmp(name, "..") != 0 && strcmp(name, ".git") != 0;
}

/* In order, so that a guest which resumes finds its files under the numbers that they had. */
static void add_folder(abx__copy *copy, const folder *self, abx__vfs *tree) {
  struct dirent **entries = NULL;
  int count = scandir(self->host, &entries, is_copied, alphasort);
  give(copy, abx__vfs_folder(tree, self->path, 0755), 0755);
  for (int i = 0; i < count; i++) {
    add_entry(copy, self, entries[i]->d_name, tree);
    free(entries[i]);
  }
  free((void *)entries);
}

bool abx__copy_folder(abx__copy *copy, const char *host, abx__vfs *tree, const char *path) {
  char real[PATH_MAX];
  if (!realpath(host, real) || is_hidden(copy, real)) return false;
  add_folder(copy, &(folder){.host = real, .top = real, .path = path, .name = name_of(host)}, tree);
  return true;
}

void abx__copy_free(abx__copy *copy) {
  abx__buf_free(&copy->credentials.text);
  abx__buf_free(&copy->links.text);
  abx__buf_free(&copy->too_large.text);
}
