/* Puts an export's files in place. Each edit has two temporary names in its anchor folder, so on
 * the same file system as its path. New content is staged under the first, and then exchanged with
 * the path in one rename. What is removed moves to the second. Nothing is unlinked until the whole
 * export has succeeded, so the displaced file can be checked after the swap, when no editor can
 * change it by name any more, and can be put back with renames alone, which need no free space. */
#include "workspace/apply/swap.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/text.h"
#include "os/replace.h"

typedef struct place {
  const abx__edit *edit;
  int anchor, parent; /* `parent` is -1 while there is no such folder */
  const char *name;
  char staged[64], moved[64];
} place;

typedef int (*step)(const abx__swap *swap, const place *at, abx__error *error);

static int open_place(const abx__swap *swap, size_t index, place *at, abx__error *error) {
  const abx__edit *edit = &swap->edits->items[index];
  *at = (place){.edit = edit, .anchor = -1, .parent = -1, .name = abx__last_name(edit->path)};
  snprintf(at->staged, sizeof at->staged, ABX__STAGED_NAME, swap->token, index);
  snprintf(at->moved, sizeof at->moved, ABX__STAGED_NAME "-old", swap->token, index);
  at->anchor = abx__open_folder(swap->root, edit->path, edit->anchor);
  if (at->anchor >= 0)
    at->parent = abx__open_folder(swap->root, edit->path, abx__parent_len(edit->path));
  if (at->parent >= 0 || errno == ENOENT || errno == ENOTDIR) return 0;
  abx__close(&at->anchor);
  return abx__fail_errno(error, "cannot reach %s", ABX__SHOWN(edit->path));
}

static void close_place(place *at) {
  abx__close(&at->anchor);
  abx__close(&at->parent);
}

static int each_place(const abx__swap *swap, bool deepest_first, step run, abx__error *error) {
  size_t count = swap->edits->count;
  for (size_t i = 0; i < count; i++) {
    size_t index = deepest_first ? count - 1 - i : i;
    const abx__edit *edit = &swap->edits->items[index];
    if (abx__same_state(&edit->before, &edit->after)) continue;
    place at;
    ABX__TRY(open_place(swap, index, &at, error));
    int rc = run(swap, &at, error);
    close_place(&at);
    ABX__TRY(rc);
  }
  return 0;
}

static int fail_changed(const place *at, abx__error *error) {
  return abx__fail(error, ABX_ESTALE, "%s changed on the host just now; try again",
                   ABX__SHOWN(at->edit->path));
}

static int fail_writing(const place *at, abx__error *error) {
  if (errno == ENOENT || errno == EEXIST || errno == ENOTEMPTY || errno == EBADF)
    return fail_changed(at, error);
  return abx__fail_errno(error, "cannot write %s", ABX__SHOWN(at->edit->path));
}

/* Whether a rename failed for want of its flags, as on NFS and many FUSE file systems. */
static bool lacks_flags(void) { return errno == EINVAL || errno == ENOSYS || errno == ENOTSUP; }

static int move_to_free_name(int from_folder, const char *from, int to_folder, const char *to) {
  if (abx__rename_to_free_name(from_folder, from, to_folder, to) == 0) return 0;
  if (!lacks_flags()) return -1;
  struct stat status;
  if (fstatat(to_folder, to, &status, AT_SYMLINK_NOFOLLOW) == 0) errno = EEXIST;
  return errno == ENOENT ? renameat(from_folder, from, to_folder, to) : -1;
}

/* ---- Staging --------------------------------------------------------------------------------- */

/* Gives the new file the owner, access list and labels of the one that it replaces, as far as we
 * may. Capabilities stay behind, like set-id bits. */
