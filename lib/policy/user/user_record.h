/* Tells where the user's decisions about a file or a folder are kept. Blocking. */
#pragma once

#include "core/fs.h"
#include "core/json.h"
#include "loop/ctx.h"

enum { ABX__USER_RECORD_VERSION = 1 };

/* One file for each subject, so that no two commands rewrite the same list. */
int abx__user_record_path(const abx__folders *state, const char *kind, const char *subject,
                          char out[PATH_MAX], abx__error *error);
int abx__user_record_folder(const abx__folders *state, const char *kind, abx__error *error);
/* As realpath(), but it lists the links that it follows, and the file itself may be missing. */
int abx__resolve_links(const char *path, char real[PATH_MAX], json_t *links, abx__error *error);
/* Rewrites each string in `value` that is a path at or beneath `from`. False if it cannot. */
bool abx__move_paths(json_t *value, const char *from, const char *to);
