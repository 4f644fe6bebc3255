/* Writes the guest's git index. The guest's index has the user's staged changes, and for each file
 * that matches its entry the times and inode that it has on the box's disk. So the first `git
 * status` reads no file. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "core/hash.h"
#include "core/text.h"
#include "wire/transfer.h"
#include "workspace/copy_in/git_copy.h"
#include "workspace/file/beneath.h"

static bool same_time(git_index_time cached, struct timespec time) {
  return cached.seconds == (int32_t)time.tv_sec && cached.nanoseconds == time.tv_nsec;
}

/* As git decides it: an entry that is no older than the index itself proves nothing. */
static bool cache_vouches(const abx__repository *from, const git_index_entry *entry,
                          const struct stat *status) {
  struct timespec mtime = status->st_mtim, written = from->index_time;
  return same_time(entry->mtime, mtime) && same_time(entry->ctime, status->st_ctim) &&
         entry->file_size == (uint32_t)status->st_size && entry->file_size != 0 &&
         (mtime.tv_sec < written.tv_sec ||
          (mtime.tv_sec == written.tv_sec && mtime.tv_nsec < written.tv_nsec));
}

static bool is_its_lfs_file(abx__git_copy *copy, const git_oid *id, const abx__content *content) {
  size_t size;
  git_object_t type;
  git_odb_object *blob;
  if (git_odb_read_header(&size, &type, copy->odb, id) != 0 || size > ABX__MAX_LFS_POINTER ||
      git_odb_read(&blob, copy->odb, id) != 0)
    return false;
  const char *pointer = git_odb_object_data(blob);
  char hex[ABX__HASH_HEX_SIZE];
  abx__state state = abx__state_of(content);
  bool same = abx__starts_with(pointer, "version https://git-lfs") &&
              abx__content_sha256(content, state.hash, NULL) == 0;
  abx__hex(hex, state.hash, sizeof state.hash);
  same = same && strstr(pointer, hex);
  git_odb_object_free(blob);
  return same;
}

static bool hash_file(abx__git_copy *copy, const abx__scanned *item, git_oid *id) {
  char path[PATH_MAX];
  return abx__path(path, NULL, "%s/%s", copy->copier->spec->root, item->path) == 0 &&
         git_odb_hashfile(id, path, GIT_OBJECT_BLOB) == 0;
}

/* After an edit since the scan, the disk may have other bytes than the host. */
static bool is_as_scanned(abx__git_copy *copy, const abx__scanned *item) {
  struct stat now;
  return fstatat(copy->copier->scan.root_fd, item->path, &now, AT_SYMLINK_NOFOLLOW) == 0 &&
         abx__stamp_of(&now) == abx__stamp_of(&item->status);
}

/* Hashing here is many times quicker than in an emulated guest. */
static bool matches(abx__git_copy *copy, const git_index_entry *entry, const abx__scanned *item,
                    const abx__content *content) {
  git_oid id;
  /* As for git, a new size settles it. A size of 0 means that the index does not know. */
  if (entry->file_size && entry->file_size != (uint32_t)item->status.st_size) return false;
  return cache_vouches(copy->from, entry, &item->status) ||
         (hash_file(copy, item, &id) && git_oid_equal(&id, &entry->id)) ||
         is_its_lfs_file(copy, &entry->id, content);
}

/* Without running the filter, only a new size shows that such a file was edited. One of the same
 * size counts as unchanged, so that no commit takes it in unfiltered. Returns 1, 0 or an error. */
static int matches_filtered(abx__git_copy *copy, const char *filter, const git_index_entry *from,
                            const git_index_entry *entry, const abx__scanned *item,
                            const abx__content *content) {
  git_oid id;
  if (!hash_file(copy, item, &id)) return 0;
  if (git_oid_equal(&id, &from->id)) return 1;
  if (content->size) ABX__TRY(abx__git_note_unfiltered(copy, &id, item->path));
  if ((from->file_size && from->file_size != (uint32_t)content->size) ||
      git_index_entry_stage(from) || from->flags_extended & GIT_INDEX_ENTRY_INTENT_TO_ADD)
    return 0;
  if (!same_time(from->mtime, item->status.st_mtim))
    abx__mention(&copy->filters.in_doubt, item->path);
  ABX__TRY(abx__git_add_filtered(copy, filter, entry, &id, content));
  return 1;
}

/* Whether the host's git would not call a file deleted that the box did not get. */
static bool host_still_has(abx__git_copy *copy, const char *path) {
  struct stat status;
  int folder = abx__open_folder(copy->copier->scan.root_fd, path, abx__parent_len(path));
  bool has = folder >= 0 && fstatat(folder, abx__last_name(path), &status, AT_SYMLINK_NOFOLLOW) == 0
                 ? !S_ISDIR(status.st_mode)
                 : errno == EACCES;
  abx__close(&folder);
  return has;
}

static int describe_file(abx__git_copy *copy, const git_index_entry *from, git_index_entry *entry) {
  const abx__copier *copier = copy->copier;
  char path[PATH_MAX];
  const char *top = copy->from->path, *filter;
  if (abx__path(path, NULL, "%s%s%s", top, *top ? "/" : "", entry->path) < 0) return 0;
  const abx__file_entry *copied = abx__table_find(&copier->by_path, path);
  if (!copied && !(entry->flags_extended & GIT_INDEX_ENTRY_SKIP_WORKTREE) &&
      host_still_has(copy, path))
    entry->flags_extended |= GIT_INDEX_ENTRY_SKIP_WORKTREE;
  const abx__scanned *item = copied ? &copier->scan.items[copied->host_stamp] : NULL;
  if (!item || !S_ISREG(item->status.st_mode)) return 0;
  ABX__TRY(abx__git_find_filter(copy, from->path, &filter));
  int same = filter ? matches_filtered(copy, filter, from, entry, item, &copied->content)
                    : matches(copy, from, item, &copied->content);
  if (same <= 0 || !is_as_scanned(copy, item)) return same < 0 ? same : 0;
  entry->ctime = (git_index_time){(int32_t)copier->attributes.ctime.tv_sec, 0};
  entry->mtime = (git_index_time){(int32_t)item->status.st_mtim.tv_sec,
                                  (uint32_t)item->status.st_mtim.tv_nsec};
  entry->ino = item->inode;
  entry->uid = copier->attributes.uid;
  entry->gid = copier->attributes.gid;
  entry->file_size = (uint32_t)copied->content.size;
  return 0;
}

