/* The parts of a box in the order of their steps, and the plan that they fill. */
#include <stdlib.h>

#include "box/exec/main_command.h"
#include "box/life.h"
#include "box/parts/setup.h"
#include "box/storage/abandoned.h"

// clang-format off
const abx__part *const abx__parts[] = {
    &abx__build_part, /* first, since it narrows the settings */
    &abx__resuming_part,
    &abx__login_part,
    &abx__questions_part,
    &abx__machine_part,
    &abx__image_part,
    &abx__setup_part,
    &abx__workspace_part,
    &abx__volumes_part,
    &abx__http_part,
    &abx__network_part,
    &abx__root_part,
    &abx__setup_check_part, /* before anything runs in the guest */
    &abx__startup_part,
    &abx__export_part,
    &abx__branch_part,
    &abx__process_part,
    &abx__main_command_part,
    &abx__store_part,
    &abx__reclaim_part,
    &abx__life_part,
    &abx__images_part,
    &abx__snapshots_part, /* last, since it needs the whole plan and a guest that is ready */
    NULL,
};
// clang-format on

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
