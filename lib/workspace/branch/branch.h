/* Brings a guest's commits to the host. Blocking.
 *
 * The guest sends its new object files, which go to a scratch folder. A confined child unpacks and
 * checks what the tip leads to. The parent hashes and checks those plain bytes again, and lists the
 * files in them. Only when these have been approved is anything written to the user's repository.
 */
#pragma once

#include "workspace/branch/commit.h"
#include "workspace/branch/target.h"
#include "workspace/branch/tree.h"
#include "workspace/branch/verify.h"
#include "workspace/git/attributes.h"
#include "workspace/sets/freeze.h"
#include "workspace/sets/pack.h"

typedef struct abx__branch_spec {
  const char *store;
  const char *box;        /* its name */
  const char *name;       /* of the branch on the host */
  const char *ref;        /* the guest's, or a commit's id; NULL for HEAD */
  const char *repository; /* its folder in the workspace; NULL for each one with new commits */
  json_t *accepted;       /* NULL, or paths whose risks the user accepts */
  abx__limits limits;
  abx__asker *asker; /* or NULL */
  bool replaces, signs;
} abx__branch_spec;

/* One repository's share. */
typedef struct abx__incoming {
  json_t *facts; /* its entry in the store's */
  const char *path, *prefix;
  char folder[PATH_MAX];
  abx__repository *repository;
  abx__odb *host_objects; /* the repository's own */
  abx__odb *objects;      /* also has the checked ones */
  bool is_made_up;
  bool keeps_unsigned; /* it is signed, but the branch keeps unsigned commits of earlier exports */
  abx__oid tip, made_up, host_head;
  abx__oid current_head; /* the host's HEAD now, where `host_head` is that at the copy */
  abx__oid before;       /* of the branch; zero if it is new */
  json_t *ref;           /* the whole name of the guest's ref, or NULL */
  abx__oid_set unsure, promised;
  abx__buf guest_commits,
      commits;      /* of abx__oid, parents first: as they were; as they will be written */
  abx__buf sources; /* beside `commits`, their ids in the box */
  size_t fetched;   /* the first so many are only checked: the host has them, and their ids stay */
  abx__buf
      change_ends;    /* beside `commits`, a size_t: where its part of the branch's changes ends */
  json_t *landed;     /* the host's id for each of the box's commits that has one */
  abx__buf lfs_files; /* SHA-256 sums in hex, each with a NUL */
  uint64_t received;
} abx__incoming;

typedef struct abx__branch {
  abx__branch_spec spec;
  abx__job *job;
  abx__error *error;
  json_t *facts, *counterparts;
  char folder[PATH_MAX];
  abx__incoming *repositories;
  size_t repository_count;

  /* For the checks: every file that any of the commits changes, and what is held already. */
  abx__change *changes;
  size_t count;
  json_t *held;
  abx__buf change_memory;
  uint64_t bytes, steps;
  int scratch;
  abx__pack pack;
} abx__branch;

/* Zero it, and set `spec` and a `scratch` of -1. `set` has the guest's refs. Gives ABX_EAGAIN
 * without a guest, unless it fails before one is needed. */
int abx__branch_fetch(abx__branch *branch, abx__job *job, abx__transfer *guest,
                      const abx__changeset *set, abx__error *error);
/* The later steps of an export, in their order. They may run in another job than the fetch, so set
 * `job` and `error` first. */

/* Puts the commits into the user's repository, signed if that was asked for, but on no branch. */
int abx__branch_write(abx__branch *branch);
/* Gives the result of abx_box_export_branch(). `patches` is -1, or a file that gets each commit's.
 */
int abx__branch_describe(abx__branch *branch, int patches, json_t **out);
/* The list that workspace/branch/moves.h describes; NULL when out of memory. */
json_t *abx__branch_moves(const abx__branch *branch);
int abx__branch_move(abx__branch *branch);
/* Leaves it ready for another fetch. */
void abx__branch_clear(abx__branch *branch);

/* ---- Private --------------------------------------------------------------------------------- */

/* branch_objects.c: fills in `objects` and `guest_commits`. */
int abx__branch_take_objects(abx__branch *branch, abx__incoming *from, abx__transfer *guest);
abx__git_walk abx__branch_walk(const abx__branch *branch, const abx__incoming *from);
/* replay.c: fills in `commits` and `sources`, adds to `landed`, and moves `tip` to the host's id.
 */
int abx__branch_replay(abx__branch *branch, abx__incoming *from);
/* known.c: puts first in `commits` and `sources` those that `tip` leads to and that the host has,
 * but does not know. */
int abx__branch_add_fetched(abx__branch *branch, abx__incoming *from);
/* For a commit that the host has. Returns 1 if one of the user's branches, their upstreams, a HEAD
 * or a remote's default branch leads to it, 0 if not, or an error. */
int abx__branch_knows(abx__branch *branch, const abx__repository *repository, const json_t *copied,
                      const abx__oid *commit);
/* Whether the branch would lose commits. */
bool abx__branch_replaces(const abx__incoming *from);
/* sign.c: replaces `commits`, `tip` and what `landed` has for them. */
int abx__branch_sign(abx__branch *branch, abx__incoming *from);
bool abx__branch_user_signs(const abx__incoming *from);
/* branch_files.c */
enum { ABX__STEPS_PER_FILE = 2000 };
/* Fails once `steps` is more than the limit on files allows. */
int abx__branch_check_steps(abx__branch *branch);
/* `why` is "risk", which the user may have accepted, or "policy". */
int abx__branch_hold(abx__branch *branch, const char *path, const char *why, const char *reason);
/* The path of a file in the host's Git LFS storage. */
int abx__branch_lfs_path(const abx__incoming *from, const char *sum, char out[PATH_MAX],
                         abx__error *error);
int abx__branch_list_files(abx__branch *branch, abx__incoming *from);
/* Calls `each` for every file, link or submodule that differs. Either tree, and either entry, may
 * be NULL. It gives up on a tree that unfolds to billions of paths. */
typedef int (*abx__tree_change_cb)(void *user, const char *path, const abx__tree_entry *before,
                                   const abx__tree_entry *after);
int abx__branch_diff(abx__branch *branch, abx__odb *objects, const abx__oid *before,
                     const abx__oid *after, abx__tree_change_cb each, void *user);

/* branch_filters.c */
enum { ABX__AS_ON_THE_HOST, ABX__AS_COPIED, ABX__AS_COMMITTED, ABX__ATTRIBUTE_VIEWS };

typedef struct abx__filter_check {
  abx__branch *branch;
  abx__incoming *from;
  json_t *names, *deleted; /* as keys: the user's filters; filtered paths that a commit deletes */
  bool adds_files;
  const abx__commit *commit;
  abx__oid start; /* the tree of the host's HEAD at the copy, or zero */
  abx__git_tree_finder in_start, in_parent;
  abx__attributes views[ABX__ATTRIBUTE_VIEWS];
} abx__filter_check;

/* Free it even after a failure. */
int abx__filter_check_start(abx__filter_check *check, abx__branch *branch, abx__incoming *from);
/* Comes before the commit's files, and borrows it for them. */
void abx__filter_check_commit(abx__filter_check *check, const abx__commit *commit);
/* `name` is the repository's, and `path` the workspace's. */
int abx__filter_check_file(abx__filter_check *check, const char *name, const char *path,
                           const abx__tree_entry *before, const abx__tree_entry *after);
int abx__filter_check_finish(abx__filter_check *check);
void abx__filter_check_free(abx__filter_check *check);
