/* Declares the image store, DATA/images. Everything in it is named by its content and appears by a
 * rename, so any number of processes may add to it at once. All of it blocks.
 *
 *   blobs/HEX        a layer, as it came
 *   records/ID.json  an image: {id, config (the OCI configuration), layers: [digest]}
 *   disks/HEX        layers flattened to ext4, read-only; made again if it is missing
 *   names/HEX.json   {name, id, added}
 *   builds/HEX.json  {id}: the result of a build step, by the hash of what it depends on
 *   incoming/        work in progress, and downloads that can be resumed */
#pragma once

#include "core/fs.h"
#include "core/hash.h"
#include "image/oci/reference.h"
#include "loop/job.h"

/* One piece of work on the store. While any is open, nothing is pruned. Blobs that it adds stay
 * in `staging` until an image that uses them is put. */
typedef struct abx__image_store {
  abx__job *job;
  int lock;
  char root[PATH_MAX], staging[PATH_MAX];
} abx__image_store;

int abx__images_open(const abx_ctx *ctx, abx__job *job, abx__image_store *store, abx__error *error);
void abx__images_close(abx__image_store *store);

/* The path of a blob that is stored or staged; ABX_ENOENT if it is neither. */
int abx__images_blob(const abx__image_store *store, const char *digest, char out[PATH_MAX],
                     abx__error *error);

typedef struct abx__blob_writer {
  int fd;
  uint64_t size;
  abx__hash hash;
  char path[PATH_MAX];
} abx__blob_writer;

int abx__blob_begin(abx__image_store *store, abx__blob_writer *writer, abx__error *error);
/* Goes on with what an earlier download of `digest` left, if no other process is at it. */
int abx__blob_resume(abx__image_store *store, const char *digest, abx__blob_writer *writer,
                     abx__error *error);
int abx__blob_restart(abx__blob_writer *writer, abx__error *error);
int abx__blob_write(abx__blob_writer *writer, const void *data, size_t len, abx__error *error);
/* Stages it, and gives its digest. One that is not `expected`, unless that is NULL, is deleted. */
int abx__blob_finish(abx__image_store *store, abx__blob_writer *writer, const char *expected,
                     char digest[ABX__DIGEST_SIZE], abx__error *error);
/* Instead of finishing. */
void abx__blob_abandon(abx__blob_writer *writer);

/* Adds an image and gives its record, for the caller to release. With `check`, it first makes the
 * disk, so that an image with a bad layer adds nothing. */
int abx__images_put(abx__image_store *store, json_t *config, json_t *layers, bool check,
                    json_t **image, abx__error *error);
/* By id ("sha256:HEX") or by name. ABX_ENOENT if there is none. */
int abx__images_find(abx__image_store *store, const char *name, json_t **image, abx__error *error);
/* With a NULL `image`, removes the name. */
int abx__images_name(abx__image_store *store, const char *name, const json_t *image,
                     abx__error *error);
/* The path of the image's disk, which is made if need be. */
int abx__images_disk(abx__image_store *store, const json_t *image, char out[PATH_MAX],
                     abx__error *error);

int abx__images_disk_name(const json_t *image, char out[ABX__HASH_HEX_SIZE], abx__error *error);
/* Makes a disk of stored or staged layers, outside the store. */
int abx__images_flatten(abx__image_store *store, const json_t *layers, const char *disk,
                        abx__error *error);
/* What the store names `json` by. A NULL one counts as lack of memory. */
int abx__images_hash(const json_t *json, char out[ABX__HASH_HEX_SIZE], abx__error *error);

/* The build cache. `key` is a hash in hex. ABX_ENOENT on a miss. */
int abx__images_recall(abx__image_store *store, const char *key, json_t **image, abx__error *error);
int abx__images_remember(abx__image_store *store, const char *key, const json_t *image,
                         abx__error *error);

/* [{name, id, added, size, layers}] */
int abx__images_list(abx__image_store *store, json_t **out, abx__error *error);

typedef struct abx__image_pruning {
  /* Fills the list `pinned` with ids, once nothing else is at work. */
  int (*find_pins)(void *user, json_t *pinned, abx__error *error);
  void *user;
  bool builds, dry_run;
  int64_t keep_after_ms; /* unless 0, what was stored since then stays */
} abx__image_pruning;

/* Deletes what no name, no pinned id and, without `builds`, no build step needs. Adds to `*freed`.
 */
int abx__images_prune(abx__image_store *store, const abx__image_pruning *spec, uint64_t *freed,
                      abx__error *error);
