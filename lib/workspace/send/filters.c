/* Tells the box's stand-in for the user's git filters about the files of new commits, in the form
 * that copy_in/git_filters.c describes. Otherwise git there would take them for edited. */
#include "core/text.h"
#include "workspace/file/beneath.h"
#include "workspace/git/attributes.h"
#include "workspace/send/sending.h"

static int put_form(abx__sending *self, const char *way, const char *given, const char *name,
                    const abx__content *result) {
  char file[PATH_MAX];
  size_t size = self->repository->id_size;
  abx__oid name_id;
  abx__content text = abx__content_of_bytes(0, name, strlen(name));
  ABX__TRY(abx__oid_hash(size, GIT_OBJECT_BLOB, &text, &name_id, self->sender->error));
  ABX__TRY(abx__path(file, self->sender->error, "filter/%s-%s-%s", way, given,
                     ABX__OID_TEXT(&name_id, size)));
  return abx__sending_put(self, file, result);
}

/* As at the first copy, a file counts as unedited if it has the size that the index knows. */
static int put_forms(abx__sending *self, const abx__tree_change *change,
                     const abx__index_entry *entry, const char *path) {
  size_t size = self->repository->id_size;
  abx__opened file = {0};
  abx__oid id;
  int rc = 0;
  if (strcmp(ABX__OID_TEXT(&entry->id, size), change->id) == 0 &&
      abx__open_content(self->sender->scan->root_fd, path, &file, NULL) == 0 &&
      file.content.mode != ABX__MODE_LINK && entry->git.file_size == (uint32_t)file.content.size) {
    abx__content blob_id = abx__content_of_bytes(ABX__MODE_FILE, change->id, 2 * size);
    rc = abx__oid_hash(size, GIT_OBJECT_BLOB, &file.content, &id, self->sender->error);
    if (rc == 0) rc = put_form(self, "clean", ABX__OID_TEXT(&id, size), change->path, &blob_id);
    if (rc == 0) rc = put_form(self, "smudge", change->id, change->path, &file.content);
  }
  abx__opened_close(&file);
  return rc;
}

static int look_at_change(abx__sending *self, abx__attributes *attributes,
                          const abx__tree_change *change) {
  char name[PATH_MAX], path[PATH_MAX];
  const char *filter;
  ABX__TRY(abx__path(name, self->sender->error, "%s%s", self->repository->prefix, change->path));
  ABX__TRY(abx__sending_path(self, change->path, path));
  const abx__index_entry *entry = abx__repository_entry(self->repository, name);
  int is_sent = entry ? abx__sending_is_scanned(self, path) : 0;
  if (is_sent <= 0) return is_sent;
  ABX__TRY(abx__attributes_filter(attributes, name, &filter, self->sender->error));
  return strcmp(filter, "lfs") != 0 &&
                 json_object_get(json_object_get(self->copied, "filters"), filter)
             ? put_forms(self, change, entry, path)
             : 0;
}

int abx__sending_filtered(abx__sending *self, const char *from, const char *to) {
  const json_t *names = json_object_get(self->copied, "filters");
  if (json_object_size(names) == (json_object_get(names, "lfs") != NULL) ||
      (from && !abx__shadow_has(&self->shadow, from)))
    return 0;
  abx__attributes attributes = {self->repository};
  abx__tree_diff diff;
  int rc = abx__shadow_diff(&self->shadow, from, to, &diff);
  for (size_t i = 0; rc == 0 && i < diff.count; i++)
    rc = look_at_change(self, &attributes, &diff.items[i]);
  abx__tree_diff_free(&diff);
  abx__attributes_free(&attributes);
  return rc;
}
