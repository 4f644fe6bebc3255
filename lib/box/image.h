/* What the image, volumes and root parts share. */
#pragma once

#include <limits.h>

#include "box/box.h"
#include "image/image.h"

/* The image and the user that the box's settings name. */
int abx__box_image(const abx_box *box, const abx__image **image, abx__account *account,
                   abx__error *error);
/* The index of the layer among the plan's disks. */
int abx__box_layer_disk(const abx_box *box, abx__error *error);
/* A guest path with ~ expanded and no empty, "." or ".." component. "/" is refused. */
int abx__guest_path(char out[PATH_MAX], const char *path, const char *home, abx__error *error);
