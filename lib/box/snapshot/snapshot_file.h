/* Defines a snapshot's file: a header, and a folder of sparse files as one zstd frame with a
 * checksum. docs/internals/formats.md has the format. Blocking. */
#pragma once

#include "loop/job.h"

typedef struct abx__snapshot_header {
  uint64_t created_ns;
  bool has_memory;
} abx__snapshot_header;

/* Writes the new file `path`, durably. */
int abx__snapshot_pack(abx__job *job, const char *folder, const abx__snapshot_header *header,
                       const char *path, abx__error *error);
/* ABX_EPROTO if the file is damaged, and ABX_ENOTSUP if its format is a newer one. The error's text
 * says only what is wrong with it. */
int abx__snapshot_read_header(int fd, abx__snapshot_header *out, abx__error *error);
/* Fills the empty `folder`, which is of no use after a failure. Fails as the function above. */
int abx__snapshot_unpack(abx__job *job, int fd, const char *folder, abx__error *error);
