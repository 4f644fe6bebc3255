/* Reads a configuration's layers in order, each after the profiles that it uses.
 *
 * Trust. The agent can propose edits to whatever lies in the workspace, so a file there needs the
 * user's trust. Which folder that is can itself be set by a layer, and a file must not be able to
 * clear itself by moving it. So only the embedder's own tables can shrink the list of guarded
 * folders; each other layer that names a workspace adds to it. Files are checked before they run,
 * and again at the end against the whole list. */
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "loop/projects.h"
#include "policy/lua/lookup.h"
#include "policy/state.h"
#include "policy/user/saved_rules.h"
#include "policy/user/trust.h"

enum { MAX_USE_DEPTH = 16, MAX_PROFILES = 256, MAX_PRINTS = 1000, MAX_PRINT_SIZE = 1024 };

typedef struct loader {
  abx__policy *policy;
  const abx__folders *folders;
  abx__job *job;
  json_t *guarded; /* resolved folders */
  bool guarding;   /* whether the layer being read comes after the embedder's last word on it */
  size_t profiles;
  abx__error *error;
} loader;

/* The profiles that are being read, innermost first. */
typedef struct user_chain {
  const struct user_chain *outer;
  const char *name;
  bool built_in;
  size_t depth;
} user_chain;

static void keep_print(void *user, const char *where, const char *text, size_t len) {
  abx__policy *policy = user;
  if (policy->print_count > MAX_PRINTS) return;
  if (policy->print_count++ == MAX_PRINTS) {
    text = "(the policy has printed too much; the rest is left out)";
    len = strlen(text);
  }
  size_t where_len = strlen(where);
  json_t *line =
      json_pack("{soso}", "source", abx__json_bytes(where, where_len ? where_len - 2 : 0), "text",
                abx__json_bytes(text, ABX__MIN(len, MAX_PRINT_SIZE)));
  if (policy->owner.print)
    policy->owner.print(policy->owner.user, line);
  else
    json_array_append_new(policy->printed, line);
}

static void free_layer(abx__layer *layer) {
  if (!layer) return;
  free(layer->origin);
  free(layer->base);
  free(layer->proxy);
  abx__buf_free(&layer->source);
  json_decref(layer->lines);
  json_decref(layer->table);
  json_decref(layer->file);
  json_decref(layer->parameters);
  free(layer);
}

static abx__layer *new_layer(const char *origin, const char *base) {
  abx__layer *layer = calloc(1, sizeof *layer);
  if (layer && (layer->origin = strdup(origin ? origin : "configuration")) &&
      (!base || (layer->base = strdup(base))))
    return layer;
  free_layer(layer);
  return NULL;
}

static int add_project(loader *in, const char *folder) {
  return abx__projects_add(folder, in->folders->user_home, in->error);
}

static int guard(loader *in, const char *folder) {
  char real[PATH_MAX];
  if (!folder) return 0;
  if (realpath(folder, real)) folder = real;
  ABX__TRY(add_project(in, folder));
  ABX__TRY(abx__folders_check_outside(in->folders, folder, in->error));
  return json_array_append_new(in->guarded, abx__json_text(folder)) < 0
             ? abx__fail_memory(in->error)
             : 0;
}

static int verify(loader *in, const json_t *file, const json_t *folders) {
  if (!file || !abx__policy_file_within(file, folders)) return 0;
  int rc = abx__trust_verify(in->folders, file, folders, in->error);
  if (rc != ABX_EUNTRUSTED || !in->policy->untrusted) return rc;
  json_t *entry =
      json_pack("{sO sO sO*}", "path", json_object_get(file, "named"), "sha256",
                json_object_get(file, "sha256"), "image", json_object_get(file, "image"));
  rc = json_object_set_new_nocheck(in->policy->untrusted, abx__json_string(file, "named"), entry);
  return rc < 0 ? abx__fail_memory(in->error) : 0;
}

static int use_profile(loader *in, abx__layer *user, const abx__place *place, json_t *entry,
                       const user_chain *chain);

static int run_layer(loader *in, abx__layer *layer, json_t **out) {
  abx__policy *policy = in->policy;
  if (!policy->found && !(policy->found = json_object())) return abx__fail_memory(in->error);
  const json_t *workspace = json_array_get(in->guarded, json_array_size(in->guarded) - 1);
  abx__lookup lookup = {in->folders, in->job, policy->found, json_string_value(workspace)};
  layer->lookup = layer->built_in ? &lookup : NULL;
  int rc = abx__layer_run(layer, &policy->sandbox, layer->parameters, out, in->error);
  layer->lookup = NULL;
  return rc;
}

