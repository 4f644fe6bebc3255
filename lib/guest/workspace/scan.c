/* Finds what differs from the host's list of known files. Nothing here is trusted: the host repeats
 * each check that protects it. A file counts if the baseline has it or git tracks it, or else if
 * neither the host's rules ignore it nor the guest's own .gitignore files hide it. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "guest/host_file.h"
#include "guest/workspace/index.h"
#include "workspace/path/ignore.h"
#include "workspace/path/paths.h"

/* A folder that is left out is searched only this far, for a file and for repositories. */
enum { SEARCH_ENTRIES = 400, SEARCH_DEPTH = 4, MAX_IGNORE_FILE = 1 << 20 };

typedef struct known_file {
  const char *path;
  uint64_t stamp, size;
  bool in_baseline, met;
} known_file;

typedef struct finding {
  const char *path;
  bool missing;
} finding;

typedef struct span {
  known_file *first, *end;
} span;

typedef struct repository {
  struct repository *outer;
  int top;
  size_t skip;
  bool loaded;
  guest_index index;
  guest_index shared; /* of a linked worktree: the files that only repeat the main one's */
} repository;

/* The topmost folder that is left out, which is reported once for all that is left in it. */
typedef struct cover {
  size_t len;
  bool reported[ABX__LEFTOVER_KINDS];
} cover;

/* The folder that is being read. Its path, with a slash, is the first `skip` bytes of the scan's.
 */
typedef struct place {
  int fd;
  size_t skip;
  span known;
  abx__standing standing;
  bool hidden;       /* by the guest's own rules */
  bool named, asked; /* it is within a named path; within one that is hidden */
  bool needed;       /* for files of the baseline or of an index */
  bool moved;        /* it, or a folder above, was renamed with borrowed files in it */
  repository *repository;
  cover *cover;
  size_t *entries_left, depth; /* while it is only being searched */
} place;

typedef struct scan {
  guest_workspace *workspace;
  abx__ignores rules, own_rules;
  bool only_named;
  abx__buf differing, repositories, tracked, leftovers[ABX__LEFTOVER_KINDS]; /* of finding */
  uint64_t sure_files, sure_bytes, largest_size;
  const char *largest;
  char path[PATH_MAX + NAME_MAX + 2];
  abx__error *error;
} scan;

/* The first of `known` that is not before `path`. They share their first `skip` bytes. */
static known_file *lower_bound(span known, const char *path, size_t skip) {
  while (known.first < known.end) {
    known_file *middle = known.first + (known.end - known.first) / 2;
    const uint8_t *a = (const uint8_t *)middle->path + skip, *b = (const uint8_t *)path + skip;
    while (*a && *a == *b) a++, b++; /* quicker under emulation than a vectorised strcmp() */
    if (*a < *b)
      known.first = middle + 1;
    else
      known.end = middle;
  }
  return known.first;
}

static span beneath(span known, char *path, size_t skip, size_t len) {
  path[len + 1] = '\0';
  path[len] = '/';
  known.first = lower_bound(known, path, skip);
  path[len] = '/' + 1;
  known.end = lower_bound(known, path, skip);
  path[len] = '\0';
  return known;
}

static const char *remember(abx__buf *list, const char *path, size_t len) {
  finding found = {.path = strndup(path, len)};
  abx__buf_add(list, &found, sizeof found);
  list->bad |= !found.path;
  return found.path;
}

static int fail_unless_gone(scan *self) {
  if (errno == ENOENT || errno == ENOTDIR || errno == ELOOP) return 0;
  return abx__fail_errno(self->error, "cannot read %s in the guest", ABX__SHOWN(self->path));
}

/* Whether the caller named the current path or, with `inside`, something in it. */
static bool is_named(const scan *self, bool inside) {
  const abx__buf *named = &self->workspace->named;
  for (abx__cur cur = abx__cur_of(named->data, named->len); cur.left && !cur.bad;) {
    const char *path = abx__cur_string(&cur);
    if (inside ? abx__path_beneath(path, self->path) != NULL : strcmp(path, self->path) == 0)
      return true;
  }
  return false;
}

