/* Declares what the files that send commits into a box share. */
#pragma once

#include "workspace/send/box_git.h"
#include "workspace/send/send.h"
#include "workspace/send/shadow.h"

/* One repository's share. Ids are in hex. */
typedef struct abx__sending {
  abx__sender *sender;
  const json_t *copied; /* its entry in the store's facts */
  const abx__repository *repository;
  json_t *state;         /* its entry in sent.json, which docs/internals/formats.md describes */
  json_t *refs;          /* the user's that go in, and HEAD, each with its id */
  const char *branch;    /* that the user is on; "" if HEAD is detached */
  const char *operation; /* see abx__send_operation() */
  json_t *all_refs;
  json_t *remotes; /* the text of abx__git_remote_settings() */
  bool has_work, is_paused;

  abx__shadow shadow;
  json_t *box_files, *box_refs; /* see workspace/send/box_git.h */
  const char *remote;
  bool refs_moved;                /* so `refs` can be recorded as sent */
  char common[ABX__ID_TEXT_SIZE]; /* the newest commit of the user's that the box's HEAD has */
  json_t *needed;                 /* as keys: the waiting paths that still have an edit */

  /* For the result. */
  size_t new_commits, new_refs, new_settings, held;
  bool followed, is_behind, went_back;
  abx__error obstacle; /* why the branch has not followed, unless the box has its own commits */
} abx__sending;

struct abx__sender {
  const abx__freeze_spec *spec;
  abx__scan *scan;
  const abx__store *store;
  abx__error *error;
  json_t *facts;
  json_t *conflicts; /* paths, as keys */
  json_t *file;      /* sent.json */
  json_t *counterparts;
  json_t *scanned; /* NULL until it is needed: the scan's paths, as keys */
  abx__sending *items;
  size_t count;
};

/* The workspace's path for a name in the box's repository. */
int abx__sending_path(const abx__sending *self, const char *name, char out[PATH_MAX]);
/* Returns 1 if the path belongs in the box, 0 if it is left out or missing, or an error. */
int abx__sending_is_scanned(const abx__sending *self, const char *path);
/* Whether the user's refs or remotes differ from those that were last sent. */
bool abx__sending_has_news(const abx__sending *self);
static inline bool abx__same_id(const char *a, const char *b) {
  return a && b ? strcmp(a, b) == 0 : a == b;
}

/* ---- state.c --------------------------------------------------------------------------------- */

int abx__sent_load(const char *store, json_t **out, abx__error *error);
int abx__sent_save(const char *store, json_t *file, abx__error *error);
/* A new copy of a repository's entry, with maps for `refs` and `waiting`; NULL without memory. */
json_t *abx__sent_get(const char *store, const json_t *file, const json_t *copied);
bool abx__sent_put(json_t *file, const json_t *copied, json_t *state);
/* Whether the last refresh left the box behind, and its HEAD has not been compared at `head`. */
bool abx__sent_may_be_merged(const json_t *file, const json_t *copied, const char *head);
/* The name of the user's unfinished operation, or NULL. One that the box was started in is the
 * box's to work on, and does not count. */
const char *abx__send_operation(const abx__repository *repository, const json_t *copied);
/* `git submodule update` detaches a submodule's HEAD, which is no switch of the user's. */
bool abx__send_is_submodule_update(const char *path, const char *branch);

/* ---- translate.c ----------------------------------------------------------------------------- */

/* Checks the commits that are new in `refs`, and makes up counterparts where they are needed. */
int abx__sending_translate(abx__sending *self);
/* What the box gets for an object of the user's that has been through that. NULL if it is NULL, or
 * if the box gets nothing for it. */
const char *abx__sending_in_box(abx__sending *self, const char *id);

/* ---- guest.c --------------------------------------------------------------------------------- */

/* Adds to `box_files` what is at or beneath `name` in .git, and matches `pattern`. */
int abx__sending_get(abx__sending *self, const char *name, const char *pattern);
/* Fills in `box_files` and `box_refs`. */
int abx__sending_read_box(abx__sending *self);
abx__cur abx__sending_box_file(const abx__sending *self, const char *name);
/* Writes a file of .git that git itself never changes. */
int abx__sending_put(abx__sending *self, const char *name, const abx__content *content);
/* Adds a change of a file in .git to a transaction, which expects what `box_files` has. */
int abx__sending_update(abx__sending *self, const char *name, int action, const void *data,
                        size_t len);
/* The same for a ref and its reflog. */
int abx__sending_update_ref(abx__sending *self, const char *name, const char *old, const char *id);
int abx__sending_log(abx__sending *self, const char *name, const char *old, const char *id);
/* Returns 1 if the transaction was made, 0 if git in the box got in its way, or an error. */
int abx__sending_commit(abx__sending *self);

/* ---- refs.c ---------------------------------------------------------------------------------- */

/* Sends the objects, and moves the refs that are not checked out. */
int abx__sending_refs(abx__sending *self, const abx__changeset *set);
/* The branch that the box is on, or "". */
const char *abx__sending_box_branch(const abx__sending *self);
/* Whether the commit was made in the box. */
bool abx__sending_is_boxs_own(abx__sending *self, const abx__changeset *set, const char *id);
/* The commit itself, or what an export has made of it. */
const char *abx__sending_as_exported(abx__sending *self, const char *id);

/* ---- filters.c ------------------------------------------------------------------------------- */

/* For the files that differ between two commits, of which the second is the user's HEAD. */
int abx__sending_filtered(abx__sending *self, const char *from, const char *to);

/* ---- follow.c -------------------------------------------------------------------------------- */

/* Sets `is_paused` and `common`. Returns 1 if it has moved the baseline, 0 or an error. */
int abx__sending_find_common(abx__sending *self, const abx__changeset *set);
/* Sets the state's `common` for the box's commit `head`, going by what was last sent. It needs only
 * `state`, `common` and the shadow. Returns 1 if that has changed, 0 or an error. */
int abx__sending_track_merges(abx__sending *self, const abx__changeset *set, const char *head);
int abx__sending_follow(abx__sending *self, const abx__changeset *set);