/* Takes `layer`, which has a source, or else the table `raw`. */
static int apply(loader *in, abx__layer *layer, json_t *raw, const user_chain *chain) {
  if (!layer) return abx__fail_memory(in->error);
  json_t *returned = NULL, *entry;
  int rc = abx__job_cancelled(in->job) ? abx__fail(in->error, ABX_ECANCELED, "cancelled") : 0;
  if (rc == 0 && !raw) rc = run_layer(in, layer, &returned);
  if (rc == 0)
    rc = abx__layer_check(layer, raw ? raw : returned, in->folders->user_home, in->error);
  json_decref(returned);
  if (rc == 0 && in->guarding)
    rc = guard(in, abx__json_string(json_object_get(layer->table, "workspace"), "path"));
  size_t i;
  json_array_foreach(json_object_get(layer->table, "use"), i, entry) {
    if (rc == 0)
      rc = use_profile(in, layer, &(abx__place){&(abx__place){NULL, "use"}, NULL, i + 1}, entry,
                       chain);
  }
  if (rc < 0)
    free_layer(layer);
  else
    abx__list_append(&in->policy->layers, &layer->node);
  return rc;
}

/* The bytes that are checked are the bytes that run: the file is read once. */
static int read_file_layer(loader *in, const char *path, abx__layer **out) {
  abx__buf content = {0};
  json_t *file = NULL;
  int rc = abx__policy_file_read(path, &content, &file, in->error);
  if (rc == 0) rc = verify(in, file, in->guarded);
  if (rc == 0 && (*out = new_layer(path, abx__json_string(file, "folder")))) {
    (*out)->file = json_incref(file);
    rc = abx__layer_decode(*out, content.data, content.len, in->error);
  } else if (rc == 0) {
    rc = abx__fail_memory(in->error);
  }
  json_decref(file);
  abx__buf_free(&content);
  return rc;
}

static int read_built_in(loader *in, const char *name, const abx__embedded *file,
                         abx__layer **out) {
  char *origin = abx__format("built-in profile %s", name);
  *out = origin ? new_layer(origin, NULL) : NULL;
  free(origin);
  if (!*out) return abx__fail_memory(in->error);
  (*out)->built_in = true;
  return abx__layer_decode(*out, file->start, (size_t)(file->end - file->start), in->error);
}

static bool was_applied(const loader *in, const abx__layer *layer) {
  for (abx__node *node = in->policy->layers.first; node; node = node->next) {
    const abx__layer *other = ABX__OWNER(node, abx__layer, node);
    bool same = layer->file ? json_equal(json_object_get(layer->file, "path"),
                                         json_object_get(other->file, "path"))
                            : other->built_in && strcmp(layer->origin, other->origin) == 0;
    if (same && !other->lent &&
        (layer->parameters == other->parameters ||
         json_equal(layer->parameters, other->parameters)))
      return true;
  }
  return false;
}

static int apply_once(loader *in, abx__layer *layer, int rc, const user_chain *chain) {
  if (rc == 0 && layer && !was_applied(in, layer)) return apply(in, layer, NULL, chain);
  free_layer(layer);
  return rc;
}

static int apply_file(loader *in, const char *path) {
  abx__layer *layer = NULL;
  int rc = read_file_layer(in, path, &layer);
  return apply_once(in, layer, rc, NULL);
}

static int use_profile(loader *in, abx__layer *user, const abx__place *place, json_t *entry,
                       const user_chain *chain) {
  json_t *name_value = json_object_get(entry, "name");
  const char *name = json_string_value(name_value);
  /* A user's profile that uses its own name extends the built-in one. */
  bool built_in_only = chain && (chain->built_in || strcmp(chain->name, name) == 0);
  char path[PATH_MAX];
  const abx__embedded *built_in;
  abx__error why;
  if (abx__profile_find(in->folders, name, built_in_only, path, &built_in, &why) < 0)
    return abx__layer_fail(user, place, name_value, in->error, "%s", why.text);
  user_chain link = {chain, name, built_in != NULL, chain ? chain->depth + 1 : 1};
  for (const user_chain *outer = chain; outer; outer = outer->outer)
    if (outer->built_in == link.built_in && strcmp(outer->name, name) == 0)
      return abx__layer_fail(user, place, name_value, in->error,
                             "the profiles %s and %s use each other", name, chain->name);
  if (link.depth > MAX_USE_DEPTH || ++in->profiles > MAX_PROFILES)
    return abx__layer_fail(user, place, name_value, in->error,
                           "too many profiles: at most %d, nested %d deep", MAX_PROFILES,
                           MAX_USE_DEPTH);
  abx__layer *layer = NULL;
  int rc = built_in ? read_built_in(in, name, built_in, &layer) : read_file_layer(in, path, &layer);
  if (rc == 0 && layer) {
    layer->parameters = json_incref(json_object_get(entry, "parameters"));
    layer->user = user;
    layer->used_at = place;
  }
  return apply_once(in, layer, rc, &link);
}

