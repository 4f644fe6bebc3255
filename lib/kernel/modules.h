/* Reads a kernel's module tree, as a package or a host has it. Dependencies are read from the
 * modules themselves, since a package that was never installed has no modules.dep. Blocking. */
#pragma once

#include "core/buf.h"

typedef struct abx__modules abx__modules;

/* Gets each module once, unpacked, after those that it needs. */
typedef int (*abx__module_cb)(void *user, const char *name, abx__cur content, abx__error *error);

int abx__modules_open(const char *tree, abx__module_cb emit, void *user, abx__modules **out,
                      abx__error *error);
/* Whether the tree has no module and no list of built-in ones, and so says nothing. */
bool abx__modules_empty(const abx__modules *modules);
/* Whether `name` is a module or built in. */
bool abx__modules_have(const abx__modules *modules, const char *name);
/* Emits what it takes to have `name`. ABX_ENOENT if that is not there. */
int abx__modules_require(abx__modules *modules, const char *name, abx__error *error);
void abx__modules_free(abx__modules *modules);

/* Copies the modules and their indexes, leaving out links, such as the one to the headers. */
int abx__modules_copy(const char *from, const char *to, abx__error *error);
