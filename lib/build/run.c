/* Implements RUN, with its command and its mounts. They are read first, since the cache key needs
 * them, and their disks are made only if the step must run. */
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "build/state.h"
#include "core/text.h"
#include "ext4/ext4.h"
#include "policy/load/load.h"
#include "wire/layer.h"

#define SCRIPT ABX__LAYER_OWN "/script"
#define BOUND_PATH "/bound"

enum { MAX_MOUNTS = 64, MAX_MOUNT_DISKS = 10, LOCK_POLL_US = 100 * 1000 };

typedef struct run_step {
  abx__build_run run;
  json_t *mounts;     /* maps of their options, and what a bind mount shows */
  const char *script; /* with a #! line, or NULL */
  int lock;           /* on the caches */
} run_step;

static bool is(const json_t *mount, const char *type) {
  return strcmp(abx__json_string(mount, "type"), type) == 0;
}

static bool is_on(const json_t *mount, const char *key) {
  const char *text = abx__json_string(mount, key);
  return text && strcasecmp(text, "false") != 0 && strcmp(text, "0") != 0;
}

static int read_option(abx__step *step, char *field, json_t *mount) {
  static const char *const names[][2] = {{"type"},
                                         {"target"},
                                         {"source"},
                                         {"from"},
                                         {"id"},
                                         {"mode"},
                                         {"uid"},
                                         {"gid"},
                                         {"env"},
                                         {"size"},
                                         {"sharing"},
                                         {"required"},
                                         {"rw"},
                                         {"ro"},
                                         {"z"}, /* Podman's, for SELinux, which no guest has */
                                         {"relabel"},
                                         {"src", "source"},
                                         {"dst", "target"},
                                         {"readonly", "ro"},
                                         {"readwrite", "rw"},
                                         {"destination", "target"}};
  const char *key = strsep(&field, "=");
  for (size_t i = 0; i < ABX__COUNT(names); i++) {
    if (strcasecmp(key, names[i][0]) != 0) continue;
    key = names[i][names[i][1] != NULL];
    json_t *value = abx__json_text(field ? field : "true");
    if (!strcmp(key, "mode") || !strcmp(key, "uid") || !strcmp(key, "gid")) {
      char *end = "?";
      unsigned long number = field && *field ? strtoul(field, &end, *key == 'm' ? 8 : 10) : 0;
      json_decref(value);
      if (*end || number >= UINT32_MAX)
        return abx__fail(step->error, ABX_EINVAL, "a mount's %s must be a number", key);
      value = json_integer((json_int_t)number);
    }
    return json_object_set_new(mount, key, value) < 0 ? abx__fail_memory(step->error) : 0;
  }
  return abx__fail(step->error, ABX_EINVAL, "--mount has no option '%s'", ABX__SHOWN(key));
}

static int set_text(abx__step *step, json_t *mount, const char *key, const char *text) {
  return json_object_set_new(mount, key, abx__json_text(text)) ? abx__fail_memory(step->error) : 0;
}

static int read_bind(abx__step *step, json_t *mount) {
  const char *from = abx__json_string(mount, "from"), *source = abx__json_string(mount, "source");
  char path[PATH_MAX], content[ABX__HASH_HEX_SIZE];
  abx__context *context;
  json_t *layers, *paths = abx__step_keep(step, json_array());
  ABX__TRY(abx__context_join(path, "/", source ? source : "", step->error));
  ABX__TRY(set_text(step, mount, "source", path));
  if (from) {
    ABX__TRY(abx__step_layers_of(step, from, &layers));
    return json_object_set(mount, "layers", layers) < 0 ? abx__fail_memory(step->error) : 0;
  }
  ABX__TRY(abx__build_context(step->builder, &context));
  ABX__TRY(abx__context_glob(context, path, false, paths, step->error));
  ABX__TRY(abx__sources_digest(&(abx__sources){context, paths}, content, step->error));
  abx__context_tell_passed_over(context);
  if (json_object_set(mount, "paths", paths) < 0) return abx__fail_memory(step->error);
  return set_text(step, mount, "content", content);
}

static bool names_secret(const char *id, const char *name) {
  for (; *id && *name; id++, name++)
    if (strncasecmp(id, name, 1) != 0 && !(strchr("-.", *id) && *name == '_')) return false;
  return !*id && !*name;
}

