/* Pulls an image from a registry into the store. */
#include <stdio.h>

#include "core/text.h"
#include "image/oci/manifest.h"
#include "image/oci/registry.h"

typedef struct pulling {
  abx__sink sink; /* first, so that it leads back here */
  abx__image_store *store;
  abx__registry *registry;
  const abx__descriptor *piece;
  abx__blob_writer writer;
  char what[64];
} pulling;

static int write_piece(abx__sink *sink, const void *data, size_t len, abx__error *error) {
  pulling *self = (pulling *)sink;
  if (len > self->piece->size - self->writer.size) {
    abx__blob_restart(&self->writer, NULL);
    return abx__fail(error, ABX_EPROTO, "%s is larger than its manifest says", self->piece->digest);
  }
  ABX__TRY(abx__blob_write(&self->writer, data, len, error));
  sink->offset = self->writer.size;
  abx__job_progress(self->store->job, self->what, sink->offset, self->piece->size, "bytes");
  return 0;
}

static int restart_piece(abx__sink *sink, abx__error *error) {
  sink->offset = 0;
  return abx__blob_restart(&((pulling *)sink)->writer, error);
}

static int fetch_piece(void *user, const abx__descriptor *piece, bool is_manifest,
                       abx__error *error) {
  pulling *self = user;
  char digest[ABX__DIGEST_SIZE];
  self->piece = piece;
  snprintf(self->what, sizeof self->what, "pulling %.12s", abx__digest_hex(piece->digest));
  int rc = abx__blob_resume(self->store, piece->digest, &self->writer, error);
  self->sink = (abx__sink){write_piece, restart_piece, self->writer.size};
  if (rc == 0 && self->writer.size > piece->size) rc = restart_piece(&self->sink, error);
  if (rc == 0 && self->writer.size < piece->size)
    rc = abx__registry_get(self->registry, is_manifest ? "manifests" : "blobs", piece->digest,
                           &self->sink, error);
  if (rc == 0) return abx__blob_finish(self->store, &self->writer, piece->digest, digest, error);
  abx__blob_abandon(&self->writer);
  return rc;
}

static int check_pin(const abx__reference *reference, const abx__buf *manifest, abx__error *error) {
  char hex[ABX__HASH_HEX_SIZE];
  abx__hash_hex(manifest->data, manifest->len, hex);
  if (!reference->digest[0] || strcmp(hex, abx__digest_hex(reference->digest)) == 0) return 0;
  return abx__fail(error, ABX_EPROTO, "the manifest has the wrong digest, sha256:%s", hex);
}

int abx__image_pull(abx__image_store *store, const char *name, const abx__pull_options *options,
                    json_t **image, abx__error *error) {
  abx__reference reference;
  *image = NULL;
  ABX__TRY(abx__reference_parse(name, &reference, error));
  abx__job_notice(store->job, "image", "pulling %s", reference.name);

  abx__error why;
  pulling self = {.store = store};
  abx__text_sink top = abx__text_sink_of(ABX__MAX_MANIFEST);
  int rc = abx__registry_open(store->job, &reference, options, &self.registry, &why);
  if (rc == 0)
    rc = abx__registry_get(self.registry, "manifests",
                           reference.digest[0] ? reference.digest : reference.tag, &top.sink, &why);
  if (rc == 0) rc = check_pin(&reference, &top.text, &why);
  if (rc == 0)
    rc = abx__manifest_load(store, &(abx__image_source){fetch_piece, &self}, &top.text, NULL, image,
                            &why);
  if (rc == 0) rc = abx__images_name(store, name, *image, &why);
  abx__registry_close(self.registry);
  abx__buf_free(&top.text);
  if (rc == 0) return 0;
  json_decref(*image);
  *image = NULL;
  return abx__fail(error, rc, "cannot pull %s: %s", reference.name, why.text);
}
