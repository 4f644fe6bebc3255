/* Writes the guest's git index. The guest's index has the user's staged changes, and for each file
 * that matches its entry the times and inode that it has on the box's disk. So the first `git
 * status` reads no file. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "core/text.h"
#include "wire/transfer.h"
#include "workspace/copy_in/git_copy.h"
#include "workspace/file/beneath.h"
#include "workspace/git/index_write.h"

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

static bool hash_file(abx__git_copy *copy, const abx__content *content, abx__oid *id) {
  return abx__oid_hash(copy->id_size, GIT_OBJECT_BLOB, content, id, NULL) == 0;
}

/* After an edit since the scan, the disk may have other bytes than the host. */
static bool is_as_scanned(abx__git_copy *copy, const abx__scanned *item) {
  struct stat now;
  return fstatat(copy->copier->scan.root_fd, item->path, &now, AT_SYMLINK_NOFOLLOW) == 0 &&
         abx__stamp_of(&now) == abx__stamp_of(&item->status);
}

/* Hashing here is many times quicker than in an emulated guest. */
static bool matches(abx__git_copy *copy, const abx__index_entry *entry, const abx__scanned *item,
                    const abx__content *content) {
  abx__oid id;
  /* As for git, a new size settles it. A size of 0 means that the index does not know. */
  if (entry->git.file_size && entry->git.file_size != (uint32_t)item->status.st_size) return false;
  return cache_vouches(copy->from, &entry->git, &item->status) ||
         (hash_file(copy, content, &id) && abx__oid_equal(&id, &entry->id)) ||
         abx__is_lfs_pointer_to(copy->from->odb, &entry->id, content);
}

/* Without running the filter, only a new size shows that such a file was edited. One of the same
 * size counts as unchanged, so that no commit takes it in unfiltered. Returns 1, 0 or an error. */
static int matches_filtered(abx__git_copy *copy, const char *filter, const git_index_entry *from,
                            const abx__index_entry *entry, const abx__scanned *item,
                            const abx__content *content) {
  abx__oid id;
  if (!hash_file(copy, content, &id)) return 0;
  if (abx__oid_equal(&id, &entry->id)) return 1;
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

static int describe_file(abx__git_copy *copy, const abx__index_entry *from,
                         abx__index_entry *made) {
  git_index_entry *entry = &made->git;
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
  ABX__TRY(abx__git_find_filter(copy, from->git.path, &filter));
  int same = filter ? matches_filtered(copy, filter, &from->git, made, item, &copied->content)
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

static int add_entry(abx__git_copy *copy, abx__buf *entries, const abx__index_entry *from) {
  bool is_submodule = from->git.mode == GIT_FILEMODE_COMMIT;
  bool withheld = abx__git_is_withheld(copy, from->git.path, is_submodule);
  if (withheld && (copy->made_up || !copy->with_history)) return 0;
  abx__index_entry entry = {
      .git = {.mode = from->git.mode,
              .flags = from->git.flags & (GIT_INDEX_ENTRY_VALID | GIT_INDEX_ENTRY_STAGEMASK),
              .flags_extended = from->git.flags_extended & GIT_INDEX_ENTRY_EXTENDED_FLAGS,
              .path = from->git.path + strlen(copy->from->prefix)},
      .id = from->id};
  if (withheld) entry.git.flags_extended |= GIT_INDEX_ENTRY_SKIP_WORKTREE;
  if (!withheld) ABX__TRY(describe_file(copy, from, &entry));
  if (!is_submodule && !withheld) ABX__TRY(abx__git_want_blob(copy, &entry.id));
  abx__buf_add(entries, &entry, sizeof entry);
  return 0;
}

/* Where a token is staged, the box's index has what its HEAD has. */
static int add_admitted(abx__git_copy *copy, abx__buf *entries, const abx__index_entry *from) {
  const char *name = from->git.path;
  int rc = from->git.mode == GIT_FILEMODE_COMMIT || abx__git_is_withheld(copy, name, false)
               ? 1
               : abx__git_admits_blob(copy, name, &from->id);
  if (rc != 0) return rc < 0 ? rc : add_entry(copy, entries, from);
  if (git_index_entry_stage(&from->git)) return 0;
  abx__tree_entry old;
  rc = abx__odb_find_path(copy->from->odb, &copy->host_head, name, &old, copy->error);
  if (rc <= 0 || old.type != GIT_OBJECT_BLOB) return ABX__MIN(rc, 0);
  rc = abx__git_admits_blob(copy, name, &old.id);
  abx__index_entry entry = {.git = {.mode = old.mode, .path = name}, .id = old.id};
  return rc > 0 ? add_entry(copy, entries, &entry) : rc;
}

static int write_index(abx__git_copy *copy, abx__buf *out) {
  const abx__repository *from = copy->from;
  abx__buf entries = {0};
  int rc = 0;
  for (size_t i = 0; rc == 0 && i < from->entry_count; i++) {
    abx__job_progress(copy->copier->spec->job, "indexing the workspace", i, from->entry_count,
                      "files");
    rc = add_admitted(copy, &entries, &from->entries[i]);
  }
  abx__index_spec spec = {.id_size = copy->id_size,
                          .entries = (void *)entries.data,
                          .count = entries.len / sizeof *spec.entries,
                          .resolve_undo = abx__cur_of(from->resolve_undo.data,
                                                      copy->made_up ? 0 : from->resolve_undo.len),
                          .objects = &copy->wanted};
  if (rc == 0)
    rc = entries.bad ? abx__fail_memory(copy->error) : abx__index_write(&spec, out, copy->error);
  abx__buf_free(&entries);
  return rc;
}

int abx__git_copy_index(abx__git_copy *copy) {
  abx__copier *copier = copy->copier;
  abx__buf index = {0};
  int rc = write_index(copy, &index);
  if (rc == 0 && copy->filters.in_doubt.count)
    abx__job_notice(copier->spec->job, "workspace",
                    "git in the box takes these filtered files as unchanged, so its commits will "
                    "lack any edit of yours: %s   stage an edit with git add first",
                    abx__mentions_text(&copy->filters.in_doubt));

  /* Git distrusts an entry that is as new as the index. An edit shows in its ctime regardless. */
  struct timespec usual = copier->attributes.mtime;
  copier->attributes.mtime.tv_sec = time(NULL) + 1;
  if (rc == 0) rc = abx__copier_text(copier, copy->folder, "index", &index);
  copier->attributes.mtime = usual;
  abx__buf_free(&index);
  return rc;
}
