/* Runs the stages of a build. A stage is built when something needs it, so those that the target
 * does not use cost nothing. */
#include <stdlib.h>
#include <strings.h>

#include "build/state.h"
#include "core/text.h"
#include "os/arch.h"

#define PLATFORM "linux/" ABX__ARCH_OCI
#define DEFAULT_PATH "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

enum { MAX_STAGE_DEPTH = 64 };

static int build_stage(abx__builder *self, abx__build_stage *stage);
static int take_step(abx__builder *self, abx__build_stage *stage, const json_t *json);

static bool is_named(const json_t *step, const char *name) {
  return strcmp(abx__json_string(step, "name"), name) == 0;
}

/* The error names the innermost step that failed. */
static int blame(abx__builder *self, const json_t *step, int rc) {
  if (rc >= 0 || rc == ABX_ECANCELED || self->error_has_line) return rc;
  self->error_has_line = true;
  return abx__fail(self->error, rc, "%s:%d: %s", ABX__SHOWN(self->name),
                   (int)abx__json_int(step, "line", 0), self->error->text);
}

static abx__build_stage *find_stage(abx__builder *self, const char *name, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (self->stages[i].name && strcasecmp(self->stages[i].name, name) == 0)
      return &self->stages[i];
  return NULL;
}

static int obtain(abx__step *step, const char *name, json_t **image) {
  abx__builder *self = step->builder;
  *image = NULL;
  if (strcmp(name, "scratch") == 0)
    *image = json_pack("{s[]}", "layers");
  else
    ABX__TRY(abx__images_obtain(self->ctx, self->store, self->spec->policy, name, false, image,
                                self->error));
  return abx__step_keep(step, *image) ? 0 : abx__fail_memory(self->error);
}

int abx__step_layers_of(abx__step *step, const char *name, json_t **out) {
  abx__builder *self = step->builder;
  abx__build_stage *stage = find_stage(self, name, self->stage_count);
  json_t *image;
  if (!stage && *name && strspn(name, "0123456789") == strlen(name)) {
    unsigned long index = strtoul(name, NULL, 10);
    if (index >= self->stage_count)
      return abx__fail(self->error, ABX_EINVAL, "there is no stage %s", ABX__SHOWN(name));
    stage = &self->stages[index];
  }
  ABX__TRY(stage ? build_stage(self, stage) : obtain(step, name, &image));
  *out = stage ? stage->layers : json_object_get(image, "layers");
  return 0;
}

/* They count as lines of the FROM, and are not passed on. */
static int run_triggers(abx__step *step) {
  abx__builder *self = step->builder;
  json_t *config = step->stage->config;
  json_t *triggers = abx__step_keep(step, json_incref(json_object_get(config, "OnBuild")));
  json_object_del(config, "OnBuild");
  for (size_t i = 0; abx__word_at(triggers, i); i++) {
    json_t *file = NULL;
    char *text = abx__format("FROM scratch\n%s", abx__word_at(triggers, i));
    int rc = text ? abx__dockerfile_read("ONBUILD", text, strlen(text), &file, self->error)
                  : abx__fail_memory(self->error);
    free(text);
    json_t *trigger = json_array_get(json_object_get(abx__step_keep(step, file), "steps"), 1);
    if (rc < 0) return rc;
    if (!trigger || is_named(trigger, "FROM") ||
        json_object_set(trigger, "line", json_object_get(step->json, "line")) < 0)
      return abx__fail(self->error, ABX_EPROTO, "the image has a malformed ONBUILD");
    ABX__TRY(take_step(self, step->stage, trigger));
  }
  return 0;
}

static int add_default_path(json_t *config) {
  if (!json_is_array(json_object_get(config, "Env")))
    ABX__TRY(json_object_set_new(config, "Env", json_array()));
  json_t *env = json_object_get(config, "Env");
  for (size_t i = 0; abx__word_at(env, i); i++)
    if (abx__starts_with(abx__word_at(env, i), "PATH=")) return 0;
  return json_array_append_new(env, json_string(DEFAULT_PATH));
}