/* A profile that is used without being asked for, and need not exist. */
static int use_if_present(loader *in, const char *name, bool built_in_only) {
  char path[PATH_MAX];
  const abx__embedded *built_in;
  if (abx__profile_find(in->folders, name, built_in_only, path, &built_in, NULL) < 0) return 0;
  abx__layer *layer = NULL;
  int rc = built_in ? read_built_in(in, name, built_in, &layer) : read_file_layer(in, path, &layer);
  return apply_once(in, layer, rc, &(user_chain){NULL, name, built_in != NULL, 1});
}

static int apply_table(loader *in, abx__layer *layer, json_t *table) {
  int rc = table ? apply(in, layer, table, NULL) : abx__fail_memory(in->error);
  if (!table) free_layer(layer);
  json_decref(table);
  return rc;
}

/* It needs trust even if it is a link to elsewhere, and even if there is no workspace. */
static int apply_project_policy(loader *in, const char *folder) {
  char path[PATH_MAX], real[PATH_MAX];
  struct stat status;
  ABX__TRY(abx__path(path, in->error, "%s/agentbox.lua", folder));
  if (lstat(path, &status) < 0 && errno == ENOENT) return 0;
  json_t *guarded = in->guarded;
  in->guarded = json_copy(guarded);
  abx__layer *layer = NULL;
  int rc = guard(in, realpath(folder, real) ? real : folder);
  if (rc == 0) rc = read_file_layer(in, path, &layer);
  json_decref(in->guarded);
  in->guarded = guarded;
  return apply_once(in, layer, rc, NULL);
}

static int apply_saved_rules(loader *in, const char *folder, bool of_setup) {
  json_t *saved;
  ABX__TRY(abx__saved_rules_load(in->folders, folder, &saved, in->error));
  abx__layer *layer = new_layer(abx__json_string(saved, "path"), NULL);
  if (layer) layer->saved = true;
  const json_t *lists = of_setup ? json_object_get(saved, "setup") : saved;
  json_t *table = json_pack("{sO*sO*}", "allow", json_object_get(lists, "allow"), "deny",
                            json_object_get(lists, "deny"));
  json_decref(saved);
  return apply_table(in, layer, table);
}

/* Whether a layer so far says that the project is a stranger's. */
static bool is_untrusted(const loader *in) {
  for (abx__node *node = in->policy->layers.first; node; node = node->next)
    if (abx__json_bool(ABX__OWNER(node, abx__layer, node)->table, "untrusted")) return true;
  return false;
}

static int apply_project(loader *in, const json_t *entry) {
  const char *folder = abx__json_string(entry, "folder"),
             *policy = abx__json_string(entry, "policy");
  if (!folder || (!policy && json_object_get(entry, "policy")))
    return abx__fail(in->error, ABX_ENOENT, "the current folder no longer exists");
  ABX__TRY(in->guarding ? guard(in, folder) : add_project(in, folder));
  ABX__TRY(use_if_present(in, "default", false));
  ABX__TRY(apply_table(in, new_layer("--use", folder),
                       json_pack("{sO*}", "use", json_object_get(entry, "use"))));
  if (policy)
    ABX__TRY(apply_file(in, policy));
  else if (!abx__json_bool(entry, "no_project_policy") && !is_untrusted(in))
    ABX__TRY(apply_project_policy(in, folder));
  return apply_saved_rules(in, folder, false);
}

static bool is_kind(const json_t *entry, const char *kind) {
  const char *own = abx__json_string(entry, "kind");
  return own && strcmp(own, kind) == 0;
}

static int apply_lua(loader *in, abx__layer *layer, const json_t *source) {
  int rc = abx__layer_decode(layer, (const uint8_t *)json_string_value(source),
                             json_string_length(source), in->error);
  if (rc == 0) return apply(in, layer, NULL, NULL);
  free_layer(layer);
  return rc;
}

