/* Reads the formats that kernels and their modules come in. No I/O. */
#pragma once

#include "core/buf.h"

enum { ABX__RELEASE_SIZE = 65 };

/* Appends the first gzip, xz, zstd or legacy LZ4 stream of `in` to `out`, up to out->max.
 * ABX_ENOTSUP if it is none of them. */
int abx__kernel_decompress(abx__cur in, abx__buf *out, abx__error *error);

/* Appends the form of `image` that boots fastest: the ELF file inside it, if that can be entered
 * directly, or else the image itself. */
int abx__kernel_unpack(abx__cur image, abx__buf *out, char release[ABX__RELEASE_SIZE],
                       abx__error *error);

/* The value of `key` in a module's .modinfo section, or NULL. It points into `module`. */
const char *abx__module_info(abx__cur module, const char *key);
