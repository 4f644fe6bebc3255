/* Describes a member of a tar file, and writes its header in the pax format. Shared with the guest
 * agent. No I/O. */
#pragma once

#include "core/buf.h"

enum { ABX__TAR_BLOCK = 512 };

typedef struct abx__tar_entry {
  const char *path;
  const char *target;  /* of a symbolic link, or NULL */
  const char *same_as; /* the member that a hard link leads to, or NULL */
  uint32_t mode;       /* with the type */
  uint32_t uid, gid;
  uint64_t size; /* of the content that follows; only a regular file has any */
  int64_t mtime;
  uint32_t mtime_ns; /* it is not written */
  abx__cur xattrs;   /* a string name and a blob for each */
} abx__tar_entry;

/* Appends what comes before the member's content. */
void abx__pax_header(abx__buf *out, const abx__tar_entry *entry);
/* The zeros that follow content of this size. Two blocks of them end the archive. */
static inline size_t abx__pax_padding(uint64_t size) { return -size % ABX__TAR_BLOCK; }