static int read_secret(abx__step *step, json_t *mount) {
  const char *id = abx__json_string(mount, "id"), *target = abx__json_string(mount, "target");
  const abx__settings *settings = abx__policy_settings(step->builder->spec->policy);
  char path[PATH_MAX];
  if (!id) id = abx__json_string(mount, "source");
  if (!id && target) id = strrchr(target, '/') + 1;
  if (!id) return abx__fail(step->error, ABX_EINVAL, "a secret mount needs an id");
  ABX__TRY(abx__context_join(path, "/run/secrets", id, step->error));
  if (!target && !json_object_get(mount, "env")) ABX__TRY(set_text(step, mount, "target", path));
  for (size_t i = 0; i < settings->secrets.count; i++) {
    const abx__secret_setting *secret = &settings->secrets.items[i];
    if (secret->from.kind == ABX__FROM_LOGIN) continue; /* no step gets one */
    if (names_secret(id, secret->name)) return set_text(step, mount, "name", secret->name);
  }
  if (!is_on(mount, "required")) return 0;
  return abx__fail(step->error, ABX_ENOENT,
                   "the policy has no secret '%s'; give it one with --secret NAME@HOST",
                   ABX__SHOWN(id));
}

static int read_mount(abx__step *step, const char *flag, json_t *mount) {
  char path[PATH_MAX], *rest = path;
  ABX__TRY(abx__step_expand(step, flag, &flag));
  ABX__TRY(abx__path(path, step->error, "%s", flag));
  for (char *field; (field = strsep(&rest, ","));) ABX__TRY(read_option(step, field, mount));
  if (is(mount, "ssh"))
    return is_on(mount, "required")
               ? abx__fail(step->error, ABX_ENOTSUP,
                           "a step gets no ssh agent; use https://, with a secret")
               : 0;
  if (!is(mount, "bind") && !is(mount, "cache") && !is(mount, "secret") && !is(mount, "tmpfs"))
    return abx__fail(step->error, ABX_ENOTSUP,
                     "a mount's type must be bind, cache, secret, ssh or tmpfs, not '%s'",
                     ABX__SHOWN(abx__json_string(mount, "type")));
  const char *target = abx__json_string(mount, "target");
  if (target) ABX__TRY(abx__step_path(step, target, path));
  if (target ? !path[1] : !is(mount, "secret"))
    return abx__fail(step->error, ABX_EINVAL, "a mount needs a target other than /");
  if (target) ABX__TRY(set_text(step, mount, "target", path));
  if (!is(mount, "bind") && json_object_get(mount, "from"))
    return abx__fail(step->error, ABX_ENOTSUP, "only a bind mount takes 'from'");
  return is(mount, "bind")     ? read_bind(step, mount)
         : is(mount, "secret") ? read_secret(step, mount)
                               : 0;
}

/* A folder comes before what is mounted inside it. */
static int read_mounts(abx__step *step, run_step *self) {
  const json_t *flags = json_object_get(json_object_get(step->json, "flags"), "mount");
  if (json_array_size(flags) > MAX_MOUNTS)
    return abx__fail(step->error, ABX_ELIMIT, "a step has at most %d mounts", MAX_MOUNTS);
  for (size_t i = 0; i < json_array_size(flags); i++) {
    json_t *mount = abx__step_keep(step, json_pack("{ss}", "type", "bind"));
    if (!mount) return abx__fail_memory(step->error);
    ABX__TRY(read_mount(step, abx__word_at(flags, i), mount));
    size_t at = 0, len = json_string_length(json_object_get(mount, "target"));
    while (at < i &&
           json_string_length(json_object_get(json_array_get(self->mounts, at), "target")) <= len)
      at++;
    if (json_array_insert(self->mounts, at, mount) < 0) return abx__fail_memory(step->error);
  }
  return 0;
}

/* Returns the disk's index. */
static int add_disk(abx__step *step, run_step *self, const char *path, bool read_only) {
  json_t *disks = self->run.disks;
  size_t count = json_array_size(disks);
  for (size_t i = 0; i < count; i++)
    if (strcmp(abx__json_string(json_array_get(disks, i), "path"), path) == 0) return (int)i;
  if (count == 2 + MAX_MOUNT_DISKS)
    return abx__fail(step->error, ABX_ELIMIT, "a step has at most %d cache and bind mounts",
                     MAX_MOUNT_DISKS);
  json_t *disk = json_pack("{so sb}", "path", abx__json_text(path), "read_only", read_only);
  return json_array_append_new(disks, disk) < 0 ? abx__fail_memory(step->error) : (int)count;
}

