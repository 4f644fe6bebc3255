/* Stores images on disk, and finds them by name. */
#include "image/store.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "core/text.h"
#include "image/layer.h"
#include "loop/lock_wait.h"
#include "os/flush.h"

enum { FORMAT_VERSION = 1 };

int abx__images_open(const abx_ctx *ctx, abx__job *job, abx__image_store *store,
                     abx__error *error) {
  static const char *const kinds[] = {"blobs", "records", "disks", "names", "builds", "incoming"};
  char path[PATH_MAX];
  *store = (abx__image_store){.job = job, .lock = -1};
  ABX__TRY(abx__path(store->root, error, "%s/images", ctx->folders.data));
  for (size_t i = 0; i < ABX__COUNT(kinds); i++) {
    ABX__TRY(abx__path(path, error, "%s/%s", store->root, kinds[i]));
    ABX__TRY(abx__make_folders(path, 0700, error));
  }
  store->lock = open(store->root, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (store->lock < 0) return abx__fail_errno(error, "cannot lock %s", ABX__SHOWN(store->root));
  int rc =
      abx__flock_waiting(job, store->lock, LOCK_SH, store->root, "a prune to end", true, error);
  if (rc < 0) abx__close(&store->lock);
  return rc;
}

void abx__images_close(abx__image_store *store) {
  if (store->staging[0]) abx__remove_tree(store->staging, NULL);
  store->staging[0] = 0;
  abx__close(&store->lock);
}

static int make_staging(abx__image_store *store, abx__error *error) {
  if (store->staging[0]) return 0;
  ABX__TRY(abx__path(store->staging, error, "%s/incoming/work-XXXXXX", store->root));
  if (mkdtemp(store->staging)) return 0;
  store->staging[0] = 0;
  return abx__fail_errno(error, "cannot write in %s", ABX__SHOWN(store->root));
}

static int hex_of(const char *digest, const char **hex, abx__error *error) {
  if ((*hex = abx__digest_hex(digest))) return 0;
  return abx__fail(error, ABX_EPROTO, "'%s' is not a SHA-256 digest",
                   ABX__SHOWN(digest ? digest : ""));
}

int abx__images_blob(const abx__image_store *store, const char *digest, char out[PATH_MAX],
                     abx__error *error) {
  const char *hex;
  ABX__TRY(hex_of(digest, &hex, error));
  ABX__TRY(abx__path(out, error, "%s/%s", store->staging, hex));
  if (store->staging[0] && access(out, F_OK) == 0) return 0;
  ABX__TRY(abx__path(out, error, "%s/blobs/%s", store->root, hex));
  return access(out, F_OK) == 0 ? 0 : abx__fail(error, ABX_ENOENT, "%s is missing", digest);
}

/* ---- Writing blobs ---- */

static int fail_write(const abx__blob_writer *writer, abx__error *error) {
  return abx__fail_errno(error, "cannot write %s", ABX__SHOWN(writer->path));
}

int abx__blob_begin(abx__image_store *store, abx__blob_writer *writer, abx__error *error) {
  *writer = (abx__blob_writer){.fd = -1};
  ABX__TRY(make_staging(store, error));
  ABX__TRY(abx__path(writer->path, error, "%s/blob-XXXXXX", store->staging));
  abx__hash_start(&writer->hash);
  writer->fd = mkostemp(writer->path, O_CLOEXEC);
  return writer->fd < 0 ? fail_write(writer, error) : 0;
}

int abx__blob_resume(abx__image_store *store, const char *digest, abx__blob_writer *writer,
                     abx__error *error) {
  const char *hex;
  struct stat held, named;
  char chunk[65536];
  *writer = (abx__blob_writer){.fd = -1};
  ABX__TRY(hex_of(digest, &hex, error));
  ABX__TRY(make_staging(store, error));
  ABX__TRY(abx__path(writer->path, error, "%s/incoming/%s", store->root, hex));
  int fd = abx__lock(writer->path, false, NULL);
  if (fd < 0 || fstat(fd, &held) < 0 || stat(writer->path, &named) < 0 ||
      held.st_ino != named.st_ino) {
    if (fd >= 0) close(fd);
    return abx__blob_begin(store, writer, error);
  }
  writer->fd = fd;
  abx__hash_start(&writer->hash);
  for (ssize_t count; (count = abx__read_full(fd, chunk, sizeof chunk));) {
    if (count < 0) return abx__blob_restart(writer, error);
    abx__hash_add(&writer->hash, chunk, (size_t)count);
    writer->size += (uint64_t)count;
  }
  return 0;
}

int abx__blob_restart(abx__blob_writer *writer, abx__error *error) {
  abx__hash_start(&writer->hash);
  writer->size = 0;
  bool emptied = ftruncate(writer->fd, 0) == 0 && lseek(writer->fd, 0, SEEK_SET) == 0;
  return emptied ? 0 : fail_write(writer, error);
}

int abx__blob_write(abx__blob_writer *writer, const void *data, size_t len, abx__error *error) {
  if (len > ABX__MAX_IMAGE_SIZE - writer->size)
    return abx__fail(error, ABX_ELIMIT, "a layer is larger than %s",
                     ABX__SIZE_TEXT(ABX__MAX_IMAGE_SIZE));
  if (abx__write_all(writer->fd, data, len) < 0) return fail_write(writer, error);
  abx__hash_add(&writer->hash, data, len);
  writer->size += len;
  return 0;
}

void abx__blob_abandon(abx__blob_writer *writer) {
  if (writer->fd >= 0 && !writer->size) unlink(writer->path);
  abx__close(&writer->fd);
}

int abx__blob_finish(abx__image_store *store, abx__blob_writer *writer, const char *expected,
                     char digest[ABX__DIGEST_SIZE], abx__error *error) {
  uint8_t bytes[ABX__HASH_SIZE];
  char staged[PATH_MAX], *hex = stpcpy(digest, ABX__DIGEST_PREFIX);
  abx__hash_finish(&writer->hash, bytes);
  abx__hex(hex, bytes, sizeof bytes);
  int rc = expected && strcmp(digest, expected) != 0
               ? abx__fail(error, ABX_EPROTO, "the digest is wrong: %s was promised, but %s came",
                           ABX__SHOWN(expected), digest)
               : abx__path(staged, error, "%s/%s", store->staging, hex);
  abx__begin_flush(writer->fd); /* a head start on publish() */
  if (rc == 0 && rename(writer->path, staged) < 0) rc = fail_write(writer, error);
  if (rc < 0) unlink(writer->path);
  abx__close(&writer->fd);
  return rc;
}

/* ---- Images ---- */

/* A file that is named by its digest must be complete, even after a power cut. */
static int publish(const char *from, const char *to, abx__error *error) {
  int fd = open(from, O_RDONLY | O_CLOEXEC);
  bool done = fd >= 0 && fchmod(fd, 0400) == 0 && fsync(fd) == 0 && rename(from, to) == 0;
  abx__close(&fd);
  return done ? 0 : abx__fail_errno(error, "cannot write %s", ABX__SHOWN(to));
}

int abx__images_hash(const json_t *json, char out[ABX__HASH_HEX_SIZE], abx__error *error) {
  abx__buf text = {.bad = !json};
  abx__json_dump(&text, json, true);
  int rc = text.bad ? abx__fail_memory(error) : 0;
  abx__hash_hex(text.data, text.len, out);
  abx__buf_free(&text);
  return rc;
}

int abx__images_disk_name(const json_t *image, char out[ABX__HASH_HEX_SIZE], abx__error *error) {
  return abx__images_hash(json_object_get(image, "layers"), out, error);
}

int abx__images_flatten(abx__image_store *store, const json_t *layers, const char *disk,
                        abx__error *error) {
  char *paths[ABX__MAX_LAYERS], path[PATH_MAX];
  size_t count = 0;
  if (json_array_size(layers) > ABX__MAX_LAYERS)
    return abx__fail(error, ABX_ELIMIT, "an image has at most %d layers", ABX__MAX_LAYERS);
  int rc = 0;
  while (rc == 0 && count < json_array_size(layers)) {
    rc = abx__images_blob(store, json_string_value(json_array_get(layers, count)), path, error);
    if (rc == 0 && !(paths[count++] = strdup(path))) rc = abx__fail_memory(error);
  }
  if (rc == 0) rc = abx__layers_flatten(store->job, (const char *const *)paths, count, disk, error);
  while (count) free(paths[--count]);
  return rc;
}

static int flatten(abx__image_store *store, const json_t *layers, const char *disk,
                   abx__error *error) {
  char staged[PATH_MAX];
  ABX__TRY(make_staging(store, error));
  ABX__TRY(abx__path(staged, error, "%s/disk", store->staging));
  ABX__TRY(abx__images_flatten(store, layers, staged, error));
  return publish(staged, disk, error);
}

int abx__images_disk(abx__image_store *store, const json_t *image, char out[PATH_MAX],
                     abx__error *error) {
  char name[ABX__HASH_HEX_SIZE];
  ABX__TRY(abx__images_disk_name(image, name, error));
  ABX__TRY(abx__path(out, error, "%s/disks/%s", store->root, name));
  return access(out, F_OK) == 0 ? 0 : flatten(store, json_object_get(image, "layers"), out, error);
}

static int publish_image(abx__image_store *store, json_t *image, bool check, abx__error *error) {
  char hex[ABX__HASH_HEX_SIZE], from[PATH_MAX], to[PATH_MAX];
  const json_t *layers = json_object_get(image, "layers");
  ABX__TRY(abx__images_hash(image, hex, error));
  if (check) ABX__TRY(abx__images_disk(store, image, to, error));
  for (size_t i = 0; i < json_array_size(layers); i++) {
    const char *digest = json_string_value(json_array_get(layers, i));
    ABX__TRY(abx__images_blob(store, digest, from, error));
    ABX__TRY(abx__path(to, error, "%s/blobs/%s", store->root, abx__digest_hex(digest)));
    if (access(to, F_OK) != 0) ABX__TRY(publish(from, to, error));
  }
  if (json_object_set_new(image, "id", json_sprintf(ABX__DIGEST_PREFIX "%s", hex)) < 0)
    return abx__fail_memory(error);
  ABX__TRY(abx__path(to, error, "%s/records/%s.json", store->root, hex));
  return abx__json_save(to, image, FORMAT_VERSION, true, error);
}

int abx__images_put(abx__image_store *store, json_t *config, json_t *layers, bool check,
                    json_t **image, abx__error *error) {
  json_t *made =
      json_pack("{so so}", "config", json_deep_copy(config), "layers", json_deep_copy(layers));
  int rc = publish_image(store, made, check, error);
  if (rc < 0) json_decref(made);
  *image = rc < 0 ? NULL : made;
  return rc;
}

static int load_image(abx__image_store *store, const char *id, json_t **image, abx__error *error) {
  char path[PATH_MAX];
  const char *hex;
  ABX__TRY(hex_of(id, &hex, error));
  ABX__TRY(abx__path(path, error, "%s/records/%s.json", store->root, hex));
  return abx__json_load(path, FORMAT_VERSION, image, error);
}

/* Names and build steps are files that hold an id. */
static int follow(abx__image_store *store, const char *path, json_t **image, abx__error *error) {
  json_t *pointer;
  ABX__TRY(abx__json_load(path, FORMAT_VERSION, &pointer, error));
  int rc = load_image(store, abx__json_string(pointer, "id"), image, error);
  json_decref(pointer);
  return rc;
}

static int point(const char *path, const json_t *image, const char *name, abx__error *error) {
  json_t *pointer = json_pack("{ss* sO sI}", "name", name, "id", json_object_get(image, "id"),
                              "added", (json_int_t)time(NULL));
  int rc = abx__json_save(path, pointer, FORMAT_VERSION, true, error);
  json_decref(pointer);
  return rc;
}

static int name_path(abx__image_store *store, const char *name, abx__reference *reference,
                     char out[PATH_MAX], abx__error *error) {
  char hex[ABX__HASH_HEX_SIZE];
  ABX__TRY(abx__reference_parse(name, reference, error));
  abx__hash_hex(reference->name, strlen(reference->name), hex);
  return abx__path(out, error, "%s/names/%s.json", store->root, hex);
}

static int no_such_image(const char *name, abx__error *error) {
  return abx__fail(error, ABX_ENOENT, "there is no image '%s'; 'agentbox images' lists them",
                   ABX__SHOWN(name));
}

int abx__images_find(abx__image_store *store, const char *name, json_t **image, abx__error *error) {
  abx__reference reference;
  char path[PATH_MAX];
  *image = NULL;
  if (!abx__digest_hex(name)) ABX__TRY(name_path(store, name, &reference, path, error));
  int rc = abx__digest_hex(name) ? load_image(store, name, image, error)
                                 : follow(store, path, image, error);
  return rc == ABX_ENOENT ? no_such_image(name, error) : rc;
}

int abx__images_name(abx__image_store *store, const char *name, const json_t *image,
                     abx__error *error) {
  abx__reference reference;
  char path[PATH_MAX];
  ABX__TRY(name_path(store, name, &reference, path, error));
  if (image) return point(path, image, reference.name, error);
  if (unlink(path) == 0) return 0;
  return errno == ENOENT ? no_such_image(name, error)
                         : abx__fail_errno(error, "cannot remove %s", ABX__SHOWN(path));
}

int abx__images_recall(abx__image_store *store, const char *key, json_t **image,
                       abx__error *error) {
  char path[PATH_MAX];
  *image = NULL;
  ABX__TRY(abx__path(path, error, "%s/builds/%s.json", store->root, key));
  return follow(store, path, image, error);
}

int abx__images_remember(abx__image_store *store, const char *key, const json_t *image,
                         abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/builds/%s.json", store->root, key));
  return point(path, image, NULL, error);
}
