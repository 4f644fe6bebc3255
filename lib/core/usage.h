/* Reports what a folder of stored state holds, and the space that it takes. Blocking. */
#pragma once

#include "core/fs.h"
#include "core/json.h"

/* Calls `visit` with the path and name of each entry of `parent`/`name`, in the order of names,
 * until that fails. A missing folder has no entries. */
typedef int (*abx__entry_visitor)(void *user, const char *path, const char *name,
                                  abx__error *error);
int abx__each_entry(const char *parent, const char *name, abx__entry_visitor visit, void *user,
                    abx__error *error);

/* In bytes, as `du` counts them: without holes, and each hard link once. */
uint64_t abx__space_of(const char *path);
/* When a file last changed, in milliseconds since 1970; 0 if it is missing. */
int64_t abx__changed_ms(const char *path);
int64_t abx__now_ms(void);

/* Puts a list of maps in the rising order of their integer `key`. */
int abx__sort_by(json_t *list, const char *key, abx__error *error);
