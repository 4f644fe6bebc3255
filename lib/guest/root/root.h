/* Builds the root file system that commands see. */
#pragma once

#include "guest/guest.h"

/* A root that is being built. */
typedef struct guest_root {
  const char *image; /* the folder beneath the layer, or NULL */
  const char *home;  /* or NULL */
  bool has_base;     /* the image is a stored one */
  uid_t uid;
  gid_t gid;
} guest_root;

/* The new root is mounted over the old one, which "/" still names. Going up from there crosses into
 * what is on top. */
#define GUEST_NEW_ROOT "/.."

/* Takes the step ABX__STEP_LAYERED_ROOT for the first disk and the image's folder, ahead of time.
 */
int guest_root_mount_blank(abx__error *error);
int guest_root_enter(abx__error *error);

/* These take a path of the new root and make the folders above it. They follow the image's own
 * links, and move aside whatever else stands where a folder should. Failures are -1 with errno. */

/* Returns a descriptor of the folder. */
int guest_root_folder(const guest_root *root, const char *path);
/* Lets the user pass the folders above `path`, and write in the last unless that is the top. */
int guest_root_open_way(const guest_root *root, const char *path);
/* Returns a descriptor of a file to mount another on. One that is there keeps its content. */
int guest_root_mount_point(const guest_root *root, const char *path);
int guest_root_file(const guest_root *root, const char *path, mode_t mode, abx__cur content);
