/* Declares what the files that write a .git folder on a box's disk share. Of the user's .git, only
 * what is named in them goes in: any other file there could be a key. */
#pragma once

#include "workspace/copy_in/copy_in.h"
#include "workspace/copy_in/tracked_tokens.h"
#include "workspace/git/attributes.h"
#include "workspace/git/pack.h"
#include "workspace/git/refs.h"

#define ABX__OUTER_ATTRIBUTES "outer-attributes" /* in .git/info */
#define ABX__COMMIT_TEMPLATE "commit-template"   /* the same */

typedef struct abx__git_filters {
  abx__attributes attributes;
  json_t *names, *used;   /* as keys: the user's filters; those that the guest has a stand-in for */
  json_t *contents;       /* the path of each filtered file, by the id of its unfiltered content */
  uint32_t folder;        /* the inode of the stand-in's */
  abx__mentions in_doubt; /* files that were written since git saw them, but kept their size */
} abx__git_filters;

typedef struct abx__git_copy {
  abx__copier *copier;
  const abx__scanned *top;
  const abx__repository *from; /* the one at `top` */
  size_t id_size;
  json_t *refs;    /* the host's */
  json_t *folders; /* the inodes of those in the box, by their paths from the repository's top */
  uint32_t folder; /* the inode of .git */
  abx__oid_set wanted;
  abx__oid_set refused; /* what abx__git_offer() has turned down */
  abx__git_pack pack;   /* for objects that cannot be copied in their files */
  bool made_up;         /* HEAD is a commit that the host does not have */
  bool with_history;
  abx__oid head, host_head; /* zero before the first commit */
  abx__buf made_up_objects; /* each a u8 type, a u64 size and the bytes */
  abx__mentions old_credentials;
  abx__tracked_tokens tokens; /* that are yet to be asked about */
  abx__oid_set read_for_tokens;
  abx__buf credential_files; /* the same, each as its id and its name */
  bool met_withheld;         /* among what is wanted */
  size_t searched;
  char *promisor; /* of a partial clone */
  abx__git_filters filters;
  bool has_outer_attributes;
  json_t *stash;             /* the ids of its entries that went in, as keys */
  char hooks_path[PATH_MAX]; /* the box's core.hooksPath, or "" */
  bool has_commit_template;
  abx__mentions left_out; /* refs and files of git's */
  abx__error *error;
} abx__git_copy;

/* git_history.c: what is wanted. Each takes an object of any kind, and passes over a missing one.
 */
int abx__git_want(abx__git_copy *copy, const abx__oid *id);
int abx__git_want_blob(abx__git_copy *copy, const abx__oid *id);
/* For what is no part of the history, such as a stash or an amended commit. It is wanted only if
 * each new file in it would go in as an untracked one. Returns 1 if so, 0 if not, or an error. */
int abx__git_offer(abx__git_copy *copy, const abx__oid *id);
bool abx__git_is_wanted(const abx__git_copy *copy, const abx__oid *id);
/* Sets `head` to a new commit with the workspace's part of HEAD, less what is excluded. */
int abx__git_make_up_head(abx__git_copy *copy);
/* The workspace's path for a name in the repository, or NULL if it has none. */
const char *abx__git_workspace_path(const abx__git_copy *copy, const char *name,
                                    char out[PATH_MAX]);
/* `name` is the repository's. Whether it is outside the workspace or excluded from it. */
bool abx__git_is_withheld(const abx__git_copy *copy, const char *name, bool is_folder);

/* git_history_cache.c. Wants the older part of HEAD's history. Call it before anything else is
 * wanted. */
int abx__git_want_settled_history(abx__git_copy *copy);

/* git_tokens.c. Notes the tokens in a blob of the history, to be asked about together. */
int abx__git_note_tokens(abx__git_copy *copy, const char *name, const abx__oid *id);
/* Each returns 1 if the box may have them, 0 if not, or an error. */
int abx__git_approve_tokens(abx__git_copy *copy);
int abx__git_admits_blob(abx__git_copy *copy, const char *name, const abx__oid *id);

/* git_refs.c. Whether it is a branch, a tag or a remote-tracking branch. */
bool abx__git_is_shared_ref(const char *name);
int abx__git_want_shared_refs(abx__git_copy *copy);
/* Also the reflogs. Call it once all of the history and the index is wanted. */
int abx__git_copy_refs(abx__git_copy *copy);
/* Writes lines that may have URLs, without their credentials. */
void abx__git_add_scrubbed(abx__buf *out, const char *text, size_t len);

/* git_state.c: unfinished operations, and what tools keep in and beside .git. */
int abx__git_want_unfinished(abx__git_copy *copy);
int abx__git_copy_state(abx__git_copy *copy);

/* git_hooks.c */
int abx__git_copy_hooks(abx__git_copy *copy);
/* git_large_files.c: the content that Git LFS and git-annex store. Call it after the refs. */
int abx__git_copy_large_files(abx__git_copy *copy);

/* git_files.c. Each `to` is a path in the box, from the repository's top. Folders are made as
 * needed. */
typedef struct abx__git_file {
  const char *from, *to;
  struct stat status; /* of a link itself */
} abx__git_file;

/* Returns 1 to have a folder entered, 0 or an error. */
typedef int (*abx__git_file_cb)(abx__git_copy *copy, const abx__git_file *file, void *user);
/* Visits `folder`/`name` and what is beneath it, unless a link is on the way. `folder` has none. */
int abx__git_each_file(abx__git_copy *copy, const char *folder, const char *name, const char *to,
                       abx__git_file_cb visit, void *user);
/* `inode` may be NULL. */
int abx__git_put_folder(abx__git_copy *copy, const char *to, uint32_t *inode);
int abx__git_put_text(abx__git_copy *copy, const char *to, const abx__buf *text);
int abx__git_put_link(abx__git_copy *copy, const char *to, const char *target);
int abx__git_put_file(abx__git_copy *copy, const abx__git_file *file);
/* A visitor that copies files and folders, but for what is excluded or holds a credential. What
 * the workspace has brought already is passed over. */
int abx__git_put_if_safe(abx__git_copy *copy, const abx__git_file *file, void *unused);

/* git_objects.c */
int abx__git_copy_objects(abx__git_copy *copy);
/* git_index.c */
int abx__git_copy_index(abx__git_copy *copy);
/* git_attributes.c */
int abx__git_copy_attributes(abx__git_copy *copy, uint32_t info);

/* git_filters.c */
int abx__git_start_filters(abx__git_copy *copy);
void abx__git_free_filters(abx__git_copy *copy);
/* Gives the filter, other than Git LFS, that the host runs on a file of the repository; or NULL. */
int abx__git_find_filter(abx__git_copy *copy, const char *name, const char **filter);
int abx__git_note_unfiltered(abx__git_copy *copy, const abx__oid *content_id, const char *path);
/* Tells the stand-in that `content` is the guest's `entry`. */
int abx__git_add_filtered(abx__git_copy *copy, const char *filter, const abx__index_entry *entry,
                          const abx__oid *content_id, const abx__content *content);
void abx__git_add_filter_settings(const abx__git_copy *copy, abx__buf *out);

/* git_config.c */
int abx__git_copy_config(abx__git_copy *copy);
/* The part of that file which is about remotes and upstream branches; NULL without memory. */
json_t *abx__git_remote_settings(const abx__repository *from);
/* Whether text has a token, a key, a password in a URL, or what looks like one being set. */
bool abx__git_holds_login(const char *text, size_t len);
