/* Imports an image from an archive or a folder into the store. */
#include "image/oci/import.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/text.h"
#include "image/oci/manifest.h"
#include "image/tar.h"

enum { CHUNK = 128 * 1024, MAX_MEMBERS = 10000, MAX_LINK_CHAIN = 4 };

typedef struct importing {
  abx__image_store *store;
  const char *path;
  abx__tar tar;
  int fd;          /* read from when it is not -1, else from `tar` */
  json_t *members; /* of an archive: name to digest, or for a link to {link: name} */
  uint64_t size;
} importing;

static int stage(importing *self, const char *expected, char digest[ABX__DIGEST_SIZE],
                 abx__error *error) {
  abx__blob_writer writer;
  char chunk[CHUNK];
  int rc = abx__blob_begin(self->store, &writer, error);
  for (ssize_t count = 1; rc == 0 && count;) {
    count = self->fd < 0 ? abx__tar_read(&self->tar, chunk, sizeof chunk, error)
                         : abx__read_full(self->fd, chunk, sizeof chunk);
    if (count < 0)
      rc = self->fd < 0 ? (int)count : abx__fail_errno(error, "cannot read a blob");
    else if ((self->size += (uint64_t)count) > ABX__MAX_IMAGE_SIZE)
      rc = abx__fail(error, ABX_ELIMIT, "it holds more than %s",
                     ABX__SIZE_TEXT(ABX__MAX_IMAGE_SIZE));
    else if (abx__job_cancelled(self->store->job))
      rc = abx__fail(error, ABX_ECANCELED, "cancelled");
    else
      rc = abx__blob_write(&writer, chunk, (size_t)count, error);
    abx__job_progress(self->store->job, "reading the image", self->size, 0, "bytes");
  }
  if (rc == 0) return abx__blob_finish(self->store, &writer, expected, digest, error);
  abx__blob_abandon(&writer);
  return rc;
}

static int fetch_from_folder(void *user, const abx__descriptor *piece, bool is_manifest,
                             abx__error *error) {
  (void)is_manifest;
  importing *self = user;
  char path[PATH_MAX], digest[ABX__DIGEST_SIZE];
  struct stat status;
  ABX__TRY(
      abx__path(path, error, "%s/blobs/sha256/%s", self->path, abx__digest_hex(piece->digest)));
  self->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  int rc = self->fd < 0 || fstat(self->fd, &status) < 0
               ? abx__fail_errno(error, "cannot read %s", ABX__SHOWN(path))
           : !S_ISREG(status.st_mode) || (uint64_t)status.st_size != piece->size
               ? abx__fail(error, ABX_EPROTO, "%s does not have the size that its manifest gives",
                           piece->digest)
               : stage(self, piece->digest, digest, error);
  abx__close(&self->fd);
  return rc;
}

/* Each member was staged under its true digest, so one that is still wanted is not there. */
static int fetch_from_archive(void *user, const abx__descriptor *piece, bool is_manifest,
                              abx__error *error) {
  (void)user, (void)is_manifest;
  return abx__fail(error, ABX_EPROTO, "nothing in it has the digest %s", piece->digest);
}

static const char *member_name(const char *name) {
  while (abx__starts_with(name, "./") || abx__starts_with(name, "../"))
    name = strchr(name, '/') + 1;
  return name;
}

static int read_members(importing *self, abx__error *error) {
  int rc = abx__tar_open(&self->tar, self->store->job, self->path, ABX__TAR_FILE, error);
  while (rc == 0 && (rc = abx__tar_next(&self->tar, error)) > 0) {
    const abx__tar_entry *entry = &self->tar.entry;
    const char *link = entry->target;
    char digest[ABX__DIGEST_SIZE];
    if (!link) link = entry->same_as;
    rc = json_object_size(self->members) < MAX_MEMBERS
             ? 0
             : abx__fail(error, ABX_ELIMIT, "it has over %d members, so it is no image",
                         MAX_MEMBERS);
    if (strlen(entry->path) >= PATH_MAX || (link && strlen(link) >= PATH_MAX))
      rc = abx__fail(error, ABX_ELIMIT, "a member's name is too long, so it is no image");
    if (rc < 0 || (!link && !S_ISREG(entry->mode))) continue;
    if (!link) rc = stage(self, NULL, digest, error);
    if (rc == 0 &&
        json_object_set_new_nocheck(
            self->members, member_name(entry->path),
            link ? json_pack("{so}", "link", abx__json_text(link)) : json_string(digest)) < 0)
      rc = abx__fail_memory(error);
  }
  abx__tar_close(&self->tar);
  return rc;
}

