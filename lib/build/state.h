/* Declares the state that the builder's files share. All of it runs on the build's job. */
#pragma once

#include "build/build.h"
#include "build/context/context.h"
#include "build/dockerfile.h"

typedef struct abx__build_stage {
  size_t first, end; /* of its steps; the first is its FROM */
  const char *name;  /* or NULL */
  enum { ABX__STAGE_UNBUILT, ABX__STAGE_BUILDING, ABX__STAGE_BUILT } state;
  json_t *config; /* Env, Cmd and so on */
  json_t *layers;
  json_t *args;
  bool has_own_command;
} abx__build_stage;

typedef struct abx__builder {
  const abx_ctx *ctx;
  abx__image_store *store;
  const abx__build_spec *spec;
  abx__error *error;
  const char *name; /* of the Dockerfile, in messages */
  json_t *steps;
  char escape;
  abx__build_stage *stages;
  size_t stage_count, depth, expanded;
  json_t *global_args, *used_args;
  abx__context *context; /* opened when it is first needed */
  char work[PATH_MAX];   /* a folder for disks, made likewise */
  bool error_has_line;
} abx__builder;

/* One instruction at work. */
typedef struct abx__step {
  abx__builder *builder;
  abx__build_stage *stage;
  abx__error *error;
  const json_t *json, *words;
  json_t *variables; /* the stage's ARG and ENV, as they were before it */
  json_t *kept;      /* values that live as long as the step */
  bool was_cached;
} abx__step;

/* Takes `value` and gives it back, borrowed; NULL stays NULL. */
json_t *abx__step_keep(abx__step *step, json_t *value);
/* Counts the result of an expansion towards the Dockerfile's limit. */
int abx__step_charge(abx__step *step, size_t len);
int abx__step_expand(abx__step *step, const char *word, const char **out);
/* Expanded; NULL if it is not given. */
int abx__step_flag(abx__step *step, const char *name, const char **out);
/* Leaves `*out` as it is if the flag is not given. */
int abx__step_switch(abx__step *step, const char *name, bool *out);
/* `path` from the working folder. */
int abx__step_path(abx__step *step, const char *path, char out[PATH_MAX]);
/* Its text with its here-documents, as a shell would read it. Borrowed; NULL without memory. */
json_t *abx__step_script(abx__step *step);
/* The command that runs `script` with the stage's SHELL. Likewise. */
json_t *abx__step_shell(abx__step *step, json_t *script);
/* The layers of a stage, which is built if need be, or of an image. Borrowed. */
int abx__step_layers_of(abx__step *step, const char *name, json_t **out);
void abx__step_announce(abx__step *step);

/* The instructions. */
int abx__step_configure(abx__step *step); /* those that make no layer */
int abx__step_copy(abx__step *step);
int abx__step_workdir(abx__step *step);
int abx__step_run(abx__step *step);

/* Adds a layer to the stage: the one that was made before from the same layers and `inputs`, which
 * it takes, else the one that `make` stages. That may leave `digest` empty for none. */
typedef int (*abx__layer_maker)(abx__step *step, void *user, char digest[ABX__DIGEST_SIZE]);
int abx__step_layer(abx__step *step, json_t *inputs, abx__layer_maker make, void *user);

int abx__build_context(abx__builder *self, abx__context **out);
/* Stages a layer whose first sources are in the context, and must still have the digest `content`.
 */
int abx__build_copy_context(abx__builder *self, abx__layer_spec *copy, const char *content,
                            char digest[ABX__DIGEST_SIZE]);
/* A path in the build's own folder. */
int abx__build_path(abx__builder *self, const char *name, char out[PATH_MAX]);
/* The store's disk of `layers`, else one that lasts until a layer is added to them. */
int abx__build_disk(abx__builder *self, json_t *layers, char out[PATH_MAX]);
int abx__build_view(abx__builder *self, json_t *layers, abx__context **out);
/* Stores the stage as an image, with its disk. */
int abx__build_store(abx__builder *self, const abx__build_stage *stage, json_t **image);

/* Reads `word` and the step's flags for ADD. `*out` is borrowed: see build/remote_source.h. */
int abx__step_read_remote(abx__step *step, const char *word, json_t **out);
/* Adds the source's present `version` to it, unless it is pinned. A box asks the server. */
int abx__step_note_version(abx__step *step, json_t *remote);
/* Downloads it in a box. The caller closes `out->from`, also after a failure. */
int abx__step_fetch(abx__step *step, const json_t *remote, abx__sources *out);

/* A command, ready for its box. */
typedef struct abx__build_run {
  /* It is ours and not the Dockerfile's, runs on the host's programs, and prints the layer. */
  bool is_download;
  json_t *argv, *env;
  const char *user, *cwd;
  bool offline, has_caches;
  json_t *disks;   /* [{path, read_only}]: the image, a blank one, then those of mounts */
  json_t *secrets; /* [{name, env?, target?, mode, uid, gid}] */
  abx__buf mounts; /* as in wire/layer.h */
} abx__build_run;

int abx__build_in_box(abx__builder *builder, abx__build_run *run, char digest[ABX__DIGEST_SIZE]);
void abx__build_mount_file(abx__buf *mounts, const char *path, uint32_t mode, uint32_t uid,
                           uint32_t gid, const char *content);

/* A step's output, on its way to the user. Zero it to start. */
typedef struct abx__build_log {
  abx__job *job; /* NULL to keep only the end */
  char line[1024], last[8][100];
  size_t len, lines;
  uint8_t escape_state;
} abx__build_log;

void abx__build_log_add(abx__build_log *log, const uint8_t *data, size_t len);
/* Appends the last lines to the message, unless they have been shown. */
void abx__build_log_end(abx__build_log *log, abx__error *failure);
