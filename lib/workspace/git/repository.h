/* Opens the user's git repositories for reading. No hook, filter or other configured command is
 * run, so one of another owner may be read. None of libgit2's process-wide options is changed.
 * Blocking. */
#pragma once

#include "core/fs.h"
#include "policy/user/approvals.h"
#include "workspace/git/odb.h"

enum { ABX__MAX_LFS_POINTER = 1024 };

typedef struct abx__index_entry {
  git_index_entry git; /* its path is owned; its id is whole only under SHA-1 */
  abx__oid id;         /* the whole id */
  size_t order;        /* in which it was read */
} abx__index_entry;

typedef struct abx__repository {
  char *path;   /* of its top within the workspace; "" also if that is above the workspace */
  char *prefix; /* the way from its top down to the workspace, such as "packages/app/", or "" */
  char *top;    /* on the host, without links */
  char gitdir[PATH_MAX], common[PATH_MAX]; /* without links; "" if .git is no repository */
  json_t *outside; /* the places beyond its own that its files lead to, as keys */
  bool refused;    /* the user has not approved them, so nothing of it may reach a guest */

  abx__error problem;  /* why it is refused, or cannot be read */
  abx__odb *odb;       /* NULL if .git is no repository */
  git_repository *git; /* NULL with a problem, or if libgit2 does not know its format */
  json_t *settings;    /* as git resolves them, in order: [key, value, is the repository's own] */
  json_t *latest;      /* the last of them for each key */
  size_t id_size;
  bool has_reftables;
  bool any_case;             /* core.ignoreCase */
  abx__index_entry *entries; /* by name and stage; whole, also if the index is split or sparse */
  size_t entry_count;
  abx__buf entry_memory;
  abx__buf resolve_undo; /* that extension of the index */
  struct timespec index_time;
} abx__repository;

/* Reads what `top`/.git is or leads to, with its configuration and index. Of a repository that
 * cannot be read, it gives what can be known, with a `problem`. */
int abx__repository_open(abx__job *job, const char *top, const char *path, const char *prefix,
                         abx__repository **out, abx__error *error);
/* Asks about the places `outside` that are not among the keys of `approved`, which may be NULL.
 * Without a yes, the repository is `refused`. */
int abx__repository_approve(abx__repository *repository, abx__asker *asker, abx__job *job,
                            const json_t *approved, abx__error *error);
/* Accepts NULL. */
void abx__repository_free(abx__repository *repository);

/* Opens a repository that was copied into a box, from its entry in the store's facts. Gives NULL if
 * it cannot be read, or now leads to a place that was not approved. */
int abx__repository_reopen(abx__job *job, const json_t *copied, abx__repository **out,
                           abx__error *error);
/* The objects of a repository that was copied into a box, from its entry in the store's facts.
 * NULL if they cannot be read, or it now leads to a place that was not approved. */
abx__odb *abx__repository_objects(const json_t *copied);

/* Whether that blob is the Git LFS pointer for `content`. */
bool abx__is_lfs_pointer_to(abx__odb *odb, const abx__oid *id, const abx__content *content);

/* Turns a result of libgit2 into 0, or an error that starts with `what`. */
int abx__git_check(int result, const char *what, abx__error *error);

/* ---- repository_layout.c --------------------------------------------------------------------- */

/* Sets `gitdir` and `common`, or `problem`, and adds to `outside`. */
int abx__repository_locate(abx__repository *repository, abx__error *error);
/* Whether it is a git folder, with no FIFO or device on which libgit2 would wait. */
bool abx__git_folder_is_safe_to_open(const char *folder);
/* Whether a path without links is in its working tree or its git folders. */
bool abx__repository_owns(const abx__repository *repository, const char *real);
/* Adds `path` to `outside`, if it exists and is not the repository's own. */
int abx__repository_leads_to(abx__repository *repository, const char *path, abx__error *error);
/* The same for a file of ignore rules or attributes, whose text a guest would get. */
int abx__repository_leads_to_rules(abx__repository *repository, const char *path,
                                   abx__error *error);

/* ---- repository_config.c --------------------------------------------------------------------- */

int abx__repository_read_config(abx__repository *repository, abx__job *job, abx__error *error);
/* The last value, or NULL. The section and the name in `key` are in lower case. */
const char *abx__repository_setting(const abx__repository *repository, const char *key);
bool abx__repository_flag(const abx__repository *repository, const char *key);
/* Whether it comes from the repository's own configuration, which a stranger may have written. */
bool abx__repository_sets(const abx__repository *repository, const char *key);
/* Gives the path that a setting names, from the top of the working tree; or "". */
int abx__repository_setting_path(const abx__repository *repository, const char *key,
                                 char out[PATH_MAX], abx__error *error);
/* Whether a guest gets this setting of the user's. */
bool abx__git_setting_goes_in(const char *key);
/* The remote that has promised the objects that a partial clone lacks, for free(); or NULL. */
char *abx__repository_promisor(const abx__repository *repository);
/* Adds the names of the filters that have a program, as keys. Returns whether memory sufficed. */
bool abx__repository_filters(const abx__repository *repository, json_t *names);

typedef enum abx__git_place {
  ABX__USERS_IGNORES,    /* core.excludesFile */
  ABX__USERS_ATTRIBUTES, /* core.attributesFile */
  ABX__INFO_EXCLUDE,
  ABX__INFO_ATTRIBUTES,
  ABX__LFS_STORAGE,
  ABX__GIT_PLACES,
} abx__git_place;
/* Gives "" if there is none. */
int abx__repository_place(const abx__repository *repository, abx__git_place place,
                          char out[PATH_MAX], abx__error *error);

/* ---- repository_index.c ---------------------------------------------------------------------- */

int abx__repository_read_index(abx__repository *repository, abx__job *job, abx__error *error);
void abx__repository_free_index(abx__repository *repository);
/* The entry at stage 0 for a name in the repository, or NULL. */
const abx__index_entry *abx__repository_entry(const abx__repository *repository, const char *name);
/* Reads the content that is staged. A partial clone may lack it, and then gives nothing. */
int abx__repository_read_staged(const abx__repository *repository, const abx__index_entry *entry,
                                abx__buf *out, abx__error *error);
/* `path` is the workspace's. For a folder: whether it is a submodule, or anything beneath it is
 * tracked. Accepts a NULL repository. */
bool abx__repository_tracks(const abx__repository *repository, const char *path, bool is_folder);