static int apply_entry(loader *in, const json_t *entry) {
  const char *path = abx__json_string(entry, "path"), *hook = abx__json_string(entry, "hook");
  json_t *table = json_object_get(entry, "table"), *source = json_object_get(entry, "source");
  if (is_kind(entry, "project")) return apply_project(in, entry);
  if (is_kind(entry, "file") && path) return apply_file(in, path);
  abx__layer *layer = new_layer(hook ? "the embedder" : abx__json_string(entry, "origin"),
                                abx__json_string(entry, "base"));
  if (!layer) return abx__fail_memory(in->error);
  layer->from_text = is_kind(entry, "set");
  if ((layer->from_text || is_kind(entry, "table")) && table) return apply(in, layer, table, NULL);
  if (is_kind(entry, "lua") && json_is_string(source)) return apply_lua(in, layer, source);
  for (size_t i = 0; is_kind(entry, "hook") && hook && i < ABX__HOOK_COUNT; i++) {
    if (strcmp(hook, abx__hook_names[i]) != 0) continue;
    layer->hooks[i] = ABX__EMBEDDER;
    return apply_table(in, layer, json_object());
  }
  free_layer(layer);
  return abx__fail(in->error, ABX_EPROTO,
                   "the configuration has a layer that this version of agentbox cannot read");
}

/* Each run of abx_config_set() calls becomes one table, so that `command` can have many words. */
static int gather_settings(const json_t *entries, json_t *out, abx__error *error) {
  json_t *entry, *run = NULL;
  size_t i;
  json_array_foreach(entries, i, entry) {
    const char *key = abx__json_string(entry, "key"), *text = abx__json_string(entry, "text");
    json_t *base = json_object_get(entry, "base");
    if (!is_kind(entry, "set") || !key || !text) {
      run = NULL;
      if (json_array_append(out, entry) < 0) return abx__fail_memory(error);
      continue;
    }
    if (!json_equal(json_object_get(run, "base"), base)) {
      run = json_pack("{sssO?s{}}", "kind", "set", "base", base, "table");
      if (json_array_append_new(out, run) < 0) return abx__fail_memory(error);
    }
    ABX__TRY(abx__layer_set_text(json_object_get(run, "table"), key, text, error));
  }
  return 0;
}

/* Guards the workspace that the embedder's tables name last, and says which entry that is. */
static int guard_embedders_workspace(loader *in, const json_t *entries, size_t *from) {
  for (*from = json_array_size(entries); *from > 0; --*from) {
    json_t *entry = json_array_get(entries, *from - 1);
    json_t *workspace = json_object_get(json_object_get(entry, "table"), "workspace");
    const char *path = abx__json_string(workspace, "path"), *base = abx__json_string(entry, "base");
    if (!path && !json_is_false(workspace) && !json_is_string(workspace)) continue;
    char *folder = path ? abx__host_path(path, base ? base : "/", in->folders->user_home) : NULL;
    int rc = path && !folder ? abx__fail_memory(in->error) : guard(in, folder);
    free(folder);
    return rc;
  }
  return 0;
}

static int apply_setup(loader *in, abx__layer *owner) {
  json_t *table = json_object_get(owner->table, "setup"), *entry;
  if (!table) return 0;
  abx__place key = {&(abx__place){NULL, "setup"}, "use"};
  size_t i;
  json_array_foreach(json_object_get(table, "use"), i, entry)
      ABX__TRY(use_profile(in, owner, &(abx__place){&key, NULL, i + 1}, entry, NULL));
  int line = owner->built_in ? 0 : abx__layer_line(owner, key.parent, NULL);
  char *origin = line ? abx__format("%s:%d", owner->origin, line) : strdup(owner->origin);
  abx__layer *layer = origin ? new_layer(origin, owner->base) : NULL;
  free(origin);
  if (!layer) return abx__fail_memory(in->error);
  abx__list_append(&in->policy->layers, &layer->node);
  return (layer->table = json_copy(table)) ? 0 : abx__fail_memory(in->error);
}