static void inherit_attributes(const place *at, int fd) {
  int old = openat(at->parent, at->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (old < 0) return;
  struct stat status;
  if (fstat(old, &status) == 0 && fchown(fd, status.st_uid, status.st_gid) < 0)
    (void)!fchown(fd, (uid_t)-1, status.st_gid);
  abx__copy_attributes(old, fd);
  close(old);
}

static int stage_file(const place *at, const abx__content *content, bool flush, abx__state *written,
                      abx__error *error) {
  const abx__state *after = &at->edit->after;
  mode_t mode = after->mode ? 0600 : after->executable ? 0777 : 0666;
  int fd = openat(at->anchor, at->staged, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (fd < 0) return fail_writing(at, error);
  int rc = abx__pour(content, fd, written, error);
  if (rc < 0) abx__fail(error, rc, "cannot write %s: %s", ABX__SHOWN(at->edit->path), error->text);
  if (rc == 0 && at->edit->before.kind == ABX__IS_FILE) inherit_attributes(at, fd);
  /* File systems without permissions refuse this, and lose nothing by it. */
  if (rc == 0 && after->mode && fchmod(fd, after->mode & 0777) < 0 && errno != EPERM &&
      errno != ENOTSUP)
    rc = fail_writing(at, error);
  if (rc == 0 && flush && fsync(fd) < 0) rc = fail_writing(at, error);
  if (close(fd) < 0 && rc == 0) rc = fail_writing(at, error);
  return rc;
}

static int stage_link(const place *at, const abx__content *content, abx__state *written,
                      abx__error *error) {
  abx__buf target = {.max = PATH_MAX};
  int rc = abx__content_load(content, &target, error);
  const char *text = target.data ? (const char *)target.data : "";
  abx__content made = abx__content_of_bytes(ABX__MODE_LINK, text, strlen(text));
  if (rc == 0) rc = abx__pour(&made, -1, written, error);
  if (rc == 0 && symlinkat(text, at->anchor, at->staged) < 0) rc = fail_writing(at, error);
  abx__buf_free(&target);
  return rc;
}

int abx__swap_stage(const abx__swap *swap, size_t index, const abx__content *content, bool flush,
                    abx__error *error) {
  place at;
  ABX__TRY(open_place(swap, index, &at, error));
  abx__state written = {.kind = at.edit->after.kind};
  int rc = written.kind == ABX__IS_LINK ? stage_link(&at, content, &written, error)
                                        : stage_file(&at, content, flush, &written, error);
  close_place(&at);
  if (rc == 0 && !abx__same_content(&written, &at.edit->after))
    return abx__fail(error, ABX_EPROTO, "the stored copy of %s is damaged",
                     ABX__SHOWN(at.edit->path));
  return rc;
}

/* ---- Forwards -------------------------------------------------------------------------------- */

static int check_displaced(const place *at, const char *name, abx__error *error) {
  abx__state displaced;
  ABX__TRY(abx__look_at(at->anchor, name, &displaced, error));
  return abx__same_state(&displaced, &at->edit->before) ? 0 : fail_changed(at, error);
}

static int move_away(const place *at, abx__error *error) {
  if (renameat(at->parent, at->name, at->anchor, at->moved) < 0) return fail_writing(at, error);
  return check_displaced(at, at->moved, error);
}

static int move_in(const place *at, abx__error *error) {
  int rc = move_to_free_name(at->anchor, at->staged, at->parent, at->name);
  return rc < 0 ? fail_writing(at, error) : 0;
}

static int take_away(const abx__swap *swap, const place *at, abx__error *error) {
  (void)swap;
  const abx__edit *edit = at->edit;
  /* A folder that has gained a file stays. If it is in the way, the next pass says so. */
  if (edit->before.kind == ABX__IS_FOLDER) unlinkat(at->parent, at->name, AT_REMOVEDIR);
  if (!abx__has_content(&edit->before) || abx__has_content(&edit->after)) return 0;
  return move_away(at, error);
}

static int make_folder(const place *at, uint32_t mode) {
  if (mkdirat(at->parent, at->name, mode ? 0700 : 0777) < 0) return errno == EEXIST ? 0 : -1;
  if (!mode) return 0;
  int fd = openat(at->parent, at->name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (fd >= 0) fchmod(fd, mode | S_IRWXU);
  abx__close(&fd);
  return 0;
}

static int put_in(const abx__swap *swap, const place *at, abx__error *error) {
  (void)swap;
  const abx__edit *edit = at->edit;
  if (edit->after.kind == ABX__IS_FOLDER)
    return make_folder(at, edit->after.mode) < 0 ? fail_writing(at, error) : 0;
  if (!abx__has_content(&edit->after)) return 0;
  if (!abx__has_content(&edit->before)) return move_in(at, error);

  if (abx__exchange_files(at->anchor, at->staged, at->parent, at->name) == 0)
    return check_displaced(at, at->staged, error);
  if (!lacks_flags()) return fail_writing(at, error);
  ABX__TRY(move_away(at, error));
  return move_in(at, error);
}

int abx__swap_all(const abx__swap *swap, abx__error *error) {
  ABX__TRY(each_place(swap, true, take_away, error));
  return each_place(swap, false, put_in, error);
}

/* ---- Backwards ------------------------------------------------------------------------------- */

/* An unreadable file was not written by us, since every file that we write is readable. */
static abx__state state_at(int folder, const char *name) {
  abx__state state = {0};
  if (folder >= 0 && abx__look_at(folder, name, &state, NULL) < 0) state.kind = ABX__IS_SPECIAL;
  return state;
}

/* Whether a state is the one that we staged. Only a change of mode is told by its mode, because
 * some file systems show the same one for every file. */
static bool is_ours(const abx__state *state, const abx__edit *edit) {
  if (abx__same_content(&edit->before, &edit->after)) return abx__same_state(state, &edit->after);
  return abx__has_content(state) && abx__same_content(state, &edit->after);
}

static int withdraw(const abx__swap *swap, const place *at, abx__error *error) {
  (void)swap;
  const abx__edit *edit = at->edit;
  if (edit->after.kind == ABX__IS_FOLDER) unlinkat(at->parent, at->name, AT_REMOVEDIR);
  if (!abx__has_content(&edit->after) || abx__has_content(&edit->before)) return 0;
  if (state_at(at->anchor, at->staged).kind != ABX__IS_ABSENT) return 0;
  abx__state current = state_at(at->parent, at->name);
  if (is_ours(&current, edit) && renameat(at->parent, at->name, at->anchor, at->staged) < 0 &&
      unlinkat(at->parent, at->name, 0) < 0)
    return fail_writing(at, error);
  return 0;
}

/* The user has put something else at the path since, so the displaced file goes beside it. */
static int keep_beside(const abx__swap *swap, const place *at, const char *displaced,
                       abx__error *error) {
  char name[NAME_MAX + 1];
  snprintf(name, sizeof name, "%.160s.before-export%s", at->name,
           displaced + strlen(ABX__TEMPORARY_PREFIX) - 1);
  if (move_to_free_name(at->anchor, displaced, at->anchor, name) < 0)
    return fail_writing(at, error);
  abx__job_notice(
      swap->job, "export",
      "%s was edited during an export that did not finish; its earlier version is in %s",
      ABX__SHOWN(at->edit->path), ABX__SHOWN(name));
  return 0;
}

static int restore(const abx__swap *swap, const place *at, abx__error *error) {
  const abx__edit *edit = at->edit;
  if (edit->before.kind == ABX__IS_FOLDER && at->parent >= 0)
    return make_folder(at, edit->before.mode) < 0 ? fail_writing(at, error) : 0;
  if (!abx__has_content(&edit->before)) return 0;

  const char *displaced = at->moved;
  if (state_at(at->anchor, displaced).kind == ABX__IS_ABSENT) {
    displaced = at->staged;
    abx__state staged = state_at(at->anchor, displaced);
    if (staged.kind == ABX__IS_ABSENT || is_ours(&staged, edit)) return 0;
  }
  abx__state current = state_at(at->parent, at->name);
  int rc = -1;
  if (is_ours(&current, edit)) {
    rc = renameat(at->anchor, displaced, at->parent, at->name);
    if (rc < 0 && errno == ENOTDIR) /* the displaced one is a folder */
      rc = abx__exchange_files(at->anchor, displaced, at->parent, at->name);
  } else if (current.kind == ABX__IS_ABSENT && at->parent >= 0) {
    rc = move_to_free_name(at->anchor, displaced, at->parent, at->name);
  } else {
    return keep_beside(swap, at, displaced, error);
  }
  return rc < 0 ? fail_writing(at, error) : 0;
}

int abx__swap_back(const abx__swap *swap, abx__error *error) {
  ABX__TRY(each_place(swap, true, withdraw, error));
  return each_place(swap, false, restore, error);
}

/* ---- Afterwards ------------------------------------------------------------------------------ */

static int clean(const abx__swap *swap, const place *at, abx__error *error) {
  (void)swap;
  if (at->anchor < 0) return 0;
  if ((unlinkat(at->anchor, at->staged, 0) < 0 && errno != ENOENT) ||
      (unlinkat(at->anchor, at->moved, 0) < 0 && errno != ENOENT))
    return abx__fail_errno(error, "cannot remove the temporary file %s", at->staged);
  return 0;
}

int abx__swap_clean(const abx__swap *swap, abx__error *error) {
  return each_place(swap, false, clean, error);
}

static int flush_folder(int folder) {
  int fd = folder < 0 ? -1 : openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  int rc = fd < 0 || fsync(fd) == 0 || lacks_flags() ? 0 : -1;
  abx__close(&fd);
  return rc;
}

static int flush_place(const abx__swap *swap, const place *at, abx__error *error) {
  (void)swap;
  bool apart = at->edit->anchor != abx__parent_len(at->edit->path);
  if (flush_folder(at->anchor) < 0 || (apart && flush_folder(at->parent) < 0))
    return fail_writing(at, error);
  return 0;
}

int abx__swap_flush(const abx__swap *swap, abx__error *error) {
  return each_place(swap, false, flush_place, error);
}
