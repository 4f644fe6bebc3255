/* Declares what layer.c and layer_pack.c share. */
#pragma once

#include "guest/guest.h"
#include "wire/layer.h"

#define GUEST_LAYER_IMAGE ABX__LAYER_OWN "/image"
#define GUEST_LAYER_SCRATCH ABX__LAYER_OWN "/scratch"
#define GUEST_LAYER_UPPER GUEST_LAYER_SCRATCH "/upper"

/* Reads a request's head, and mounts its disks at the folders above. */
int guest_layer_open(abx__cur *request, const char **roots, abx__error *error);
/* Takes the step's mounts away, and whatever was made only to hold them. */
int guest_layer_unmount(abx__error *error);