static int apply_setups(loader *in, const json_t *entries) {
  const abx__list *layers = &in->policy->layers;
  size_t count = layers->count;
  for (abx__node *node = layers->first; node; node = node->next)
    ABX__OWNER(node, abx__layer, node)->lent = true;
  for (abx__node *node = layers->first; count--; node = node->next)
    ABX__TRY(apply_setup(in, ABX__OWNER(node, abx__layer, node)));
  for (size_t i = 0; i < json_array_size(entries); i++) {
    const json_t *entry = json_array_get(entries, i);
    if (is_kind(entry, "project"))
      ABX__TRY(apply_saved_rules(in, abx__json_string(entry, "folder"), true));
  }
  for (abx__node *node = layers->first; node; node = node->next)
    abx__setup_narrow(ABX__OWNER(node, abx__layer, node));
  return 0;
}

static int read_build_file(void *user, const char *path, abx__buf *content, json_t **facts) {
  loader *in = user;
  if (access(path, R_OK) != 0)
    return abx__fail_errno(in->error, "cannot read %s, which the image is made from",
                           ABX__SHOWN(path));
  ABX__TRY(abx__policy_file_read(path, content, facts, in->error));
  if (json_object_set_new(*facts, "image", json_true()) < 0) return abx__fail_memory(in->error);
  return verify(in, *facts, in->guarded);
}

/* In the project's folder they need trust even if there is no workspace. */
static int read_build_files(loader *in, const json_t *entries) {
  const char *project = json_string_value(json_array_get(in->guarded, 0));
  for (size_t i = 0; i < json_array_size(entries); i++)
    if (is_kind(json_array_get(entries, i), "project"))
      project = abx__json_string(json_array_get(entries, i), "folder");
  json_t *guarded = in->guarded;
  in->guarded = json_copy(guarded);
  int rc = guard(in, project);
  if (rc == 0)
    rc = abx__policy_read_build_files(in->policy, project, &(abx__file_reader){read_build_file, in},
                                      in->error);
  json_decref(in->guarded);
  in->guarded = guarded;
  return rc;
}

/* What it adds becomes a last layer, under the profile's name. */
static int finish_profile(loader *in, abx__layer *profile) {
  abx__policy *policy = in->policy;
  abx__lookup lookup = {in->folders, in->job, policy->found, .is_finishing = true};
  abx__layer *layer = new_layer(profile->origin, NULL);
  if (!layer) return abx__fail_memory(in->error);
  layer->built_in = true;
  abx__list_append(&policy->layers, &layer->node);
  json_t *table;
  profile->lookup = &lookup;
  int rc = abx__layer_finish(profile, &policy->sandbox, policy->merged, &table, in->error);
  profile->lookup = NULL;
  if (rc == 0) rc = abx__layer_check_finish(layer, table, in->folders->user_home, in->error);
  json_decref(table);
  if (rc == 0 && abx__policy_merge_finish(policy, layer) < 0) rc = abx__fail_memory(in->error);
  return rc;
}

static int read_layers(loader *in, const json_t *document, json_t *entries) {
  size_t guarded_from, i;
  json_t *entry;
  if (!json_is_array(json_object_get(document, "layers")))
    return abx__fail(in->error, ABX_EPROTO, "the configuration is damaged: it lists no layers");
  ABX__TRY(gather_settings(json_object_get(document, "layers"), entries, in->error));
  ABX__TRY(guard_embedders_workspace(in, entries, &guarded_from));
  ABX__TRY(add_project(in, "."));
  ABX__TRY(abx__sandbox_open(&in->policy->sandbox, in->error));
  in->guarding = guarded_from == 0;
  /* It is the first to finish, so that an agent's profile sees which programs the box has. */
  ABX__TRY(use_if_present(in, "toolchains", true));
  ABX__TRY(use_if_present(in, "risks", true));
  ABX__TRY(use_if_present(in, "risks", false));
  json_array_foreach(entries, i, entry) {
    in->guarding = i >= guarded_from;
    ABX__TRY(apply_entry(in, entry));
  }
  ABX__TRY(read_build_files(in, entries));
  if (in->policy->is_setup) ABX__TRY(apply_setups(in, entries));
  for (abx__node *node = in->policy->layers.first; node; node = node->next)
    ABX__TRY(verify(in, ABX__OWNER(node, abx__layer, node)->file, in->guarded));
  ABX__TRY(abx__policy_merge(in->policy, in->error));
  for (abx__node *node = in->policy->layers.first; node; node = node->next) {
    abx__layer *layer = ABX__OWNER(node, abx__layer, node);
    /* Of the box's own profiles, a set-up gets only the toolchains. */
    if (layer->finish && (!layer->lent || node == in->policy->layers.first))
      ABX__TRY(finish_profile(in, layer));
  }
  return 0;
}

