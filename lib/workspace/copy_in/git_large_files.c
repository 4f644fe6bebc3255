/* Copies the content that Git LFS and git-annex keep outside git's objects, as far as something in
 * the box points to it. These stores can be far larger than a box's disk, so they get only a share
 * of it. */
#include <stdlib.h>
#include <unistd.h>

#include "core/hash.h"
#include "core/text.h"
#include "workspace/copy_in/git_copy.h"
#include "workspace/credentials/credentials.h"
#include "workspace/file/beneath.h"
#include "workspace/path/paths.h"

enum { DISK_SHARE = 8 };

typedef struct budget {
  uint64_t left;
  size_t passed_over;
} budget;

static int put_within(abx__git_copy *copy, const abx__git_file *file, budget *self) {
  uint64_t size = (uint64_t)file->status.st_size;
  if (size > self->left) {
    self->passed_over++;
    return 0;
  }
  self->left -= size;
  return abx__git_put_file(copy, file);
}

/* A file's name and size say what its pointer is, so no blob has to be read. */
static int put_lfs_file(abx__git_copy *copy, const abx__git_file *file, void *user) {
  if (!S_ISREG(file->status.st_mode)) return S_ISDIR(file->status.st_mode);
  abx__buf pointer = {0};
  abx__oid id;
  abx__buf_printf(&pointer,
                  "version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %lld\n",
                  abx__last_name(file->from), (long long)file->status.st_size);
  int rc = abx__oid_hash_bytes(copy->id_size, GIT_OBJECT_BLOB, &pointer, &id, copy->error);
  abx__buf_free(&pointer);
  /* The search for tokens saw only the pointer of a credential file. */
  if (rc < 0 || !abx__git_is_wanted(copy, &id) || abx__oid_find(&copy->read_for_tokens, &id.key))
    return rc;
  return put_within(copy, file, user);
}

static int copy_lfs_files(abx__git_copy *copy, budget *self) {
  char storage[PATH_MAX], real[PATH_MAX];
  ABX__TRY(abx__repository_place(copy->from, ABX__LFS_STORAGE, storage, copy->error));
  return realpath(storage, real)
             ? abx__git_each_file(copy, real, "objects", ".git/lfs/objects", put_lfs_file, self)
             : 0;
}

static int put_annexed_file(abx__git_copy *copy, const abx__git_file *file, void *user) {
  /* Two links may lead to one file. Its folder has no other. */
  char folder[PATH_MAX];
  ABX__TRY(abx__path(folder, copy->error, "%.*s", (int)abx__parent_len(file->to), file->to));
  return S_ISREG(file->status.st_mode) && !json_object_get(copy->folders, folder)
             ? put_within(copy, file, user)
             : 0;
}

/* An annexed file is a link into .git/annex/objects. */
static int copy_annexed_files(abx__git_copy *copy, budget *self) {
  static const char marker[] = ".git/annex/objects/";
  const abx__repository *from = copy->from;
  if (!abx__repository_setting(from, "annex.uuid") || *from->prefix) return 0;
  for (size_t i = 0; i < from->entry_count; i++) {
    char buffer[PATH_MAX], target[PATH_MAX] = "";
    const char *name = from->entries[i].git.path;
    const char *path = abx__git_workspace_path(copy, name, buffer), *to;
    if (from->entries[i].git.mode == GIT_FILEMODE_LINK && path && !abx__credential_by_name(name) &&
        abx__table_find(&copy->copier->by_path, path) &&
        readlinkat(copy->copier->scan.root_fd, path, target, sizeof target - 1) > 0 &&
        (to = strstr(target, marker)) && abx__is_plain_path(to))
      ABX__TRY(
          abx__git_each_file(copy, from->common, to + strlen(".git/"), to, put_annexed_file, self));
  }
  return 0;
}

int abx__git_copy_large_files(abx__git_copy *copy) {
  const abx__copier *copier = copy->copier;
  uint64_t share = (copier->spec->disk_size - copier->scan.bytes) / DISK_SHARE;
  budget self = {share};
  ABX__TRY(copy_annexed_files(copy, &self));
  ABX__TRY(copy_lfs_files(copy, &self));
  if (self.passed_over)
    abx__job_notice(copier->spec->job, "workspace",
                    "%zu of the files that Git LFS or git-annex stores for %s did not fit in %s   "
                    "raise `disk` to get them",
                    self.passed_over, ABX__SHOWN(copy->from->top), ABX__SIZE_TEXT(share));
  return 0;
}