static int format_disk(abx__step *step, const char *path) {
  const abx__settings *settings = abx__policy_settings(step->builder->spec->policy);
  return abx__ext4_format(path, settings->disk, 0, 0, 0755, step->error);
}

/* One lock for all of a context's caches, so that two steps never wait for each other. */
static int lock_caches(abx__step *step, run_step *self, const char *context_hash) {
  abx__image_store *store = step->builder->store;
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, step->error, "%s/builds/%s.lock", store->root, context_hash));
  while ((self->lock = abx__lock(path, false, step->error)) == ABX_EBUSY) {
    if (abx__job_cancelled(store->job)) return abx__fail(step->error, ABX_ECANCELED, "cancelled");
    abx__job_progress(store->job, "waiting for another build's cache mounts", 0, 0, "");
    usleep(LOCK_POLL_US);
  }
  self->run.has_caches = true;
  return self->lock;
}

/* A guest writes it, so the host never reads it. */
static int cache_disk(abx__step *step, run_step *self, const json_t *mount, char path[PATH_MAX]) {
  const char *id = abx__json_string(mount, json_object_get(mount, "id") ? "id" : "target");
  const char *context = step->builder->spec->context;
  char context_hash[ABX__HASH_HEX_SIZE], id_hash[ABX__HASH_HEX_SIZE];
  abx__hash_hex(context, strlen(context), context_hash);
  abx__hash_hex(id, strlen(id), id_hash);
  if (!self->run.has_caches) ABX__TRY(lock_caches(step, self, context_hash));
  ABX__TRY(abx__path(path, step->error, "%s/builds/%s-%s.cache", step->builder->store->root,
                     context_hash, id_hash));
  return access(path, F_OK) == 0 ? 0 : format_disk(step, path);
}

static int bind_disk(abx__step *step, const json_t *mount, char disk[PATH_MAX],
                     char source[PATH_MAX]) {
  json_t *layers = json_object_get(mount, "layers");
  const char *wanted = abx__json_string(mount, "source");
  if (!layers) {
    char digest[ABX__DIGEST_SIZE];
    abx__sources sources = {.paths = json_object_get(mount, "paths")};
    abx__layer_spec copy = {.sources = &sources, .source_count = 1, .destination = BOUND_PATH};
    ABX__TRY(
        abx__build_copy_context(step->builder, &copy, abx__json_string(mount, "content"), digest));
    layers = abx__step_keep(step, digest[0] ? json_pack("[s]", digest) : json_array());
  }
  abx__context *view;
  abx__context_file found;
  ABX__TRY(abx__build_disk(step->builder, layers, disk));
  ABX__TRY(abx__context_of_disk(NULL, disk, &view, step->error));
  int rc = abx__context_resolve(view, json_object_get(mount, "paths") ? BOUND_PATH : wanted, source,
                                &found, step->error);
  view->close(view);
  if (rc < 0 || found.mode) return rc;
  return abx__fail(step->error, ABX_ENOENT, "there is no %s to mount", ABX__SHOWN(wanted));
}

static int add_mount(abx__step *step, run_step *self, json_t *mount) {
  abx__buf *out = &self->run.mounts;
  char disk[PATH_MAX], source[PATH_MAX];
  bool is_cache = is(mount, "cache");
  if (is(mount, "ssh")) return 0; /* as in Docker, when it is given no agent */
  if (is(mount, "secret"))
    return json_array_append(self->run.secrets, mount) < 0 ? abx__fail_memory(step->error) : 0;
  abx__buf_u8(out, is_cache            ? ABX__LAYER_CACHE
                   : is(mount, "bind") ? ABX__LAYER_BIND
                                       : ABX__LAYER_TMPFS);
  abx__buf_string(out, abx__json_string(mount, "target"));
  if (is(mount, "tmpfs")) {
    const char *size = abx__json_string(mount, "size");
    ABX__TRY(abx__path(source, step->error, "size=%s", size ? size : "50%"));
    abx__buf_string(out, source);
    return 0;
  }
  ABX__TRY(is_cache ? cache_disk(step, self, mount, disk) : bind_disk(step, mount, disk, source));
  int index = add_disk(step, self, disk, !is_cache);
  if (index < 0) return index;
  abx__buf_u8(out, (uint8_t)index);
  abx__buf_u8(out, is_cache ? !is_on(mount, "ro") : is_on(mount, "rw"));
  if (!is_cache) {
    abx__buf_string(out, source);
    return 0;
  }
  abx__buf_u32(out, (uint32_t)abx__json_int(mount, "mode", 0755));
  abx__buf_u32(out, (uint32_t)abx__json_int(mount, "uid", 0));
  abx__buf_u32(out, (uint32_t)abx__json_int(mount, "gid", 0));
  return 0;
}

