/* Reads a tar file, plain or compressed, through a helper: lib/helper/unpack.c. Names are the bytes
 * that they are. Blocking.
 *
 * The helper gets the file, and a record that says what it is. For each member it sends its fields
 * as one run of bytes, and then exactly its size in DATA and HOLE. An empty run ends the archive.
 */
#pragma once

#include "wire/call.h"
#include "wire/pax.h"

typedef enum abx__tar_kind {
  ABX__TAR_FILE = ABX__CALL_FIRST_KIND,
  ABX__TAR_IN_DEB, /* the data of a Debian package */
} abx__tar_kind;

typedef struct abx__tar {
  abx__tar_entry entry;

  /* Private. */
  abx__call call;
  abx__buf fields;
  abx__cur part; /* of the content; a hole is at NULL */
  uint64_t left; /* after that part */
} abx__tar;

/* Close it whether or not this fails, on the same thread. `job` may be NULL. */
int abx__tar_open(abx__tar *tar, abx__job *job, const char *path, abx__tar_kind kind,
                  abx__error *error);
/* 1 with `entry` set, 0 at the end, or an error: ABX_EPROTO if the archive is at fault. */
int abx__tar_next(abx__tar *tar, abx__error *error);
/* The count of the entry's bytes that were read, 0 once they make its size, or an error. */
ssize_t abx__tar_read(abx__tar *tar, void *data, size_t len, abx__error *error);
void abx__tar_close(abx__tar *tar);

/* `out` borrows from `fields`. No I/O. */
bool abx__tar_entry_parse(abx__cur fields, abx__tar_entry *out);
