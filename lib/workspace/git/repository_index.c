/* Reads a repository's whole index. libgit2 reads none that is split or
 * sparse, has SHA-256 ids or lacks a checksum. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "core/text.h"
#include "workspace/git/repository.h"
#include "workspace/path/index_paths.h"
#include "workspace/path/paths.h"

enum { MAX_NAME = 4 * PATH_MAX };

typedef struct reader {
  abx__repository *repository;
  abx__job *job;
  abx__buf entries;  /* of abx__index_entry; one without a path has been removed */
  size_t name_bytes; /* a small index can stand for many long names, or for nested trees */
  abx__error *error;
} reader;

static abx__index_entry *entries_of(const reader *self) { return (void *)self->entries.data; }
static size_t count_of(const reader *self) { return self->entries.len / sizeof(abx__index_entry); }

static int fail_damaged(reader *self) {
  return abx__fail(self->error, ABX_EPROTO, "its index is damaged");
}

static void drop(abx__index_entry *entry) {
  free((char *)entry->git.path);
  entry->git.path = NULL;
}

/* Takes `path`. */
static int add(reader *self, abx__index_entry entry, char *path) {
  if (path && (self->name_bytes += strlen(path)) > ABX__INDEX_MAX) {
    free(path);
    return abx__fail(self->error, ABX_ELIMIT, "the names in its index take more than %s",
                     ABX__SIZE_TEXT(ABX__INDEX_MAX));
  }
  entry.git.path = path;
  entry.order = count_of(self);
  entry.git.id = entry.id.key;
  if (path) abx__buf_add(&self->entries, &entry, sizeof entry);
  if (path && !self->entries.bad) return 0;
  free(path);
  return abx__fail_memory(self->error);
}

static git_index_time take_time(abx__cur *bytes) {
  int32_t seconds = (int32_t)abx__cur_u32(bytes);
  return (git_index_time){seconds, abx__cur_u32(bytes)};
}

static int add_record(reader *self, abx__index_record record, const char *previous) {
  abx__index_entry entry = {
      .git = {.flags = record.flags, .flags_extended = record.extended_flags}};
  entry.git.ctime = take_time(&record.stat);
  entry.git.mtime = take_time(&record.stat);
  abx__cur_take(&record.stat, 8); /* the device and the inode */
  entry.git.mode = abx__cur_u32(&record.stat);
  abx__cur_take(&record.stat, 8); /* the owner */
  entry.git.file_size = abx__cur_u32(&record.stat);
  entry.id = abx__oid_of(record.id, self->repository->id_size);
  if (record.len >= MAX_NAME) return fail_damaged(self);
  char *path = malloc(record.len + 1);
  if (path) memcpy(mempcpy(path, previous, record.kept), record.rest, record.len - record.kept + 1);
  return add(self, entry, path);
}

/* Appends the file's entries. `index` borrows from `file`. */
static int read_file(reader *self, const char *path, abx__buf *file, abx__index *index) {
  ABX__TRY(abx__read_file(path, file, self->error));
  if (!abx__index_parse(abx__cur_of(file->data, file->len), index) ||
      index->id_size != self->repository->id_size)
    return fail_damaged(self);
  if (index->has_unknown_extension)
    return abx__fail(self->error, ABX_ENOTSUP, "its index has an unknown extension");
  abx__cur from = index->entries;
  abx__index_record record = {0};
  for (uint32_t i = 0; i < index->count && abx__index_next(index, &from, &record); i++)
    ABX__TRY(add_record(self, record, i ? entries_of(self)[count_of(self) - 1].git.path : ""));
  return 0;
}

/* ---- A split index --------------------------------------------------------------------------- */

/* The entries before `own` are the index's, and the rest the shared file's. The first of its own
 * have no names, and stand for those of the shared file that are marked as replaced. */
static int apply_bitmaps(reader *self, const abx__index *index, size_t own) {
  abx__index_entry *entries = entries_of(self);
  abx__bitmap deleted = {index->deleted}, replaced = {index->replaced};
  for (size_t i = own, next = 0; i < count_of(self); i++) {
    if (abx__bitmap_next(&replaced)) {
      if (next == own) return fail_damaged(self);
      drop(&entries[next]);
      entries[next++].git.path = entries[i].git.path;
      entries[i].git.path = NULL;
    }
    if (abx__bitmap_next(&deleted)) drop(&entries[i]);
  }
  return 0;
}

static int add_shared(reader *self, const abx__index *index) {
  char path[PATH_MAX];
  ABX__TRY(
      abx__path(path, self->error, "%s/sharedindex.%s", self->repository->gitdir, index->shared));
  size_t own = count_of(self);
  abx__buf file = {.max = ABX__INDEX_MAX};
  int rc = read_file(self, path, &file, &(abx__index){0});
  abx__buf_free(&file);
  return rc < 0 ? rc : apply_bitmaps(self, index, own);
}

/* ---- A sparse index -------------------------------------------------------------------------- */

/* Appends what is in the folder that an entry stands for. The folder's name ends with a slash. */
static int add_children(reader *self, abx__index_entry folder) {
  abx__buf tree = {0};
  int rc = strlen(folder.git.path) < PATH_MAX
               ? abx__odb_read(self->repository->odb, &folder.id, &tree, self->error)
               : fail_damaged(self);
  abx__cur bytes = abx__cur_of(tree.data, tree.len);
  for (abx__tree_entry child;
       rc >= 0 && abx__tree_next(&bytes, self->repository->id_size, &child);) {
    abx__index_entry entry = {
        .git = {.mode = child.mode, .flags_extended = GIT_INDEX_ENTRY_SKIP_WORKTREE},
        .id = child.id};
    rc = add(self, entry,
             abx__format("%s%s%s", folder.git.path, child.name, S_ISDIR(child.mode) ? "/" : ""));
  }
  abx__buf_free(&tree);
  return rc < 0 ? rc : bytes.bad ? fail_damaged(self) : 0;
}