static int from(abx__step *step) {
  abx__builder *self = step->builder;
  abx__build_stage *stage = step->stage;
  const char *name, *platform;
  json_t *image = NULL;
  ABX__TRY(abx__step_expand(step, abx__word_at(step->words, 0), &name));
  ABX__TRY(abx__step_flag(step, "platform", &platform));
  if (platform && *platform && strcmp(platform, PLATFORM) != 0 &&
      !abx__starts_with(platform, PLATFORM "/v") && strcmp(platform, "linux/" ABX__ARCH) != 0 &&
      strcmp(platform, ABX__ARCH_OCI) != 0)
    return abx__fail(self->error, ABX_ENOTSUP, "only " PLATFORM " can be built, not %s",
                     ABX__SHOWN(platform));
  if (!*name)
    return abx__fail(self->error, ABX_EINVAL,
                     "the image's name is empty; FROM sees only an ARG before the first FROM");
  abx__build_stage *base = find_stage(self, name, (size_t)(stage - self->stages));
  if (base) ABX__TRY(build_stage(self, base));
  abx__step_announce(step);
  if (!base) ABX__TRY(obtain(step, name, &image));
  json_t *config =
      base ? base->config : json_object_get(json_object_get(image, "config"), "config");
  stage->config = json_is_object(config) ? json_deep_copy(config) : json_object();
  stage->layers = json_deep_copy(base ? base->layers : json_object_get(image, "layers"));
  stage->args = base ? json_deep_copy(base->args) : json_object();
  if (!stage->layers || !stage->args || add_default_path(stage->config) < 0)
    return abx__fail_memory(self->error);
  return run_triggers(step);
}

static json_t *variables_of(const abx__builder *self, const abx__build_stage *stage) {
  json_t *variables = json_copy(stage && stage->args ? stage->args : self->global_args);
  const json_t *env = json_object_get(stage ? stage->config : NULL, "Env");
  const char *entry;
  for (size_t i = 0; variables && (entry = abx__word_at(env, i)); i++) {
    size_t len = strcspn(entry, "=");
    if (!len || !entry[len] ||
        json_object_setn_new_nocheck(variables, entry, len, abx__json_text(entry + len + 1)) == 0)
      continue;
    json_decref(variables);
    variables = NULL;
  }
  return variables;
}

static int take_step(abx__builder *self, abx__build_stage *stage, const json_t *json) {
  abx__step step = {.builder = self,
                    .stage = stage,
                    .error = self->error,
                    .json = json,
                    .words = json_object_get(json, "words"),
                    .variables = variables_of(self, stage),
                    .kept = json_array()};
  int (*act)(abx__step *) = stage && is_named(json, "FROM")                   ? from
                            : is_named(json, "RUN")                           ? abx__step_run
                            : is_named(json, "COPY") || is_named(json, "ADD") ? abx__step_copy
                            : is_named(json, "WORKDIR")                       ? abx__step_workdir
                                                                              : abx__step_configure;
  int rc = abx__job_cancelled(self->store->job) ? abx__fail(self->error, ABX_ECANCELED, "cancelled")
           : step.variables && step.kept        ? act(&step)
                                                : abx__fail_memory(self->error);
  json_decref(step.variables);
  json_decref(step.kept);
  return blame(self, json, rc);
}

static int build_stage(abx__builder *self, abx__build_stage *stage) {
  if (stage->state == ABX__STAGE_BUILT) return 0;
  if (stage->state == ABX__STAGE_BUILDING)
    return abx__fail(self->error, ABX_EINVAL, "this needs a stage that needs it in turn");
  if (++self->depth > MAX_STAGE_DEPTH)
    return abx__fail(self->error, ABX_ELIMIT, "stages are nested over %d deep", MAX_STAGE_DEPTH);
  stage->state = ABX__STAGE_BUILDING;
  for (size_t i = stage->first; i < stage->end; i++)
    ABX__TRY(take_step(self, stage, json_array_get(self->steps, i)));
  stage->state = ABX__STAGE_BUILT;
  self->depth--;
  return 0;
}

