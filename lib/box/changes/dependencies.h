/* Serves the dependencies that a box borrows from the host's project. Blocking. */
#pragma once

#include "box/box.h"
#include "mount/mount.h"
#include "workspace/path/ignore.h"

/* In the tree, the folder that lies beneath the workspace, and the one with a numbered folder for
 * each dependency above the workspace. */
#define ABX__DEPENDENCIES_WITHIN "within"
#define ABX__DEPENDENCIES_ABOVE "above"

typedef struct abx__dependencies {
  bool is_within; /* the tree has that folder */
  json_t *above;  /* [host path], in the order of their numbers */
  abx__ignores excluded;
} abx__dependencies;

/* Fills `tree` and completes its `options`, which then borrow from `self`. The interpreters of
 * virtual environments go into `image`. Free it even after a failure. */
int abx__dependencies_lay_out(abx__dependencies *self, const abx_box *box, abx__job *job,
                              abx__vfs *tree, abx__mount_options *options, abx__vfs *image,
                              abx__error *error);
void abx__dependencies_free(abx__dependencies *self);

/* Gives the host paths of all that a new box would borrow. */
int abx__dependencies_list(const abx__folders *folders, const abx__settings *settings,
                           abx__job *job, json_t **out, abx__error *error);
