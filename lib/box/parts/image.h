/* Declares what the image, volumes and root parts share. */
#pragma once

#include <limits.h>

#include "box/box.h"
#include "image/stored.h"

/* From `prepare` until `detach`. In a rescue VM only `account` is set. */
struct abx__image_state {
  abx__account account;
  const abx__image *built_in; /* or NULL, and then the rest describes a stored image */
  json_t *record;
  abx__image_disk *disk;
  int disk_index;
  abx__stored_user user;
  char cwd[PATH_MAX];
  uint64_t software_stamp; /* of the host's programs, as the guest last saw them */
  int forgets_left;
};

/* Blocking. The image that the box is pinned to, or else the one that its settings name, which is
 * pulled, imported or built if need be. Sets `built_in`, or `record`, `disk` and `user`, and then
 * pins it. */
int abx__box_choose_image(abx_box *box, abx__job *job, abx__error *error);
/* The user of the box's last start, if it has a stored image. */
bool abx__box_pinned_user(const abx_box *box, abx__account *account);
/* It changes when the host installs software. 0 unless the box has the `host` image. */
uint64_t abx__host_software_stamp(const abx_box *box);
/* The index of the layer among the plan's disks. */
int abx__box_layer_disk(const abx_box *box, abx__error *error);
/* A guest path with ~ expanded and no empty, "." or ".." component. "/" is refused. */
int abx__guest_path(char out[PATH_MAX], const char *path, const char *home, abx__error *error);

#define ABX__LAYER_FILE "layer.img"
/* Blocking. Makes an empty one. */
int abx__make_layer(const char *path, uint64_t size, abx__error *error);