static int expand_folders(reader *self) {
  for (size_t i = 0; i < count_of(self); i++) {
    abx__index_entry entry = entries_of(self)[i];
    if (!entry.git.path || !S_ISDIR(entry.git.mode)) continue;
    if (abx__job_cancelled(self->job)) return abx__fail(self->error, ABX_ECANCELED, "cancelled");
    ABX__TRY(add_children(self, entry));
    drop(&entries_of(self)[i]);
  }
  return 0;
}

/* ---- The whole ------------------------------------------------------------------------------- */

static int compare_names(const abx__index_entry *a, const abx__index_entry *b) {
  int order = strcmp(a->git.path, b->git.path);
  return order ? order : git_index_entry_stage(&a->git) - git_index_entry_stage(&b->git);
}

static int compare(const void *first, const void *second) {
  const abx__index_entry *a = first, *b = second;
  int order = compare_names(a, b);
  return order ? order : (a->order > b->order) - (a->order < b->order);
}

/* Closes the gaps. Of two entries for one name, the index's own comes before the shared file's. */
static size_t close_up(abx__index_entry *entries, size_t count) {
  size_t kept = 0;
  for (size_t i = 0; i < count; i++) {
    if (entries[i].git.path && kept && compare_names(&entries[kept - 1], &entries[i]) == 0)
      drop(&entries[i]);
    if (entries[i].git.path) entries[kept++] = entries[i];
  }
  return kept;
}

int abx__repository_read_index(abx__repository *repository, abx__job *job, abx__error *error) {
  char path[PATH_MAX];
  struct stat status;
  ABX__TRY(abx__path(path, error, "%s/index", repository->gitdir));
  if (stat(path, &status) != 0)
    return errno == ENOENT ? 0 : abx__fail_errno(error, "cannot read its index");
  reader self = {repository, job, .error = error};
  if (!S_ISREG(status.st_mode)) return fail_damaged(&self);
  repository->index_time = status.st_mtim;
  abx__buf file = {.max = ABX__INDEX_MAX};
  abx__index index = {0};
  int rc = read_file(&self, path, &file, &index);
  size_t in_order = count_of(&self);
  if (index.resolve_undo.left)
    abx__buf_add(&repository->resolve_undo, index.resolve_undo.at, index.resolve_undo.left);
  if (rc == 0 && *index.shared) rc = add_shared(&self, &index);
  abx__buf_free(&file);
  if (rc == 0) rc = expand_folders(&self);

  abx__index_entry *entries = entries_of(&self);
  size_t count = close_up(entries, count_of(&self));
  if (count && count_of(&self) > in_order) {
    qsort(entries, count, sizeof *entries, compare);
    count = close_up(entries, count);
  }
  repository->entry_memory = self.entries;
  repository->entries = entries;
  repository->entry_count = count;
  return rc;
}

void abx__repository_free_index(abx__repository *repository) {
  for (size_t i = 0; i < repository->entry_count; i++) drop(&repository->entries[i]);
  abx__buf_free(&repository->entry_memory);
  abx__buf_free(&repository->resolve_undo);
  repository->entries = NULL;
  repository->entry_count = 0;
}

/* The first entry whose name is not before `name`, or NULL. */
static const abx__index_entry *seek(const abx__repository *repository, const char *name) {
  size_t low = 0, high = repository->entry_count;
  while (low < high) {
    size_t middle = low + (high - low) / 2;
    if (strcmp(repository->entries[middle].git.path, name) < 0)
      low = middle + 1;
    else
      high = middle;
  }
  return low < repository->entry_count ? &repository->entries[low] : NULL;
}

const abx__index_entry *abx__repository_entry(const abx__repository *repository, const char *name) {
  const abx__index_entry *entry = seek(repository, name);
  return entry && strcmp(entry->git.path, name) == 0 && git_index_entry_stage(&entry->git) == 0
             ? entry
             : NULL;
}

int abx__repository_read_staged(const abx__repository *repository, const abx__index_entry *entry,
                                abx__buf *out, abx__error *error) {
  if (!entry || !S_ISREG(entry->git.mode)) return 0;
  int rc = abx__odb_read(repository->odb, &entry->id, out, error);
  return rc >= 0 || rc == ABX_ENOENT ? 0 : rc;
}

bool abx__repository_tracks(const abx__repository *repository, const char *path, bool is_folder) {
  char name[2 * PATH_MAX + 2];
  if (!repository) return false;
  const char *within = *path ? abx__path_beneath(path, repository->path) : "";
  size_t len = (size_t)snprintf(name, sizeof name - 1, "%s%s", repository->prefix, within);
  const abx__index_entry *entry = seek(repository, name);
  if (entry && strcmp(entry->git.path, name) == 0)
    return is_folder == (entry->git.mode == GIT_FILEMODE_COMMIT);
  if (!is_folder) return false;
  if (*within) memcpy(name + len, "/", 2);
  entry = seek(repository, name);
  return entry && abx__starts_with(entry->git.path, name);
}
