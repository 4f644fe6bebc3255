/* COPY, ADD and WORKDIR, which need no VM. */
#include "box/build_state.h"
#include "core/text.h"
#include "policy/policy.h"

typedef struct copy_step {
  abx__copy_spec spec;
  const char *owner;
  json_t *patterns, *paths, *texts;
  json_t *source_layers; /* NULL for the context */
  char destination[PATH_MAX], content[ABX__HASH_HEX_SIZE];
} copy_step;

int abx__build_context(abx__builder *self, abx__context **out) {
  abx__context_spec spec = {self->spec->context, self->spec->dockerfile,
                            abx__policy_settings(self->spec->policy), self->spec->is_for_box};
  if (!self->context)
    ABX__TRY(
        abx__context_of_folder(self->ctx, self->store->job, &spec, &self->context, self->error));
  *out = self->context;
  return 0;
}

/* Else what was copied would be cached under the digest of something else. */
int abx__build_copy_context(abx__builder *self, abx__copy_spec *copy, const char *content,
                            char digest[ABX__DIGEST_SIZE]) {
  char now[ABX__HASH_HEX_SIZE];
  ABX__TRY(abx__build_context(self, &copy->from));
  ABX__TRY(abx__context_copy(self->store, copy, digest, self->error));
  ABX__TRY(abx__context_digest(copy->from, copy->paths, now, self->error));
  if (strcmp(now, content) == 0) return 0;
  return abx__fail(self->error, ABX_ESTALE,
                   "the context changed while it was copied; build again, or put what keeps "
                   "changing in .dockerignore");
}

static int find_sources(abx__step *step, copy_step *copy, abx__context *from) {
  for (size_t i = 0; i < json_array_size(copy->patterns); i++)
    ABX__TRY(abx__context_glob(from, abx__word_at(copy->patterns, i), copy->paths, step->error));
  return 0;
}

static int make_layer(abx__step *step, void *user, char digest[ABX__DIGEST_SIZE]) {
  abx__builder *builder = step->builder;
  copy_step *copy = user;
  abx__copy_spec *spec = &copy->spec;
  abx__context *other = NULL;
  int rc = abx__build_view(builder, step->stage->layers, &spec->onto);
  spec->has_owner = copy->owner && *copy->owner;
  if (rc == 0 && spec->has_owner)
    rc = abx__context_owner(spec->onto, copy->owner, &spec->uid, &spec->gid, step->error);
  if (rc == 0 && copy->source_layers) rc = abx__build_view(builder, copy->source_layers, &other);
  if (rc == 0 && other) rc = find_sources(step, copy, spec->from = other);
  if (rc == 0)
    rc = copy->content[0] ? abx__build_copy_context(builder, spec, copy->content, digest)
                          : abx__context_copy(builder->store, spec, digest, step->error);
  if (other) other->close(other);
  if (spec->onto) spec->onto->close(spec->onto);
  return rc;
}

static int add_heredoc(abx__step *step, copy_step *copy, const json_t *heredoc) {
  abx__expansion how = {.variables = step->variables, .escape = '\\', .is_heredoc = true};
  json_t *content = json_object_get(heredoc, "content");
  if (abx__json_bool(heredoc, "expand"))
    ABX__TRY(abx__dockerfile_expand(&how, json_string_value(content), &content, step->error));
  else
    json_incref(content);
  json_t *text = json_pack("{sO so}", "name", json_object_get(heredoc, "name"), "content", content);
  return json_array_append_new(copy->texts, text) < 0 ? abx__fail_memory(step->error) : 0;
}

static int read_sources(abx__step *step, copy_step *copy) {
  const json_t *heredocs = json_object_get(step->json, "heredocs");
  for (size_t i = 0; i < json_array_size(heredocs); i++)
    ABX__TRY(add_heredoc(step, copy, json_array_get(heredocs, i)));
  for (size_t i = 0; i + 1 < json_array_size(step->words); i++) {
    const char *word = abx__word_at(step->words, i);
    if (json_array_size(heredocs) && abx__starts_with(word, "<<")) {
      i += !word[2 + (word[2] == '-')];
      continue;
    }
    ABX__TRY(abx__step_expand(step, word, &word));
    if (strstr(word, "://") || abx__starts_with(word, "git@"))
      return abx__fail(step->error, ABX_ENOTSUP,
                       "a URL cannot be a source; fetch it in a RUN, where the policy applies");
    if (json_array_append_new(copy->patterns, abx__json_text(word)) < 0)
      return abx__fail_memory(step->error);
  }
  return 0;
}

static int read_destination(abx__step *step, copy_step *copy) {
  char path[PATH_MAX];
  const char *word = abx__word_at(step->words, json_array_size(step->words) - 1);
  ABX__TRY(abx__step_expand(step, word, &word));
  ABX__TRY(abx__step_path(step, word, path));
  bool is_folder =
      strcmp(word, ".") == 0 || abx__ends_with(word, "/") || abx__ends_with(word, "/.");
  copy->spec.destination = copy->destination;
  return abx__path(copy->destination, step->error, "%s%s", path, is_folder ? "/" : "");
}

int abx__step_copy(abx__step *step) {
  copy_step copy = {.spec.unpacks = strcmp(abx__json_string(step->json, "name"), "ADD") == 0};
  const char *from;
  copy.patterns = abx__step_keep(step, json_array());
  copy.spec.paths = copy.paths = abx__step_keep(step, json_array());
  copy.spec.texts = copy.texts = abx__step_keep(step, json_array());
  ABX__TRY(abx__step_flag(step, "from", &from));
  ABX__TRY(abx__step_flag(step, "chown", &copy.owner));
  ABX__TRY(abx__step_flag(step, "chmod", &copy.spec.mode));
  if (copy.spec.mode && !abx__mode_change(copy.spec.mode, &(uint32_t){0}))
    return abx__fail(step->error, ABX_EINVAL, "--chmod needs a mode, such as 755 or u+x");
  ABX__TRY(read_sources(step, &copy));
  ABX__TRY(read_destination(step, &copy));
  if (from) {
    ABX__TRY(abx__step_layers_of(step, from, &copy.source_layers));
  } else if (json_array_size(copy.patterns)) {
    abx__context *context;
    ABX__TRY(abx__build_context(step->builder, &context));
    ABX__TRY(find_sources(step, &copy, context));
    ABX__TRY(abx__context_digest(context, copy.paths, copy.content, step->error));
  }
  json_t *inputs =
      json_pack("[O O O? s O o o o]", json_object_get(step->json, "name"), copy.patterns,
                copy.source_layers, copy.content, copy.texts, abx__json_text(copy.destination),
                abx__json_text(copy.owner), abx__json_text(copy.spec.mode));
  return abx__step_layer(step, inputs, make_layer, &copy);
}

int abx__step_workdir(abx__step *step) {
  json_t *config = step->stage->config;
  copy_step copy = {.owner = abx__json_string(config, "User")};
  char path[PATH_MAX];
  const char *word;
  ABX__TRY(abx__step_expand(step, abx__json_string(step->json, "text"), &word));
  ABX__TRY(abx__step_path(step, word, path));
  ABX__TRY(abx__path(copy.destination, step->error, "%s/", path));
  copy.spec.destination = copy.destination;
  if (json_object_set_new(config, "WorkingDir", abx__json_text(path)) < 0)
    return abx__fail_memory(step->error);
  json_t *inputs = json_pack("[soo]", "WORKDIR", abx__json_text(path), abx__json_text(copy.owner));
  return abx__step_layer(step, inputs, make_layer, &copy);
}