static int make_layer(abx__step *step, void *user, char digest[ABX__DIGEST_SIZE]) {
  run_step *self = user;
  char image[PATH_MAX], scratch[PATH_MAX];
  ABX__TRY(abx__build_disk(step->builder, step->stage->layers, image));
  ABX__TRY(abx__build_path(step->builder, "scratch", scratch));
  ABX__TRY(add_disk(step, self, image, true));
  ABX__TRY(format_disk(step, scratch));
  ABX__TRY(add_disk(step, self, scratch, false));
  for (size_t i = 0; i < json_array_size(self->mounts); i++)
    ABX__TRY(add_mount(step, self, json_array_get(self->mounts, i)));
  if (self->script) abx__build_mount_file(&self->run.mounts, SCRIPT, 0755, 0, 0, self->script);
  int rc = abx__build_in_box(step->builder, &self->run, digest);
  unlink(scratch);
  return rc;
}

static json_t *command_of(abx__step *step, run_step *self) {
  const json_t *heredocs = json_object_get(step->json, "heredocs");
  const char *first = abx__word_at(step->words, 0);
  if (abx__json_bool(step->json, "exec")) return json_object_get(step->json, "words");
  bool is_only_heredoc = json_array_size(heredocs) == 1 && abx__starts_with(first, "<<") &&
                         json_array_size(step->words) == 1U + !first[2 + (first[2] == '-')];
  if (!is_only_heredoc) return abx__step_shell(step, abx__step_script(step));
  json_t *content = json_object_get(json_array_get(heredocs, 0), "content");
  if (!abx__starts_with(json_string_value(content), "#!")) return abx__step_shell(step, content);
  self->script = json_string_value(content);
  return abx__step_keep(step, json_pack("[s]", SCRIPT));
}

int abx__step_run(abx__step *step) {
  const char *user = abx__json_string(step->stage->config, "User"), *network, *security;
  char cwd[PATH_MAX];
  run_step self = {.run = {.env = step->variables,
                           .user = user && *user ? user : "0",
                           .cwd = cwd,
                           .disks = abx__step_keep(step, json_array()),
                           .secrets = abx__step_keep(step, json_array())},
                   .mounts = abx__step_keep(step, json_array()),
                   .lock = -1};
  ABX__TRY(abx__step_path(step, "", cwd));
  ABX__TRY(abx__step_flag(step, "network", &network));
  self.run.offline = network && strcmp(network, "none") == 0;
  if (network && !self.run.offline && strcmp(network, "default") != 0 &&
      strcmp(network, "host") != 0)
    return abx__fail(step->error, ABX_EINVAL, "--network must be default, none or host");
  /* Every step has its VM's network and privileges, and no flag gives more. */
  ABX__TRY(abx__step_flag(step, "security", &security));
  if (security && strcmp(security, "sandbox") != 0 && strcmp(security, "insecure") != 0)
    return abx__fail(step->error, ABX_EINVAL, "--security must be sandbox or insecure");
  ABX__TRY(read_mounts(step, &self));
  self.run.argv = command_of(step, &self);
  /* With the context's path, no project is given what another's rules or secrets fetched. */
  json_t *inputs =
      json_pack("[s O O O b o o o o]", "RUN", self.run.argv, self.run.env, self.mounts,
                self.run.offline, abx__json_text(self.run.user), abx__json_text(cwd),
                abx__json_text(self.script), abx__json_text(step->builder->spec->context));
  int rc = abx__step_layer(step, inputs, make_layer, &self);
  if (self.lock >= 0) close(self.lock);
  abx__buf_free(&self.run.mounts);
  return rc;
}
