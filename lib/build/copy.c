/* Implements COPY, ADD and WORKDIR, which need a VM only to download. */
#include "build/remote_source.h"
#include "build/state.h"
#include "core/text.h"
#include "policy/policy.h"

enum { MAX_REMOTES = 32 };

typedef struct copy_step {
  abx__layer_spec spec;
  abx__sources sources[1 + MAX_REMOTES]; /* `patterns`, then each of `remotes` */
  const char *owner;
  bool is_add, keeps_parents;
  json_t *patterns, *paths, *kept, *excluded, *texts, *remotes;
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

/* Otherwise the copied files would be cached under the digest of other content. */
int abx__build_copy_context(abx__builder *self, abx__layer_spec *copy, const char *content,
                            char digest[ABX__DIGEST_SIZE]) {
  char now[ABX__HASH_HEX_SIZE];
  ABX__TRY(abx__build_context(self, &copy->sources->from));
  ABX__TRY(abx__context_copy(self->store, copy, digest, self->error));
  ABX__TRY(abx__sources_digest(copy->sources, now, self->error));
  if (strcmp(now, content) == 0) return 0;
  return abx__fail(self->error, ABX_ESTALE,
                   "the context changed while it was copied; build again, or put what keeps "
                   "changing in .dockerignore");
}

/* --parents keeps what follows a "/./" in the pattern, or else the whole path. */
static int note_parents(abx__step *step, copy_step *copy, const char *pattern) {
  char head[PATH_MAX], dropped[PATH_MAX];
  const char *pivot = strstr(pattern, "/./"), *path;
  ABX__TRY(abx__path(head, step->error, "%.*s", pivot ? (int)(pivot - pattern) : 0, pattern));
  ABX__TRY(abx__context_join(dropped, "/", head, step->error));
  while ((path = abx__word_at(copy->paths, json_array_size(copy->kept)))) {
    for (const char *at = dropped; at[0] && at[1] && *path; at += 1 + strcspn(at + 1, "/"))
      path += 1 + strcspn(path + 1, "/");
    if (json_array_append_new(copy->kept, abx__json_text(path + (*path == '/'))) < 0)
      return abx__fail_memory(step->error);
  }
  return 0;
}

static int find_sources(abx__step *step, copy_step *copy) {
  const char *pattern;
  for (size_t i = 0; (pattern = abx__word_at(copy->patterns, i)); i++) {
    ABX__TRY(abx__context_glob(copy->sources->from, pattern, copy->keeps_parents, copy->paths,
                               step->error));
    if (copy->keeps_parents) ABX__TRY(note_parents(step, copy, pattern));
  }
  return 0;
}

static int gather(abx__step *step, copy_step *copy) {
  abx__layer_spec *spec = &copy->spec;
  ABX__TRY(abx__build_view(step->builder, step->stage->layers, &spec->onto));
  spec->has_owner = copy->owner && *copy->owner;
  if (spec->has_owner)
    ABX__TRY(abx__context_owner(spec->onto, copy->owner, &spec->uid, &spec->gid, step->error));
  for (size_t i = 0; i < json_array_size(copy->remotes); i++) {
    copy->sources[1 + i].excluded = copy->excluded;
    ABX__TRY(abx__step_fetch(step, json_array_get(copy->remotes, i), &copy->sources[1 + i]));
  }
  if (!copy->source_layers) return 0;
  ABX__TRY(abx__build_view(step->builder, copy->source_layers, &copy->sources->from));
  return find_sources(step, copy);
}

static int make_layer(abx__step *step, void *user, char digest[ABX__DIGEST_SIZE]) {
  abx__builder *builder = step->builder;
  copy_step *copy = user;
  abx__layer_spec *spec = &copy->spec;
  spec->sources = copy->sources;
  spec->source_count = 1 + json_array_size(copy->remotes);
  int rc = gather(step, copy);
  if (rc == 0)
    rc = copy->content[0] ? abx__build_copy_context(builder, spec, copy->content, digest)
                          : abx__context_copy(builder->store, spec, digest, step->error);
  for (size_t i = 0; i < spec->source_count; i++) {
    abx__context *from = copy->sources[i].from;
    if (from && from != builder->context) from->close(from);
  }
  if (spec->onto) spec->onto->close(spec->onto);
  return rc;
}

static int add_remote(abx__step *step, copy_step *copy, const char *word) {
  json_t *remote;
  if (!copy->is_add)
    return abx__fail(step->error, ABX_EINVAL, "COPY takes no URL as a source; use ADD");
  if (json_array_size(copy->remotes) == MAX_REMOTES)
    return abx__fail(step->error, ABX_ELIMIT, "an ADD has at most %d URLs", MAX_REMOTES);
  ABX__TRY(abx__step_read_remote(step, word, &remote));
  return json_array_append(copy->remotes, remote) < 0 ? abx__fail_memory(step->error) : 0;
}

static int add_heredoc(abx__step *step, copy_step *copy, const json_t *heredoc) {
  abx__expansion how = {.variables = step->variables, .escape = '\\', .is_heredoc = true};
  json_t *content = json_object_get(heredoc, "content");
  if (abx__json_bool(heredoc, "expand"))
    ABX__TRY(abx__dockerfile_expand(&how, json_string_value(content), &content, step->error));
  else
    json_incref(content);
  size_t len = json_string_length(content);
  json_t *text = json_pack("{sO so}", "name", json_object_get(heredoc, "name"), "content", content);
  return json_array_append_new(copy->texts, text) < 0 ? abx__fail_memory(step->error)
                                                      : abx__step_charge(step, len);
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
    if (abx__is_remote_source(word))
      ABX__TRY(add_remote(step, copy, word));
    else if (json_array_append_new(copy->patterns, abx__json_text(word)) < 0)
      return abx__fail_memory(step->error);
  }
  if (json_object_get(json_object_get(step->json, "flags"), "checksum") &&
      (json_array_size(copy->remotes) != 1 || json_array_size(step->words) != 2))
    return abx__fail(step->error, ABX_EINVAL, "--checksum needs one source, and that a URL");
  return 0;
}

