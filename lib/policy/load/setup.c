/* Derives the policy that `setup` runs under. It is the box's own, less all that reaches the
 * network, holds a secret or outlives the box, and with each layer's `setup` table as a further
 * layer. */
#include <stdlib.h>

#include "policy/state.h"

static bool is_among(const char *key, const char *const *names) {
  while (*names && strcmp(*names, key) != 0) names++;
  return *names != NULL;
}

static void keep_only(json_t *table, const char *const *names) {
  const char *key;
  json_t *value;
  void *next;
  json_object_foreach_safe(table, next, key, value) {
    if (!is_among(key, names)) json_object_del(table, key);
  }
}

/* Volumes are left out since an earlier box's agent could have written to them. `docker` and
 * `devcontainer` only choose the image and the environment; nothing of theirs is started. */
void abx__setup_narrow(abx__layer *layer) {
  static const char *const lent[] = {
      "image",        "user",       "cpus",       "memory", "disk",  "env",
      "files",        "workspace",  "mounts",     "tools",  "deny",  "offline",
      "ca",           "no_secrets", "proxy",      "setup",  "risks", "docker",
      "devcontainer", "untrusted",  "toolchains", NULL};
  static const char *const own[] = {
      "use",     "default", "env",        "files", "mounts", "tools",       "allow",      "deny",
      "secrets", "offline", "no_secrets", "ca",    "proxy",  "ssh_remotes", "git_config", NULL};
  keep_only(layer->table, layer->lent ? lent : own);
}

/* Gives both maps one list: their common start, then the rest of each. */
static int unite(json_t *own, json_t *setup, const char *key) {
  json_t *ours = json_object_get(own, key), *theirs = json_object_get(setup, key);
  if (!ours) return theirs ? json_object_set(own, key, theirs) : 0;
  size_t i = 0;
  while (json_equal(json_array_get(ours, i), json_array_get(theirs, i))) i++;
  for (; i < json_array_size(theirs); i++)
    ABX__TRY(json_array_append(ours, json_array_get(theirs, i)));
  return json_object_set(setup, key, ours);
}

/* The two VMs share their disks, so a file that holds a secret of either is kept from both. */
static int withhold_from_both(json_t *own, json_t *setup) {
  ABX__TRY(unite(own, setup, "secret_files"));
  return unite(json_object_get(own, "workspace"), json_object_get(setup, "workspace"), "exclude");
}

/* What was installed is of no use without the tools that installed it. */
int abx__setup_bequeath(abx__policy *policy) {
  json_t *tools = json_object_get(policy->merged, "tools");
  for (abx__node *node = policy->setup->layers.first; node; node = node->next) {
    const abx__layer *layer = ABX__OWNER(node, abx__layer, node);
    json_t *env = json_object_get(layer->table, "env"),
           *own = json_object_get(layer->table, "tools");
    if (layer->lent) continue;
    if (own) ABX__TRY(json_array_extend(tools, own));
    if (env && layer->built_in)
      ABX__TRY(json_object_update_missing(json_object_get(policy->merged, "env"), env));
  }
  return withhold_from_both(policy->merged, policy->setup->merged);
}

abx__policy *abx__policy_of_setup(const abx__policy *policy) { return policy->setup; }
