/* Builds and frees the plan of a guest, which the parts fill. */
#include "box/plan.h"

#include <stdlib.h>

int abx__plan_reset(abx__plan *plan, abx__error *error) {
  abx__plan_free(plan);
  *plan = (abx__plan){.disk_mounts = json_array(),
                      .files = json_array(),
                      .env = json_object(),
                      .git_config = json_array()};
  bool whole = plan->disk_mounts && plan->files && plan->env && plan->git_config;
  return whole ? 0 : abx__fail_memory(error);
}

void abx__plan_free(abx__plan *plan) {
  free(plan->boot.vmlinux);
  free(plan->boot.initramfs);
  free(plan->boot.identity);
  for (size_t i = 0; i < plan->disk_count; i++) free(plan->disks[i].path);
  json_decref(plan->disk_mounts);
  json_decref(plan->files);
  json_decref(plan->env);
  json_decref(plan->git_config);
  json_decref(plan->entrypoint);
  json_decref(plan->command);
  json_decref(plan->shell);
  free(plan->ca_pem);
  free(plan->user);
  free(plan->cwd);
  *plan = (abx__plan){0};
}

int abx__plan_disk(abx__plan *plan, const char *path, bool read_only, const char *at,
                   abx__error *error) {
  int index = (int)plan->disk_count;
  if (index == ABX__MAX_DISKS)
    return abx__fail(error, ABX_ELIMIT, "a box has at most %d disks; use fewer volumes", index);
  plan->disks[index] = (abx__disk){strdup(path), read_only};
  if (!plan->disks[index].path) return abx__fail_memory(error);
  plan->disk_count++;
  if (!at) return index;
  json_t *mount =
      json_pack("{si so sb}", "disk", index, "at", abx__json_text(at), "read_only", read_only);
  return json_array_append_new(plan->disk_mounts, mount) < 0 ? abx__fail_memory(error) : index;
}
