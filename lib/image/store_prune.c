/* Lists the image store, and deletes what nothing needs. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>

#include "core/text.h"
#include "core/usage.h"
#include "image/store.h"

typedef struct survey {
  abx__image_store *store;
  json_t *found; /* a list, or the set of file names that are needed */
  uint64_t *freed;
  const abx__image_pruning *spec;
} survey;

typedef int (*visitor)(survey *self, const char *path, const char *name, abx__error *error);

static int each_file(survey *self, const char *kind, visitor visit, abx__error *error) {
  char folder[PATH_MAX], path[PATH_MAX];
  ABX__TRY(abx__path(folder, error, "%s/%s", self->store->root, kind));
  DIR *entries = opendir(folder);
  if (!entries) return abx__fail_errno(error, "cannot list %s", ABX__SHOWN(folder));
  int rc = 0;
  for (struct dirent *entry; rc == 0 && (entry = readdir(entries));) {
    if (entry->d_name[0] == '.') continue;
    rc = abx__path(path, error, "%s/%s", folder, entry->d_name);
    if (rc == 0) rc = visit(self, path, entry->d_name, error);
  }
  closedir(entries);
  return rc;
}

static uint64_t space_of_image(abx__image_store *store, const json_t *image) {
  char path[PATH_MAX], name[ABX__HASH_HEX_SIZE];
  const json_t *layers = json_object_get(image, "layers");
  uint64_t space = 0;
  for (size_t i = 0; i < json_array_size(layers); i++) {
    if (abx__images_blob(store, json_string_value(json_array_get(layers, i)), path, NULL) == 0)
      space += abx__space_of(path);
  }
  if (abx__images_disk_name(image, name, NULL) == 0 &&
      abx__path(path, NULL, "%s/disks/%s", store->root, name) == 0)
    space += abx__space_of(path);
  return space;
}

static int list_name(survey *self, const char *path, const char *name, abx__error *error) {
  json_t *entry, *image = NULL;
  if (!abx__ends_with(name, ".json") || abx__json_load(path, 1, &entry, NULL) < 0) return 0;
  const char *id = abx__json_string(entry, "id");
  if (id) abx__images_find(self->store, id, &image, NULL);
  json_object_del(entry, "version");
  json_object_set_new(entry, "size", json_integer((json_int_t)space_of_image(self->store, image)));
  json_object_set_new(entry, "layers",
                      json_integer((json_int_t)json_array_size(json_object_get(image, "layers"))));
  json_decref(image);
  return json_array_append_new(self->found, entry) < 0 ? abx__fail_memory(error) : 0;
}

int abx__images_list(abx__image_store *store, json_t **out, abx__error *error) {
  survey self = {.store = store, .found = *out = json_array()};
  return each_file(&self, "names", list_name, error);
}

/* Whatever cannot be read might need anything, so that stops the pruning. */
static int keep_image(survey *self, const char *id, abx__error *error) {
  json_t *image;
  char name[ABX__HASH_HEX_SIZE], record[PATH_MAX];
  if (!abx__digest_hex(id)) return 0;
  int rc = abx__images_find(self->store, id, &image, error);
  if (rc < 0) return rc == ABX_ENOENT ? 0 : rc;
  const json_t *layers = json_object_get(image, "layers");
  int failed = abx__images_disk_name(image, name, NULL) |
               abx__path(record, NULL, "%s.json", abx__digest_hex(id));
  if (!failed)
    failed = json_object_set_new(self->found, name, json_true()) |
             json_object_set_new(self->found, record, json_true());
  for (size_t i = 0; i < json_array_size(layers); i++)
    failed |= json_object_set_new(
        self->found, abx__digest_hex(json_string_value(json_array_get(layers, i))), json_true());
  json_decref(image);
  return failed ? abx__fail(error, ABX_EPROTO, "cannot tell what the image %s needs", id) : 0;
}

static int keep_target(survey *self, const char *path, const char *name, abx__error *error) {
  json_t *pointer;
  if (!abx__ends_with(name, ".json")) return 0;
  ABX__TRY(abx__json_load(path, 1, &pointer, error));
  int rc = keep_image(self, abx__json_string(pointer, "id"), error);
  json_decref(pointer);
  return rc;
}

static bool is_recent(const survey *self, const char *path) {
  return self->spec->keep_after_ms && abx__changed_ms(path) > self->spec->keep_after_ms;
}

static int keep_if_recent(survey *self, const char *path, const char *name, abx__error *error) {
  char id[ABX__DIGEST_SIZE];
  snprintf(id, sizeof id, "sha256:%.64s", name);
  return is_recent(self, path) ? keep_image(self, id, error) : 0;
}

static int delete_file(survey *self, const char *path, const char *name, abx__error *error) {
  (void)name;
  if (is_recent(self, path)) return 0;
  *self->freed += abx__space_of(path);
  return self->spec->dry_run ? 0 : abx__remove_tree(path, error);
}

static int prune_step(survey *self, const char *path, const char *name, abx__error *error) {
  bool stays = !self->spec->builds || is_recent(self, path);
  return (stays ? keep_target : delete_file)(self, path, name, error);
}

static int delete_unneeded(survey *self, const char *path, const char *name, abx__error *error) {
  return json_object_get(self->found, name) ? 0 : delete_file(self, path, name, error);
}

int abx__images_prune(abx__image_store *store, const abx__image_pruning *spec, uint64_t *freed,
                      abx__error *error) {
  static const char *const kinds[] = {"records", "disks", "blobs"};
  if (!spec->dry_run && flock(store->lock, LOCK_EX | LOCK_NB) < 0)
    return abx__fail(error, ABX_EBUSY,
                     "an image is being pulled or built; prune when that is done");
  survey self = {.store = store, .found = json_object(), .freed = freed, .spec = spec};
  json_t *pinned = json_array();
  int rc =
      self.found && pinned ? spec->find_pins(spec->user, pinned, error) : abx__fail_memory(error);
  for (size_t i = 0; rc == 0 && i < json_array_size(pinned); i++)
    rc = keep_image(&self, json_string_value(json_array_get(pinned, i)), error);
  if (rc == 0) rc = each_file(&self, "names", keep_target, error);
  if (rc == 0) rc = each_file(&self, "builds", prune_step, error);
  if (rc == 0) rc = each_file(&self, "records", keep_if_recent, error);
  if (rc == 0) rc = each_file(&self, "incoming", delete_file, error);
  for (size_t i = 0; rc == 0 && i < ABX__COUNT(kinds); i++)
    rc = each_file(&self, kinds[i], delete_unneeded, error);
  json_decref(self.found);
  json_decref(pinned);
  return rc;
}
