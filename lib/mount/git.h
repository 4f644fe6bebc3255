/* Decides what a mount shows of a git folder: enough to read the history, and nothing that the
 * mount hides elsewhere. Blocking. */
#pragma once

#include "workspace/git/pack.h"

/* The blobs of one repository that must not be read, as of the last search. */
typedef struct abx__hidden_objects {
  struct abx__hidden_objects *next;
  char *folder;
  bool unknown;      /* it could not be searched, so all objects are hidden */
  abx__oid_set seen; /* every object; see mount_git_objects.c for the states */
  json_t *packs;     /* for each pack's name, the [start, end] of its hidden entries */
} abx__hidden_objects;

/* One server's knowledge. Zero it to start. */
typedef struct abx__mount_git {
  const char *const *hidden; /* as in abx__mount_options */
  abx__hidden_objects *repositories;
  /* The folder that was last asked about, when, and the length of the git folder that it is in. */
  char folder[PATH_MAX];
  time_t asked;
  size_t git_len;
} abx__mount_git;

void abx__mount_git_free(abx__mount_git *git);

/* Paths are absolute, and of files. The name of `path` within a git folder, or NULL. */
const char *abx__mount_git_name(abx__mount_git *git, const char *path);
/* `name` is from abx__mount_git_name(). */
bool abx__mount_git_shows(abx__mount_git *git, const char *path, const char *name);
/* Blanks what is secret in `data`, which was read at `offset` of the file `fd`. Sizes stay. */
void abx__mount_git_redact(abx__mount_git *git, const char *path, int fd, uint64_t offset,
                           uint8_t *data, size_t len);
/* Leaves of a git configuration only the settings that hold no login and name no program. */
void abx__redact_git_config(char *text, size_t len);

/* ---- mount_git_objects.c --------------------------------------------------------------------- */

/* Both search the repository again when they meet a file that is new since the last search. */
bool abx__mount_git_shows_object(abx__mount_git *git, const char *folder, const git_oid *id);
/* Borrowed, or NULL if all of the pack is hidden. */
const json_t *abx__mount_git_hidden_entries(abx__mount_git *git, const char *folder,
                                            const char *pack);