static bool is_tracked(scan *self, const place *here, bool is_folder) {
  for (repository *each = here->repository; each; each = each->outer) {
    if (!each->loaded) guest_index_load(&each->index, self->workspace, each->top);
    each->loaded = true;
    if (guest_index_has(&each->index, self->path + each->skip, is_folder)) return true;
  }
  return false;
}

/* Where git might track anything, the guest's rules hide nothing. */
static bool is_hidden(scan *self, const place *here, bool is_folder) {
  if (here->hidden) return true;
  if (!self->own_rules.encoded.len ||
      abx__ignores_step(&self->own_rules, ABX__PLAIN, self->path, is_folder) != ABX__IGNORED)
    return false;
  is_tracked(self, here, is_folder);
  return !here->repository || !here->repository->index.unreadable;
}

/* A copy of the host's file that is as it came, or one in a copied folder. Neither is work. */
static bool is_from_host(const scan *self, const place *here) {
  struct stat status, top;
  return self->leftovers[ABX__LEFTOVER_IGNORED].len < ABX__MAX_LEFTOVERS * sizeof(finding) &&
         fstatat(here->fd, self->path + here->skip, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
         fstat(self->workspace->root, &top) == 0 &&
         (guest_is_host_file(&status) || status.st_dev != top.st_dev ||
          (S_ISREG(status.st_mode) && guest_workspace_is_copy(self->workspace, &status)));
}

/* Files that `setup` made are not the agent's work, but the user is still told of them. */
static void leave(scan *self, const place *here, int kind) {
  struct stat status;
  if (here->cover && here->cover->reported[kind]) return;
  if (kind == ABX__LEFTOVER_IGNORED && is_from_host(self, here)) return;
  if (kind == ABX__LEFTOVER_IGNORED && self->workspace->set_up_at &&
      fstatat(here->fd, self->path + here->skip, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
      !guest_workspace_is_new(self->workspace, &status))
    return;
  if (here->cover) here->cover->reported[kind] = true;
  remember(&self->leftovers[kind], self->path, here->cover ? here->cover->len : sizeof self->path);
}

static bool new_file_counts(scan *self, const place *here) {
  const repository *within = here->repository;
  if (within && guest_index_has(&within->shared, self->path + within->skip, false) &&
      !is_named(self, false))
    return false;
  abx__standing standing = abx__ignores_step(&self->rules, here->standing, self->path, false);
  if (standing != ABX__PLAIN && abx__ignores_is_dependency(&self->rules, self->path, false))
    return false;
  bool hidden = standing == ABX__PLAIN && is_hidden(self, here, false);
  if (standing == ABX__INCLUDED || (standing == ABX__PLAIN && !hidden)) return true;
  if (standing != ABX__EXCLUDED && is_tracked(self, here, false)) {
    if (!hidden) remember(&self->tracked, self->path, sizeof self->path);
    return true;
  }
  leave(self, here, hidden ? ABX__LEFTOVER_HIDDEN : ABX__LEFTOVER_IGNORED);
  return standing == ABX__ASKED || (hidden && (here->asked || is_named(self, false)));
}

static int visit_file(scan *self, const place *here) {
  size_t skip = here->skip;
  known_file *file = lower_bound(here->known, self->path, skip);
  if (file == here->known.end || strcmp(file->path + skip, self->path + skip) != 0) file = NULL;
  if (self->only_named && !here->named && !is_named(self, false)) return 0;
  if (!(file && file->in_baseline) && !new_file_counts(self, here)) return 0;
  struct stat status;
  if (fstatat(here->fd, self->path + skip, &status, AT_SYMLINK_NOFOLLOW) != 0)
    return fail_unless_gone(self);
  if (!S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode)) return 0;
  if (!file && status.st_size == 0 && guest_is_host_file(&status)) return 0; /* a mount point */
  if (file) file->met = true;
  if (file && file->stamp == abx__stamp_of(&status)) return 0;

  const char *path = remember(&self->differing, self->path, sizeof self->path);
  uint64_t size = (uint64_t)status.st_size;
  if (file && file->size == size) return 0;
  size = abx__data_size(&status);
  self->sure_files++;
  self->sure_bytes += ABX__MIN(size, UINT64_MAX - self->sure_bytes);
  if (path && size >= self->largest_size) self->largest = path, self->largest_size = size;
  return 0;
}

static bool has_baseline(span known) {
  while (known.first < known.end && !known.first->in_baseline) known.first++;
  return known.first < known.end;
}

static bool is_left_out(const place *here) {
  return abx__is_left_out(here->standing) || (here->standing == ABX__PLAIN && here->hidden);
}

static bool must_enter(scan *self, const place *next) {
  return next->needed || abx__ignores_reach_into(&self->rules, next->standing, self->path) ||
         (next->standing == ABX__PLAIN && (next->asked || is_named(self, true)));
}

/* A search that was cut short may have missed a file. */
static void give_up_search(scan *self, const place *here) {
  if (here->standing == ABX__PLAIN)
    leave(self, here, ABX__LEFTOVER_HIDDEN);
  else if (!self->workspace->set_up_at)
    leave(self, here, ABX__LEFTOVER_IGNORED);
}

static bool counts_once_copied(scan *self, const place *here, bool is_folder) {
  abx__standing standing = abx__ignores_step(&self->rules, here->standing, self->path, is_folder);
  return !abx__is_left_out(standing) ||
         (standing == ABX__IGNORED && is_tracked(self, here, is_folder) &&
          !abx__ignores_is_dependency(&self->rules, self->path, is_folder));
}

/* The overlay renames a borrowed folder without its content. Those of its entries that are now work
 * are copied to the disk, by a change of owner that changes nothing. self->path is the folder's. */
static void copy_up_entries(scan *self, const place *here) {
  char merged[PATH_MAX];
  struct stat status;
  DIR *folder = abx__path(merged, NULL, "%s/%s", self->workspace->at, self->path) == 0
                    ? opendir(merged)
                    : NULL;
  if (!folder) return;
  self->path[here->skip - 1] = '/';
  for (const struct dirent *entry; (entry = readdir(folder));) {
    const char *name = entry->d_name;
    memcpy(self->path + here->skip, name, strlen(name) + 1);
    if (fstatat(here->fd, name, &status, AT_SYMLINK_NOFOLLOW) != 0 &&
        !abx__is_git_name(name, strlen(name)) &&
        counts_once_copied(self, here, entry->d_type == DT_DIR) &&
        fchownat(dirfd(folder), name, (uid_t)-1, (gid_t)-1, AT_SYMLINK_NOFOLLOW) != 0 &&
        errno != ENOENT)
      remember(&self->leftovers[ABX__LEFTOVER_IGNORED], self->path, sizeof self->path);
  }
  self->path[here->skip - 1] = '\0';
  closedir(folder);
}

static int walk(scan *self, const place *start);

static int visit_folder(scan *self, const place *here) {
  size_t len = strlen(self->path), entries_left = SEARCH_ENTRIES;
  cover own_cover = {len + 1};
  bool named = is_named(self, false);
  if (self->only_named && !here->named && !named && !is_named(self, true)) return 0;
  place next = *here;
  next.skip = len + 1;
  next.known = beneath(here->known, self->path, here->skip, len);
  next.standing = abx__ignores_step(&self->rules, here->standing, self->path, true);
  next.hidden = is_hidden(self, here, true);
  next.named |= named;
  next.asked |= named && next.hidden;
  next.needed = has_baseline(next.known);
  if (!next.needed && next.standing != ABX__PLAIN &&
      abx__ignores_is_dependency(&self->rules, self->path, true))
    return 0;
  if (is_left_out(&next)) {
    next.needed = next.needed || (next.standing != ABX__EXCLUDED && is_tracked(self, here, true));
    if (!next.entries_left && !must_enter(self, &next)) next.entries_left = &entries_left;
  }
  if (!next.cover && (is_left_out(&next) || next.standing == ABX__ASKED)) next.cover = &own_cover;
  next.depth = here->entries_left ? here->depth + 1 : 0;
  if (next.depth > SEARCH_DEPTH) {
    give_up_search(self, here);
    return 0;
  }
  next.fd =
      openat(here->fd, self->path + here->skip, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (next.fd < 0) return fail_unless_gone(self);
  next.moved = here->moved || (self->workspace->is_layer &&
                               fgetxattr(next.fd, "trusted.overlay.redirect", NULL, 0) > 0);
  if (next.moved && (!is_left_out(&next) || must_enter(self, &next))) copy_up_entries(self, &next);
  return walk(self, &next);
}

/* Appends the type and the name of each entry that may count. */
static int read_names(scan *self, const place *here, DIR *folder, abx__buf *names, bool *has_git,
                      bool *has_rules) {
  for (;;) {
    errno = 0;
    struct dirent *entry = readdir(folder);
    if (!entry) return errno ? fail_unless_gone(self) : 0;
    const char *name = entry->d_name;
    size_t len = strlen(name);
    if (name[0] == '.') {
      *has_git |= strcmp(name, ".git") == 0;
      *has_rules |= strcmp(name, ".gitignore") == 0;
    }
    if ((len <= 2 && strncmp(name, "..", len) == 0) || abx__is_git_name(name, len) ||
        (entry->d_type != DT_DIR && entry->d_type != DT_REG && entry->d_type != DT_LNK))
      continue;
    if (here->entries_left && !*here->entries_left) return 1;
    if (here->entries_left) --*here->entries_left;
    abx__buf_add(names, &entry->d_type, 1);
    abx__buf_add(names, name, len + 1);
  }
}

/* The user's own ignore files matter here only where they make exceptions to the guest's. */
static int add_own_rules(scan *self, const place *here) {
  struct stat status;
  abx__buf text = {.max = MAX_IGNORE_FILE};
  bool wanted = !is_left_out(here) &&
                fstatat(here->fd, ".gitignore", &status, AT_SYMLINK_NOFOLLOW) == 0 &&
                (self->own_rules.encoded.len || !guest_workspace_is_copy(self->workspace, &status));
  int rc = wanted && guest_workspace_read(here->fd, ".gitignore", &text)
               ? abx__ignores_add(&self->own_rules, ABX__RULES_IGNORE, self->path, "", text.data,
                                  text.len, self->error)
               : 0;
  abx__buf_free(&text);
  return rc;
}

/* As a Python virtual environment does, with a .gitignore that covers that file too. */
static bool hides_itself(const scan *self, const place *here) {
  char path[PATH_MAX];
  return here->skip && !here->needed && abx__path(path, NULL, "%s/.gitignore", self->path) == 0 &&
         abx__ignores_step(&self->own_rules, ABX__PLAIN, path, false) == ABX__IGNORED;
}

/* Its unchanged files are in no set, so the worktree as a whole is a leftover. */
static void check_for_worktree(scan *self, repository *found) {
  char folder[PATH_MAX];
  const repository *main = found->outer;
  while (main && !guest_is_worktree_of(self->workspace, found->top, main->top)) main = main->outer;
  if (!main || abx__path(folder, NULL, "%s/", self->path) < 0) return;
  guest_index_load_shared(&found->shared, self->workspace, found->top, main->top);
  remember(&self->leftovers[ABX__LEFTOVER_IGNORED], folder, sizeof folder);
}

static int enter_repository(scan *self, place *here, repository *found) {
  *found = (repository){.outer = here->repository, .top = here->fd, .skip = here->skip};
  here->repository = found;
  check_for_worktree(self, found);
  remember(&self->repositories, self->path, sizeof self->path);
  if (!self->own_rules.encoded.len) return 0;
  return abx__ignores_add(&self->own_rules, ABX__RULES_REPOSITORY, self->path, "", "", 0,
                          self->error);
}

static int visit_names(scan *self, const place *here, const abx__buf *names) {
  if (names->bad) return abx__fail_memory(self->error);
  for (size_t at = 0, len; at < names->len; at += len + 2) {
    const char *name = (char *)names->data + at + 1;
    len = strlen(name);
    memcpy(self->path + here->skip, name, len + 1);
    if (here->skip + len < PATH_MAX)
      ABX__TRY((names->data[at] == DT_DIR ? visit_folder : visit_file)(self, here));
    else if (!here->entries_left)
      return abx__fail(self->error, ABX_ELIMIT,
                       "a path in the box is longer than %d bytes; shorten or delete it: %s",
                       PATH_MAX - 1, ABX__SHOWN(self->path));
  }
  return 0;
}

/* Takes start->fd. self->path is the folder's. */
static int walk(scan *self, const place *start) {
  place entered = *start, *here = &entered;
  DIR *folder = fdopendir(here->fd);
  if (!folder) return fail_unless_gone(self);
  abx__buf names = {0};
  repository found = {0};
  cover own_cover = {here->skip};
  bool has_git = false, has_rules = false;
  bool takes_git = !is_left_out(here) || here->needed ||
                   (here->standing != ABX__EXCLUDED && guest_is_own_repository(here->fd));
  if (takes_git) here->entries_left = NULL;
  int rc = read_names(self, here, folder, &names, &has_git, &has_rules);
  bool cut_short = rc == 1;
  if (rc >= 0 && has_git && takes_git) rc = enter_repository(self, here, &found);
  if (rc >= 0 && has_rules) rc = add_own_rules(self, here);
  if (has_rules && !here->cover && hides_itself(self, here)) {
    here->cover = &own_cover;
    here->asked |= is_named(self, false);
  }
  if (here->skip) memcpy(self->path + here->skip - 1, "/", 2);
  if (cut_short) give_up_search(self, here);
  if (rc >= 0) rc = visit_names(self, here, &names);
  guest_index_free(&found.index);
  guest_index_free(&found.shared);
  abx__buf_free(&names);
  closedir(folder);
  return rc;
}

static int compare_paths(const void *a, const void *b) {
  return strcmp(((const finding *)a)->path, ((const finding *)b)->path);
}

static size_t sort(abx__buf *list) {
  size_t count = list->len / sizeof(finding);
  if (count) qsort(list->data, count, sizeof(finding), compare_paths);
  return count;
}

/* Those nearest the top say the most, and caches must not crowd out anything else. */
static int compare_depths(const void *a, const void *b) {
  const char *left = ((const finding *)a)->path, *right = ((const finding *)b)->path;
  int by_kind = abx__is_tool_cache(left) - abx__is_tool_cache(right);
  if (by_kind) return by_kind;
  size_t left_depth = abx__path_depth(left) - abx__ends_with(left, "/");
  size_t right_depth = abx__path_depth(right) - abx__ends_with(right, "/");
  return left_depth == right_depth ? strcmp(left, right) : left_depth < right_depth ? -1 : 1;
}

static void report_leftovers(scan *self, int kind) {
  finding *found = (void *)self->leftovers[kind].data;
  size_t count = self->leftovers[kind].len / sizeof *found;
  if (count) qsort(found, count, sizeof *found, compare_depths);
  for (size_t i = 0; i < ABX__MIN(count, (size_t)ABX__MAX_LEFTOVERS); i++)
    guest_workspace_leftover(self->workspace, kind, found[i].path);
}

static int report(guest_workspace *workspace, scan *self) {
  abx__buf *record = abx__transfer_begin(&workspace->channel, ABX__FILES_SUMMARY);
  abx__buf_u64(record, self->sure_files);
  abx__buf_u64(record, self->sure_bytes);
  abx__buf_string(record, self->largest);
  abx__transfer_end(&workspace->channel);
  ABX__TRY(abx__transfer_flush(&workspace->channel, self->error));

  const finding *found = (void *)self->tracked.data;
  for (size_t i = 0, count = sort(&self->tracked); i < count; i++) {
    if (i > 0 && strcmp(found[i - 1].path, found[i].path) == 0) continue;
    abx__buf_string(abx__transfer_begin(&workspace->channel, ABX__FILES_TRACKED), found[i].path);
    abx__transfer_end(&workspace->channel);
  }
  found = (void *)self->differing.data;
  for (size_t i = 0, count = sort(&self->differing); i < count; i++) {
    const char *path = found[i].path;
    if (i > 0 && strcmp(found[i - 1].path, path) == 0) continue;
    int sent = found[i].missing ? 0 : guest_workspace_send(workspace, path, path, self->error);
    if (sent < 0) return sent;
    if (sent) continue;
    abx__buf_string(abx__transfer_begin(&workspace->channel, ABX__FILES_GONE), path);
    abx__transfer_end(&workspace->channel);
  }
  found = (void *)self->repositories.data;
  for (size_t i = 0, count = sort(&self->repositories); i < count; i++)
    guest_workspace_refs(workspace, found[i].path);
  report_leftovers(self, ABX__LEFTOVER_HIDDEN);
  report_leftovers(self, ABX__LEFTOVER_IGNORED);
  return 0;
}

/* The process ends soon, so little is freed. */
int guest_workspace_scan(guest_workspace *workspace, bool only_named, abx__error *error) {
  scan self = {.workspace = workspace, .only_named = only_named, .largest = "", .error = error};
  abx__cur in_baseline = abx__cur_of(workspace->in_baseline.data, workspace->in_baseline.len);
  abx__buf files = {0};
  for (abx__cur cur = abx__cur_of(workspace->known.data, workspace->known.len);
       cur.left && !cur.bad;) {
    known_file file = {.path = abx__cur_string(&cur)};
    file.stamp = abx__cur_u64(&cur);
    file.size = abx__cur_u64(&cur);
    file.in_baseline = abx__cur_u8(&in_baseline);
    abx__buf_add(&files, &file, sizeof file);
  }
  abx__buf_add(&files, "", 0);
  if (files.bad || in_baseline.bad || workspace->known.bad || workspace->rules.bad ||
      workspace->named.bad)
    return abx__fail_memory(error);
  ABX__TRY(abx__ignores_decode(&self.rules,
                               abx__cur_of(workspace->rules.data, workspace->rules.len), error));

  span known = {(known_file *)(void *)files.data, (known_file *)(void *)(files.data + files.len)};
  int top = openat(workspace->root, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (top < 0) return abx__fail_errno(error, "cannot read the workspace in the guest");
  ABX__TRY(walk(&self, &(place){.fd = top, .known = known}));
  for (known_file *file = known.first; file < known.end; file++)
    if (!file->met && file->stamp != ABX__STAMP_ABSENT)
      abx__buf_add(&self.differing, &(finding){file->path, true}, sizeof(finding));
  if (self.differing.bad || self.repositories.bad || self.tracked.bad ||
      self.leftovers[ABX__LEFTOVER_HIDDEN].bad || self.leftovers[ABX__LEFTOVER_IGNORED].bad)
    return abx__fail_memory(error);
  ABX__TRY(report(workspace, &self));
  abx__buf_clear(&workspace->rules);
  abx__buf_clear(&workspace->known);
  abx__buf_clear(&workspace->in_baseline);
  abx__buf_clear(&workspace->named);
  return 0;
}
