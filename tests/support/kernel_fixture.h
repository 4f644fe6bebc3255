/* Provides made-up kernels, modules and packages, in the shapes that distributions ship. */
#pragma once

#include "core/buf.h"

typedef enum packing { PACK_NONE, PACK_GZIP, PACK_XZ, PACK_ZSTD, PACK_LZ4 } packing;

static inline abx__cur view(const abx__buf *buf) { return abx__cur_of(buf->data, buf->len); }

/* Each result is for abx__buf_free(). */
abx__buf fixture_pack(abx__cur data, packing how);
abx__buf fixture_vmlinux(const char *release, bool pvh);
abx__buf fixture_bzimage(const char *release, abx__cur payload);
abx__buf fixture_module(const char *depends);

/* Writes `folder`/`name`, making the folders on the way. */
void fixture_file(const char *folder, const char *name, abx__cur content);
/* A module that is compressed as the end of its name says. */
void fixture_module_file(const char *tree, const char *name, const char *depends);
void fixture_kernel_file(const char *folder, const char *name, const char *release);