static int read_excluded(abx__step *step, copy_step *copy) {
  const json_t *flags = json_object_get(json_object_get(step->json, "flags"), "exclude");
  const char *word;
  for (size_t i = 0; (word = abx__word_at(flags, i)); i++) {
    ABX__TRY(abx__step_expand(step, word, &word));
    if (json_array_extend(copy->excluded, abx__step_keep(step, abx__dockerignore_read(word))) < 0)
      return abx__fail_memory(step->error);
  }
  return 0;
}

static int read_destination(abx__step *step, copy_step *copy) {
  char path[PATH_MAX];
  const char *word = abx__word_at(step->words, json_array_size(step->words) - 1);
  ABX__TRY(abx__step_expand(step, word, &word));
  ABX__TRY(abx__step_path(step, word, path));
  bool is_folder = copy->keeps_parents || strcmp(word, ".") == 0 || abx__ends_with(word, "/") ||
                   abx__ends_with(word, "/.");
  copy->spec.destination = copy->destination;
  return abx__path(copy->destination, step->error, "%s%s", path, is_folder ? "/" : "");
}

/* As for a RUN, the context's path keeps what one project's rules fetched from another. */
static json_t *inputs_of(abx__step *step, const copy_step *copy) {
  const char *project = json_array_size(copy->remotes) ? step->builder->spec->context : NULL;
  return json_pack("[O O O? s O o o o O b O b o]", json_object_get(step->json, "name"),
                   copy->patterns, copy->source_layers, copy->content, copy->texts,
                   abx__json_text(copy->destination), abx__json_text(copy->owner),
                   abx__json_text(copy->spec.mode), copy->excluded, copy->keeps_parents,
                   copy->remotes, copy->sources->unpacks, abx__json_text(project));
}

int abx__step_copy(abx__step *step) {
  copy_step copy = {.is_add = strcmp(abx__json_string(step->json, "name"), "ADD") == 0};
  json_t **lists[] = {&copy.patterns, &copy.paths, &copy.kept,
                      &copy.excluded, &copy.texts, &copy.remotes};
  const char *from;
  for (size_t i = 0; i < ABX__COUNT(lists); i++)
    if (!(*lists[i] = abx__step_keep(step, json_array()))) return abx__fail_memory(step->error);
  copy.spec.texts = copy.texts;
  *copy.sources = (abx__sources){
      .paths = copy.paths, .kept = copy.kept, .excluded = copy.excluded, .unpacks = copy.is_add};
  ABX__TRY(abx__step_switch(step, "unpack", &copy.sources->unpacks));
  ABX__TRY(abx__step_switch(step, "parents", &copy.keeps_parents));
  ABX__TRY(read_excluded(step, &copy));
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
    ABX__TRY(abx__build_context(step->builder, &copy.sources->from));
    ABX__TRY(find_sources(step, &copy));
    ABX__TRY(abx__sources_digest(copy.sources, copy.content, step->error));
    abx__context_tell_passed_over(copy.sources->from);
  }
  for (size_t i = 0; i < json_array_size(copy.remotes); i++)
    ABX__TRY(abx__step_note_version(step, json_array_get(copy.remotes, i)));
  return abx__step_layer(step, inputs_of(step, &copy), make_layer, &copy);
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