static int list_stages(abx__builder *self) {
  for (size_t i = 0; i < json_array_size(self->steps); i++) {
    const json_t *step = json_array_get(self->steps, i);
    if (is_named(step, "FROM")) {
      const char *name = abx__word_at(json_object_get(step, "words"), 2);
      if (name && find_stage(self, name, self->stage_count))
        return blame(self, step,
                     abx__fail(self->error, ABX_EINVAL, "an earlier stage is also called '%s'",
                               ABX__SHOWN(name)));
      self->stages[self->stage_count++] = (abx__build_stage){.first = i, .name = name};
    }
    if (self->stage_count)
      self->stages[self->stage_count - 1].end = i + 1;
    else
      ABX__TRY(take_step(self, NULL, step));
  }
  return 0;
}

static int build_target(abx__builder *self, json_t **image) {
  const abx__build_spec *spec = self->spec;
  const char *name;
  json_t *value;
  json_object_foreach((json_t *)spec->args, name, value) {
    if (!abx__json_string(spec->args, name))
      return abx__fail(self->error, ABX_EINVAL, "the build argument %s must be a string",
                       ABX__SHOWN(name));
  }
  ABX__TRY(list_stages(self));
  abx__build_stage *target = spec->target ? find_stage(self, spec->target, self->stage_count)
                                          : &self->stages[self->stage_count - 1];
  if (!target)
    return abx__fail(self->error, ABX_ENOENT, "%s has no stage called '%s'", ABX__SHOWN(self->name),
                     ABX__SHOWN(spec->target));
  ABX__TRY(build_stage(self, target));
  json_object_foreach((json_t *)spec->args, name, value) {
    if (!json_object_get(self->used_args, name))
      abx__job_notice(self->store->job, "build", "warning: no ARG used the build argument %s",
                      ABX__SHOWN(name));
  }
  return abx__build_store(self, target, image);
}

static int read_dockerfile(abx__builder *self, json_t **file) {
  const abx__build_spec *spec = self->spec;
  if (spec->text)
    return abx__dockerfile_read(self->name, spec->text, spec->text_len, file, self->error);
  abx__buf text = {.max = ABX__MAX_DOCKERFILE};
  int rc = abx__read_file(spec->dockerfile, &text, self->error);
  if (rc == 0) rc = abx__dockerfile_read(self->name, text.data, text.len, file, self->error);
  abx__buf_free(&text);
  return rc;
}

int abx__build(const abx_ctx *ctx, abx__image_store *store, const abx__build_spec *spec,
               json_t **image, abx__error *error) {
  abx__builder self = {.ctx = ctx, .store = store, .spec = spec, .error = error};
  json_t *file = *image = NULL;
  self.name = spec->dockerfile;
  if (abx__path_within(self.name, spec->context) && self.name[strlen(spec->context)] == '/')
    self.name += strlen(spec->context) + 1;
  ABX__TRY(read_dockerfile(&self, &file));
  self.steps = json_object_get(file, "steps");
  self.escape = (char)abx__json_int(file, "escape", 0);
  self.stages = calloc(json_array_size(self.steps), sizeof *self.stages);
  self.used_args = json_object();
  self.global_args =
      json_pack("{ss ss ss ss ss ss ss ss}", "TARGETPLATFORM", PLATFORM, "TARGETOS", "linux",
                "TARGETARCH", ABX__ARCH_OCI, "TARGETVARIANT", "", "BUILDPLATFORM", PLATFORM,
                "BUILDOS", "linux", "BUILDARCH", ABX__ARCH_OCI, "BUILDVARIANT", "");
  int rc = self.stages && self.used_args && self.global_args ? build_target(&self, image)
                                                             : abx__fail_memory(error);
  for (size_t i = 0; self.stages && i < self.stage_count; i++) {
    json_decref(self.stages[i].config);
    json_decref(self.stages[i].layers);
    json_decref(self.stages[i].args);
  }
  if (self.context) self.context->close(self.context);
  if (self.work[0]) abx__remove_tree(self.work, NULL);
  free(self.stages);
  json_decref(self.used_args);
  json_decref(self.global_args);
  json_decref(file);
  return rc;
}
