/* Builds a box's workspace disk and its store from a folder on the host. Blocking. */
#pragma once

#include "ext4/ext4.h"
#include "policy/settings.h"
#include "workspace/copy_in/scan.h"
#include "workspace/sets/table.h"

typedef struct abx__copy_spec {
  abx__job *job;
  const abx__folders *folders;
  const char *root;  /* without links */
  const char *store; /* appears whole or not at all; the disk is "disk" in it */
  const abx__workspace_settings *settings;
  uint64_t disk_size;
  uint32_t uid, gid;
  abx__asker *asker; /* or NULL */
  size_t *told;      /* see abx__scan_report() */
} abx__copy_spec;

int abx__copy_in(const abx__copy_spec *spec, abx__error *error);

/* ---- Private to copy-in ---------------------------------------------------------------------- */

typedef struct abx__copier {
  const abx__copy_spec *spec;
  char draft[PATH_MAX]; /* the store, while it is being made */
  abx__scan scan;
  abx__ext4 *disk;
  abx__ext4_attributes attributes; /* of what is made up */
  abx__table by_path;              /* each host_stamp is an index into scan.items */
  abx__error *error;
} abx__copier;

int abx__copier_folder(abx__copier *copier, uint32_t parent, const char *name, uint32_t *inode);
int abx__copier_text(abx__copier *copier, uint32_t parent, const char *name, const abx__buf *text);
/* Copies the host's file `path`; ABX_ENOENT if there is none. */
int abx__copier_file(abx__copier *copier, uint32_t parent, const char *name, const char *path);

/* Writes a .git folder for the repository at `top`, and appends what the store must know of it. */
int abx__copy_repository(abx__copier *copier, const abx__scanned *top, json_t *repositories);