static const char *digest_of_member(const importing *self, const char *name) {
  for (int links = 0; name && links < MAX_LINK_CHAIN; links++) {
    const json_t *member = json_object_get(self->members, member_name(name));
    if (json_is_string(member)) return json_string_value(member);
    name = abx__json_string(member, "link");
  }
  return NULL;
}

static int read_member(importing *self, const char *name, abx__buf *text, abx__error *error) {
  char path[PATH_MAX];
  const char *digest = digest_of_member(self, name);
  if (!digest)
    return abx__fail(error, ABX_EPROTO, "it lacks %s", ABX__SHOWN(name ? name : "a file"));
  abx__buf_clear(text);
  ABX__TRY(abx__images_blob(self->store, digest, path, error));
  return abx__read_file(path, text, error);
}

/* Such an archive's layers are plain tar files, which the configuration lists by their digests. */
static int list_saved_layers(importing *self, const json_t *saved, const json_t *config,
                             json_t *layers, abx__error *error) {
  const json_t *names = json_object_get(saved, "Layers");
  const json_t *promised = json_object_get(json_object_get(config, "rootfs"), "diff_ids");
  if (json_array_size(names) != json_array_size(promised))
    return abx__fail(error, ABX_EPROTO, "its manifest and its configuration list other layers");
  for (size_t i = 0; i < json_array_size(names); i++) {
    const char *name = json_string_value(json_array_get(names, i));
    const char *digest = digest_of_member(self, name);
    const char *wanted = json_string_value(json_array_get(promised, i));
    bool named_by_digest = digest && strstr(name, abx__digest_hex(digest));
    if (!digest || (!named_by_digest && (!wanted || strcmp(digest, wanted) != 0)))
      return abx__fail(error, ABX_EPROTO, "layer %zu is missing or has the wrong digest", i + 1);
    if (json_array_append_new(layers, json_string(digest)) < 0) return abx__fail_memory(error);
  }
  return 0;
}

static int load_docker_save(importing *self, abx__buf *text, char name[256], json_t **image,
                            abx__error *error) {
  ABX__TRY(read_member(self, "manifest.json", text, error));
  json_t *all = abx__json_parse(text->data, text->len, error), *config = NULL;
  if (!all) return ABX_EPROTO;
  json_t *saved = json_array_get(all, 0), *layers = json_array();
  const char *tag = json_string_value(json_array_get(json_object_get(saved, "RepoTags"), 0));
  snprintf(name, 256, "%s", tag ? tag : "");
  if (json_array_size(all) > 1)
    abx__job_notice(self->store->job, "image", "the archive holds %zu images; taking the first",
                    json_array_size(all));
  int rc = read_member(self, abx__json_string(saved, "Config"), text, error);
  if (rc == 0) rc = abx__image_config_read(text->data, text->len, &config, error);
  if (rc == 0) rc = list_saved_layers(self, saved, config, layers, error);
  if (rc == 0) rc = abx__images_put(self->store, config, layers, true, image, error);
  json_decref(all);
  json_decref(config);
  json_decref(layers);
  return rc;
}

static int import(importing *self, abx__buf *text, char name[256], json_t **image,
                  abx__error *error) {
  char index[PATH_MAX];
  struct stat status;
  if (stat(self->path, &status) < 0) return abx__fail_errno(error, "it cannot be read");
  abx__image_source source = {S_ISDIR(status.st_mode) ? fetch_from_folder : fetch_from_archive,
                              self};
  if (S_ISDIR(status.st_mode)) {
    ABX__TRY(abx__path(index, error, "%s/index.json", self->path));
    ABX__TRY(abx__read_file(index, text, error));
  } else {
    ABX__TRY(read_members(self, error));
    if (digest_of_member(self, "manifest.json"))
      return load_docker_save(self, text, name, image, error);
    if (!digest_of_member(self, "index.json"))
      return abx__fail(error, ABX_EPROTO, "it is neither an OCI layout nor from 'docker save'");
    ABX__TRY(read_member(self, "index.json", text, error));
  }
  return abx__manifest_load(self->store, &source, text, name, image, error);
}

int abx__image_import(abx__image_store *store, const char *path, char name[256], json_t **image,
                      abx__error *error) {
  importing self = {.store = store, .path = path, .fd = -1, .members = json_object()};
  abx__buf text = {.max = ABX__MAX_MANIFEST};
  abx__error why;
  name[0] = 0;
  *image = NULL;
  int rc = self.members ? import(&self, &text, name, image, &why) : abx__fail_memory(&why);
  json_decref(self.members);
  abx__buf_free(&text);
  return rc < 0 ? abx__fail(error, rc, "cannot import %s: %s", ABX__SHOWN(path), why.text) : 0;
}
