/* Defines the plan, which says what a guest is to look like. Parts add to the plan in `prepare`;
 * the root part builds it. */
#pragma once

#include "vm/vm.h"

typedef struct abx__plan {
  abx__boot_files boot;
  const abx__captured *captured; /* the guest to go on from, or NULL; borrowed until `detach` */
  abx__disk disks[ABX__MAX_DISKS];
  size_t disk_count;
  json_t *disk_mounts; /* [{disk, at, read_only}]: ext4 disks; `at` may start with ~ */
  json_t *files;       /* [{path, content, mode}]: written at each start; `path` likewise */
  json_t *env;         /* every command's environment */
  json_t *git_config;  /* [[key, value]] for every repository in the guest */
  json_t *entrypoint, *command; /* the image's own, as lists that may be empty */
  json_t *shell;                /* likewise: run when there is no other command */
  char *ca_pem;                 /* a root for the guest to trust, or NULL */
  char *user, *cwd;             /* of a command that names none */
  uint32_t uid, gid;            /* of `user`, who owns the workspace */
} abx__plan;

/* Makes it an empty plan. */
int abx__plan_reset(abx__plan *plan, abx__error *error);
void abx__plan_free(abx__plan *plan);
/* Adds a disk, to be mounted at `at` unless that is NULL. Returns its index. */
int abx__plan_disk(abx__plan *plan, const char *path, bool read_only, const char *at,
                   abx__error *error);
