/* Implements the part that turns a box into one for a step of a Dockerfile. */
#include <stdlib.h>

#include "box/parts/parts.h"

/* Only what is listed is kept, so a later key that grants something is not given to steps. */
static int narrow_settings(abx_box *box, abx__error *error) {
  static const char *const kept[] = {"cpus",       "memory",          "disk", "timeout", "allow",
                                     "deny",       "default",         "ca",   "proxy",   "offline",
                                     "no_secrets", "dropped_secrets", "hooks"};
  if (box->purpose != ABX__FOR_BUILD_STEP) return 0;
  json_t *settings = json_pack("{sO ss s{}}", "image", json_object_get(box->build, "image"), "user",
                               "root", "secrets");
  int failed = !settings;
  const json_t *secrets = json_object_get(box->settings.document, "secrets");
  for (size_t i = 0; i < box->settings.secrets.count; i++) {
    const abx__secret_setting *secret = &box->settings.secrets.items[i];
    if (secret->from.kind != ABX__FROM_LOGIN)
      failed |= json_object_set(json_object_get(settings, "secrets"), secret->name,
                                json_object_get(secrets, secret->name));
  }
  for (size_t i = 0; i < ABX__COUNT(kept); i++) {
    json_t *value = json_object_get(box->settings.document, kept[i]);
    if (value) failed |= json_object_set(settings, kept[i], value);
  }
  failed |= abx__settings_read(&box->settings, settings, error);
  json_decref(settings);
  free(box->project);
  box->project = NULL;
  return failed ? abx__fail_memory(error) : 0;
}

/* These disks come first, so that a step knows their numbers beforehand. */
static int add_disks(abx_box *box, abx__job *job, abx__error *error) {
  (void)job;
  const json_t *disks = json_object_get(box->build, "disks");
  for (size_t i = 0; i < json_array_size(disks); i++) {
    const json_t *disk = json_array_get(disks, i);
    ABX__TRY(abx__plan_disk(&box->plan, abx__json_string(disk, "path"),
                            abx__json_bool(disk, "read_only"), NULL, error));
  }
  return 0;
}

const abx__part abx__build_step_part = {
    .open = narrow_settings, .purposes = ABX__FOR_BUILD_STEP, .prepare = add_disks};
