/* Gives COPY and ADD their source files, from a build's context folder or an image's disk. Paths
 * start with / and mean what they would to a process whose root it is, so no link leads out. All of
 * it blocks. */
#pragma once

#include <sys/stat.h>

#include "image/store.h"
#include "policy/settings.h"

typedef struct abx__context_file {
  uint32_t mode, uid, gid;
  uint64_t size, device, inode;
  int64_t mtime;
  bool has_other_names;
  bool is_credential; /* so it is copied only by its own name */
  bool is_git_state;  /* likewise, but not worth a notice: a hook, a log or FETCH_HEAD */
} abx__context_file;

typedef int (*abx__context_sink)(void *user, const void *data, size_t len, abx__error *error);

/* Its functions take clean paths with no link above the last name. */
typedef struct abx__context abx__context;
struct abx__context {
  abx__job *job;
  const char *what; /* for messages */
  /* The credential files that were passed over, each mapped to whether that was told; or NULL. */
  json_t *passed_over;
  /* ABX_ENOENT if there is none. `hint` is 0 or what `list` gave. `target` gets a link's. */
  int (*look)(abx__context *self, const char *path, uint64_t hint, abx__context_file *out,
              char target[PATH_MAX], abx__error *error);
  /* Adds name: hint to the map `names`. */
  int (*list)(abx__context *self, const char *path, const abx__context_file *folder, json_t *names,
              abx__error *error);
  /* Gives exactly file->size bytes, or fails. */
  int (*read)(abx__context *self, const char *path, const abx__context_file *file,
              abx__context_sink sink, void *user, abx__error *error);
  /* Appends them as abx__tar_entry has them. NULL where extended attributes are not copied. */
  int (*xattrs)(abx__context *self, const abx__context_file *file, abx__buf *out,
                abx__error *error);
  /* Opens a regular file, for ADD to unpack. */
  int (*open)(abx__context *self, const char *path, const abx__context_file *file,
              abx__error *error);
  void (*close)(abx__context *self);
};

typedef struct abx__context_spec {
  const char *folder, *dockerfile;
  const abx__settings *settings; /* a policy's; they outlive the context */
  bool is_for_box; /* also leaves out .git, credentials and the workspace's `exclude` */
} abx__context_spec;

/* Everything in it belongs to root. It leaves out what the Dockerfile's ignore file names, the
 * files of the policy's secrets, and agentbox's own state. */
int abx__context_of_folder(const abx_ctx *ctx, abx__job *job, const abx__context_spec *spec,
                           abx__context **out, abx__error *error);
/* Gives one notice for the credential files that were passed over since the last. */
void abx__context_tell_passed_over(abx__context *self);
/* Only for a disk that the host made. */
int abx__context_of_disk(abx__job *job, const char *disk, abx__context **out, abx__error *error);

/* `path` from the folder `base`, without ".", ".." and empty names. */
int abx__context_join(char out[PATH_MAX], const char *base, const char *path, abx__error *error);
/* Follows every link. If it leads to nothing, `file->mode` is 0 and `out` is where it would be. */
int abx__context_resolve(abx__context *self, const char *path, char out[PATH_MAX],
                         abx__context_file *file, abx__error *error);
/* Appends the paths that `pattern` matches. One without wildcards must exist. With `deep`, a name
 * that is two stars stands for any number of folders. */
int abx__context_glob(abx__context *self, const char *pattern, bool deep, json_t *paths,
                      abx__error *error);

/* Calls `visit` for each name in a folder, in order. */
typedef int (*abx__context_visit)(void *user, const char *path, const abx__context_file *file,
                                  const char *target, abx__error *error);
int abx__context_each(abx__context *self, const char *path, const abx__context_file *folder,
                      abx__context_visit visit, void *user, abx__error *error);

/* What is taken from one context. */
typedef struct abx__sources {
  abx__context *from;     /* NULL if there are no paths */
  const json_t *paths;    /* may be NULL */
  const json_t *kept;     /* for --parents, where each goes beneath the destination; else NULL */
  const json_t *excluded; /* patterns as of .dockerignore, or NULL */
  const char *name;       /* in place of a file's own, or NULL */
  bool unpacks;
} abx__sources;

/* One of them, resolved. */
typedef struct abx__source {
  const abx__sources *all;
  const char *path, *kept, *name;
  char real[PATH_MAX];
  abx__context_file file;
} abx__source;

int abx__sources_at(const abx__sources *all, size_t index, abx__source *out, abx__error *error);
/* `path` is at or beneath `real`. Patterns see it as it would lie beneath the destination. */
bool abx__source_excludes(const abx__source *self, const char *path, const abx__context_file *file);
/* Of their names, modes and contents, but not their times. */
int abx__sources_digest(const abx__sources *all, char out[ABX__HASH_HEX_SIZE], abx__error *error);

/* Turns USER[:GROUP] into numbers with the image's own files. Without a group, a name has its own
 * and a number stands for both. */
int abx__context_owner(abx__context *image, const char *owner, uint32_t *uid, uint32_t *gid,
                       abx__error *error);

/* .dockerignore, as a list of patterns. Paths have no leading slash here. No I/O. */
json_t *abx__dockerignore_read(const char *text);
bool abx__dockerignore_hides(const json_t *patterns, const char *path);
/* Whether an exception might bring back something beneath the folder. */
bool abx__dockerignore_may_except(const json_t *patterns, const char *folder);

/* ---- Writing a layer ---- */

typedef struct abx__layer_spec {
  abx__sources *sources;
  size_t source_count;
  const json_t *texts;     /* [{name, content}], or NULL */
  abx__context *onto;      /* the image so far, or NULL for none */
  const char *destination; /* absolute; with a slash at its end, a folder that is made */
  const char *mode;        /* as for chmod, or NULL */
  bool has_owner;
  uint32_t uid, gid;
} abx__layer_spec;

/* Stages a layer. `digest` is empty if there was nothing to put in it. */
int abx__context_copy(abx__image_store *store, const abx__layer_spec *spec,
                      char digest[ABX__DIGEST_SIZE], abx__error *error);
/* Applies chmod's octal or symbolic `change`. False if it is neither. */
bool abx__mode_change(const char *change, uint32_t *mode);
