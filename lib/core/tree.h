/* Works on folders of our own stored state, which hold only plain files and folders. Blocking. */
#pragma once

#include "core/fs.h"

/* Calls `visit` with each relative path beneath `top`, a folder before its content. What goes
 * missing meanwhile is passed over. */
typedef int (*abx__tree_visitor)(void *user, const char *path, bool is_folder, abx__error *error);
int abx__tree_walk(const char *top, abx__tree_visitor visit, void *user, abx__error *error);

/* Makes one file or folder last through a power cut; or a folder with all that is in it. */
int abx__sync_path(const char *path, abx__error *error);
int abx__tree_sync(const char *top, abx__error *error);
