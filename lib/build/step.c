/* Implements what all instructions share: their words, the cache, and the disks between steps. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "build/state.h"
#include "core/text.h"
#include "os/arch.h"

enum { CACHE_VERSION = 1, MAX_EXPANDED = 64 << 20 };

json_t *abx__step_keep(abx__step *step, json_t *value) {
  return json_array_append_new(step->kept, value) < 0 ? NULL : value;
}

int abx__step_charge(abx__step *step, size_t len) {
  if ((step->builder->expanded += len) <= MAX_EXPANDED) return 0;
  return abx__fail(step->error, ABX_ELIMIT, "the Dockerfile expands to more than %s",
                   ABX__SIZE_TEXT(MAX_EXPANDED));
}

int abx__step_expand(abx__step *step, const char *word, const char **out) {
  abx__expansion how = {.variables = step->variables, .escape = step->builder->escape};
  json_t *value;
  ABX__TRY(abx__dockerfile_expand(&how, word, &value, step->error));
  *out = json_string_value(abx__step_keep(step, value));
  return *out ? abx__step_charge(step, strlen(*out)) : abx__fail_memory(step->error);
}

int abx__step_flag(abx__step *step, const char *name, const char **out) {
  *out = abx__word_at(json_object_get(json_object_get(step->json, "flags"), name), 0);
  return *out ? abx__step_expand(step, *out, out) : 0;
}

int abx__step_switch(abx__step *step, const char *name, bool *out) {
  const char *text;
  ABX__TRY(abx__step_flag(step, name, &text));
  if (!text || abx__dockerfile_truth(text, out)) return 0;
  return abx__fail(step->error, ABX_EINVAL, "--%s must be true or false", name);
}

int abx__step_path(abx__step *step, const char *path, char out[PATH_MAX]) {
  const char *base = abx__json_string(step->stage->config, "WorkingDir");
  return abx__context_join(out, base ? base : "/", path, step->error);
}

json_t *abx__step_script(abx__step *step) {
  const json_t *heredocs = json_object_get(step->json, "heredocs");
  abx__buf text = {0};
  abx__buf_text(&text, abx__json_string(step->json, "text"));
  for (size_t i = 0; i < json_array_size(heredocs); i++)
    abx__buf_printf(&text, "\n%s%s", abx__json_string(json_array_get(heredocs, i), "content"),
                    abx__json_string(json_array_get(heredocs, i), "name"));
  json_t *script = text.bad ? NULL : abx__json_text(text.len ? (char *)text.data : "");
  abx__buf_free(&text);
  return abx__step_keep(step, script);
}

json_t *abx__step_shell(abx__step *step, json_t *script) {
  json_t *shell = json_object_get(step->stage->config, "Shell");
  json_t *argv = abx__step_keep(
      step, json_array_size(shell) ? json_deep_copy(shell) : json_pack("[ss]", "/bin/sh", "-c"));
  return json_array_append(argv, script) < 0 ? NULL : argv;
}

void abx__step_announce(abx__step *step) {
  const char *source = abx__json_string(step->json, "source");
  char shown[100];
  abx__job_notice(step->builder->store->job, "build", "%s:%d: %s%s",
                  ABX__SHOWN(step->builder->name), (int)abx__json_int(step->json, "line", 0),
                  abx__escape_into(shown, sizeof shown, source, strlen(source)),
                  step->was_cached ? " (cached)" : "");
}

int abx__build_path(abx__builder *self, const char *name, char out[PATH_MAX]) {
  if (!self->work[0]) {
    ABX__TRY(abx__path(out, self->error, "%s/incoming/build-XXXXXX", self->store->root));
    if (!mkdtemp(out))
      return abx__fail_errno(self->error, "cannot write in %s", ABX__SHOWN(self->store->root));
    memcpy(self->work, out, strlen(out) + 1);
  }
  return abx__path(out, self->error, "%s/%s", self->work, name);
}

static int disk_paths(abx__builder *self, json_t *layers, char stored[PATH_MAX],
                      char own[PATH_MAX]) {
  char name[ABX__HASH_HEX_SIZE];
  json_t *image = json_pack("{sO}", "layers", layers);
  int rc = abx__images_disk_name(image, name, self->error);
  json_decref(image);
  if (rc == 0) rc = abx__path(stored, self->error, "%s/disks/%s", self->store->root, name);
  return rc < 0 ? rc : abx__build_path(self, name, own);
}

int abx__build_disk(abx__builder *self, json_t *layers, char out[PATH_MAX]) {
  char own[PATH_MAX];
  ABX__TRY(disk_paths(self, layers, out, own));
  if (access(out, F_OK) == 0) return 0;
  memcpy(out, own, strlen(own) + 1);
  return access(out, F_OK) == 0 ? 0 : abx__images_flatten(self->store, layers, out, self->error);
}

int abx__build_view(abx__builder *self, json_t *layers, abx__context **out) {
  char disk[PATH_MAX];
  *out = NULL;
  ABX__TRY(abx__build_disk(self, layers, disk));
  return abx__context_of_disk(self->store->job, disk, out, self->error);
}

/* The new disk is made at once: the next step needs it, and a bad layer must not be cached. */
static int add_layer(abx__builder *self, json_t *layers, const char *digest) {
  char stored[PATH_MAX], own[PATH_MAX];
  ABX__TRY(disk_paths(self, layers, stored, own));
  unlink(own);
  if (json_array_append_new(layers, json_string(digest)) < 0) return abx__fail_memory(self->error);
  return abx__build_disk(self, layers, own);
}

int abx__step_layer(abx__step *step, json_t *inputs, abx__layer_maker make, void *user) {
  abx__builder *self = step->builder;
  abx__build_stage *stage = step->stage;
  char key[ABX__HASH_HEX_SIZE], digest[ABX__DIGEST_SIZE] = "";
  json_t *image = NULL, *no_config = abx__step_keep(step, json_object());
  json_t *all = abx__step_keep(step, json_pack("[iOo]", CACHE_VERSION, stage->layers, inputs));
  ABX__TRY(abx__images_hash(all, key, self->error));
  step->was_cached =
      !self->spec->no_cache && abx__images_recall(self->store, key, &image, NULL) == 0;
  abx__step_announce(step);
  if (step->was_cached) {
    json_decref(stage->layers);
    stage->layers = json_incref(json_object_get(image, "layers"));
    json_decref(image);
    return 0;
  }
  ABX__TRY(make(step, user, digest));
  if (digest[0]) ABX__TRY(add_layer(self, stage->layers, digest));
  ABX__TRY(abx__images_put(self->store, no_config, stage->layers, false, &image, self->error));
  int rc = abx__images_remember(self->store, key, image, self->error);
  json_decref(image);
  return rc;
}

int abx__build_store(abx__builder *self, const abx__build_stage *stage, json_t **image) {
  char stored[PATH_MAX], own[PATH_MAX];
  ABX__TRY(disk_paths(self, stage->layers, stored, own));
  /* If this fails, the store makes the disk again. */
  int fd = open(own, O_RDONLY | O_CLOEXEC);
  if (fd >= 0 && fchmod(fd, 0400) == 0 && fsync(fd) == 0) rename(own, stored);
  abx__close(&fd);
  json_t *config = json_pack("{ss ss sO}", "architecture", ABX__ARCH_OCI, "os", "linux", "config",
                             stage->config);
  int rc = abx__images_put(self->store, config, stage->layers, true, image, self->error);
  json_decref(config);
  return rc;
}