static int load_phase(abx_ctx *ctx, abx__job *job, const json_t *document, bool preview,
                      bool for_setup, abx__policy **out, abx__error *error) {
  abx__policy *policy = calloc(1, sizeof *policy);
  *out = NULL;
  if (!policy) {
    abx__fail_memory(error);
    return ABX_ENOMEM;
  }
  policy->ctx = ctx;
  policy->is_setup = for_setup;
  policy->sandbox = (abx__sandbox){.print = keep_print, .user = policy};
  policy->printed = json_array();
  policy->untrusted = preview ? json_object() : NULL;
  /* The readers leave "out of memory" in an error that they succeed with. */
  abx__error why;
  loader in = {policy, &ctx->folders, job, json_array(), .error = &why};
  json_t *entries = json_array();
  int rc = in.guarded && entries ? read_layers(&in, document, entries) : abx__fail_memory(&why);
  json_decref(entries);
  json_decref(in.guarded);
  if (rc < 0) {
    abx__policy_free(policy);
    abx__fail(error, rc, "%s", why.text);
    return rc;
  }
  *out = policy;
  return 0;
}

static int load_setup(abx__policy *policy, abx__job *job, const json_t *document,
                      abx__error *error) {
  /* So that an answer which is meant for one of the two cannot fit a question of the other. */
  static const uint64_t first_id = UINT64_C(1) << 40;
  json_t *setup = json_object_get(policy->merged, "setup");
  if (!setup) return 0;
  if (!json_array_size(json_object_get(setup, "run")))
    return abx__fail(error, ABX_EPOLICY, "setup needs commands, such as run = { \"npm ci\" }");
  ABX__TRY(load_phase(policy->ctx, job, document, policy->untrusted != NULL, true, &policy->setup,
                      error));
  policy->setup->last_id = first_id;
  if (abx__json_bool(policy->merged, "untrusted")) abx__policy_drop_host_files(policy->setup);
  json_array_clear(policy->setup->printed);
  if (policy->untrusted && json_object_update(policy->untrusted, policy->setup->untrusted) < 0)
    return abx__fail_memory(error);
  return abx__setup_bequeath(policy) < 0 ? abx__fail_memory(error) : 0;
}

static int load(abx_ctx *ctx, abx__job *job, const json_t *document, bool preview,
                abx__policy **out, abx__error *error) {
  ABX__TRY(load_phase(ctx, job, document, preview, false, out, error));
  int rc = load_setup(*out, job, document, error);
  /* Only now, since the policy and that of its set-up add to each other. */
  for (abx__policy *each = *out; rc == 0 && each; each = each->setup)
    rc = abx__settings_read(&each->settings, each->merged, error);
  if (rc < 0) {
    abx__policy_free(*out);
    *out = NULL;
  }
  return rc;
}

int abx__policy_load(abx_ctx *ctx, abx__job *job, const json_t *document, abx__policy **out,
                     abx__error *error) {
  return load(ctx, job, document, false, out, error);
}

int abx__policy_preview(abx_ctx *ctx, abx__job *job, const json_t *document, abx__policy **out,
                        abx__error *error) {
  return load(ctx, job, document, true, out, error);
}

void abx__policy_free(abx__policy *policy) {
  if (!policy) return;
  abx__policy_free(policy->setup);
  policy->owner = (abx__policy_owner){0};
  while (policy->trials.first)
    abx__judge_end(ABX__OWNER(policy->trials.first, abx__trial, node)->judgement);
  while (abx__list_pop(&policy->watchers)) continue;
  for (abx__node *node; (node = abx__list_pop(&policy->layers));)
    free_layer(ABX__OWNER(node, abx__layer, node));
  abx__sandbox_close(&policy->sandbox);
  abx__rules_free(&policy->rules);
  json_decref(policy->merged);
  abx__settings_free(&policy->settings);
  json_decref(policy->untrusted);
  json_decref(policy->printed);
  json_decref(policy->found);
  free(policy);
}

const abx__settings *abx__policy_settings(const abx__policy *policy) { return &policy->settings; }
bool abx__policy_asks_for_downloads(const abx__policy *policy) {
  return policy->asks_for_downloads;
}
const char *abx__policy_hash(const abx__policy *policy) { return policy->hash; }
const char *abx__policy_proxy(const abx__policy *policy) { return policy->proxy; }

const json_t *abx__policy_found(const abx__policy *policy, const char *label) {
  return json_object_get(policy->found, label);
}