static int fail_index(abx__git_copy *copy, int result) {
  return abx__git_check(result, "cannot make the box's git index", copy->error);
}

static int add_entry(abx__git_copy *copy, git_index *index, const git_index_entry *from) {
  bool is_submodule = from->mode == GIT_FILEMODE_COMMIT;
  bool withheld = abx__git_is_withheld(copy, from->path, is_submodule);
  if (withheld && (copy->made_up || !copy->with_history)) return 0;
  git_index_entry entry = {
      .mode = from->mode,
      .id = from->id,
      .flags = from->flags & (GIT_INDEX_ENTRY_VALID | GIT_INDEX_ENTRY_STAGEMASK),
      .flags_extended = from->flags_extended & GIT_INDEX_ENTRY_EXTENDED_FLAGS,
      .path = from->path + strlen(copy->from->prefix)};
  if (withheld) entry.flags_extended |= GIT_INDEX_ENTRY_SKIP_WORKTREE;
  if (!withheld) ABX__TRY(describe_file(copy, from, &entry));
  if (!is_submodule && !withheld) ABX__TRY(abx__git_want_blob(copy, &entry.id));

  /* Adding would discard the cached trees above it, which spare git from reading HEAD's. */
  git_index_entry *same =
      (git_index_entry *)git_index_get_bypath(index, entry.path, git_index_entry_stage(&entry));
  if (!same || same->mode != entry.mode || !git_oid_equal(&same->id, &entry.id))
    return fail_index(copy, git_index_add(index, &entry));
  entry.path = same->path;
  entry.flags |= same->flags & GIT_INDEX_ENTRY_NAMEMASK;
  *same = entry;
  return 0;
}

/* Where a token is staged, the box's index has what its HEAD has. */
static int add_admitted(abx__git_copy *copy, git_index *index, const git_index_entry *from) {
  int rc = from->mode == GIT_FILEMODE_COMMIT || abx__git_is_withheld(copy, from->path, false)
               ? 1
               : abx__git_admits_blob(copy, from->path, &from->id);
  if (rc != 0) return rc < 0 ? rc : add_entry(copy, index, from);
  git_object *tree = NULL;
  git_tree_entry *old = NULL;
  if (git_revparse_single(&tree, copy->from->git, "HEAD^{tree}") == 0 &&
      git_tree_entry_bypath(&old, (git_tree *)tree, from->path) == 0 &&
      git_tree_entry_type(old) == GIT_OBJECT_BLOB) {
    git_index_entry entry = {
        .mode = git_tree_entry_filemode(old), .id = *git_tree_entry_id(old), .path = from->path};
    rc = abx__git_admits_blob(copy, entry.path, &entry.id);
    if (rc > 0) rc = add_entry(copy, index, &entry);
  }
  git_tree_entry_free(old);
  git_object_free(tree);
  return rc;
}

static int start_from_head(abx__git_copy *copy, git_index *index) {
  git_object *tree = NULL;
  if (copy->made_up || git_revparse_single(&tree, copy->from->git, "HEAD^{tree}") != 0) return 0;
  int rc = git_index_read_tree(index, (git_tree *)tree);
  git_object_free(tree);
  for (size_t i = git_index_entrycount(index); rc == 0 && i--;) {
    const char *path = git_index_get_byindex(index, i)->path;
    if (!abx__repository_entry(copy->from, path)) rc = git_index_remove(index, path, 0);
  }
  return fail_index(copy, rc);
}

int abx__git_copy_index(abx__git_copy *copy) {
  abx__copier *copier = copy->copier;
  char path[PATH_MAX];
  git_index *index;
  ABX__TRY(abx__path(path, copy->error, "%s/index", copier->draft));
  ABX__TRY(fail_index(copy, git_index_open(&index, path)));
  int rc = start_from_head(copy, index);
  size_t count = copy->from->entry_count;
  for (size_t i = 0; rc == 0 && i < count; i++) {
    abx__job_progress(copier->spec->job, "indexing the workspace", i, count, "files");
    rc = add_admitted(copy, index, &copy->from->entries[i].git);
  }
  if (rc == 0) rc = fail_index(copy, git_index_write(index));
  git_index_free(index);
  if (rc == 0 && copy->filters.in_doubt.count)
    abx__job_notice(copier->spec->job, "workspace",
                    "git in the box takes these filtered files as unchanged, so its commits will "
                    "lack any edit of yours: %s   stage an edit with git add first",
                    abx__mentions_text(&copy->filters.in_doubt));

  /* Git distrusts an entry that is as new as the index. An edit shows in its ctime regardless. */
  struct timespec usual = copier->attributes.mtime;
  copier->attributes.mtime.tv_sec = time(NULL) + 1;
  if (rc == 0) rc = abx__copier_file(copier, copy->folder, "index", path);
  copier->attributes.mtime = usual;
  unlink(path);
  return rc;
}
