/* Declares the sources of guest kernels. Blocking. */
#pragma once

#include "core/fs.h"
#include "loop/job.h"

/* Downloads the distribution's kernel for virtual machines with apt, as any user can, and unpacks
 * it as `folder`/vmlinuz and `folder`/modules. `package` gets its name. */
int abx__kernel_download(abx__job *job, const char *folder, char package[PATH_MAX],
                         abx__error *error);
/* The second half of that, for one package. */
int abx__kernel_extract(abx__job *job, const char *deb, const char *folder, abx__error *error);

/* A readable kernel with modules that is installed beneath `root`: the release `running`, or else
 * the newest. */
bool abx__kernel_find_installed(const char *root, const char *running, char image[PATH_MAX]);
/* The module tree of the kernel at `image`: beside it, in its unpacked package, or the host's. */
bool abx__kernel_find_modules(const char *image, const char *release, char tree[PATH_MAX]);
