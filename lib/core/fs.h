/* Declares blocking helpers for files, folders and locks. Descriptors are close-on-exec, and what
 * is made is the user's alone. */
#pragma once

#include <limits.h>
#include <sys/stat.h>
#include <sys/types.h>

#include "core/buf.h"

/* Formats a path into `out`; too long a one is an error. */
int abx__path(char out[PATH_MAX], abx__error *error, const char *format, ...) ABX__PRINTF(3, 4);
/* Whether `path` is `folder` or lies beneath it, by text alone. */
bool abx__path_within(const char *path, const char *folder);
/* Looks a program up in PATH, without relative entries, then in the sbin folders. `may_use` may be
 * NULL. The host calls abx__find_program() instead. */
bool abx__search_path(const char *name, bool (*may_use)(const char *path), char out[PATH_MAX]);

/* Less than this is not worth a hole. */
enum { ABX__HOLE_BLOCK = 4096 };
/* A file's size without its holes, at most. */
uint64_t abx__data_size(const struct stat *status);
/* How much of a hole at `at` is whole blocks. The rest may share a block with data, and so take
 * space on a disk. */
uint64_t abx__hole_savings(uint64_t at, uint64_t len);

/* These retry short transfers and set errno. Writing to a closed socket raises no SIGPIPE. */
int abx__write_all(int fd, const void *data, size_t len);
/* The same at `offset`, but passes over each block that is all zeros. */
int abx__write_sparse(int fd, const uint8_t *data, size_t len, off_t offset, size_t block);
/* As abx__write_all() at the end of a file, but NULL data leaves a hole. */
int abx__write_part(int fd, const void *data, size_t len);
/* The same, as a callback for a stream of parts. `sink` points to an abx__file_sink. */
typedef struct abx__file_sink {
  int fd;
  const char *failure; /* how the error's message begins */
} abx__file_sink;
int abx__file_sink_write(void *sink, const void *data, size_t len, abx__error *error);
/* The length of the hole at `at`, or 0. `*data_end` is where the data after it ends. Neither goes
 * past `end`, and the descriptor keeps its position. Where holes cannot be found there are none. */
uint64_t abx__find_hole(int fd, uint64_t at, uint64_t end, uint64_t *data_end);
bool abx__is_zero(const void *data, size_t len);
/* False also if the file ends sooner. Holes take no time. */
bool abx__reads_as_zeros(int fd, uint64_t at, uint64_t len);
/* Less than `len` only at the end of the input. */
ssize_t abx__read_full(int fd, void *data, size_t len);
/* Closes `*fd` unless it is -1, and sets it to -1. Keeps errno. */
void abx__close(int *fd);

/* Appends the file to `out`; ABX_ELIMIT past out->max, ABX_ENOENT if there is none. */
int abx__read_file(const char *path, abx__buf *out, abx__error *error);
/* Replaces the file atomically; with `durable`, also across a power cut. */
int abx__write_file(const char *path, const void *data, size_t len, bool durable,
                    abx__error *error);
int abx__make_folders(const char *path, mode_t mode, abx__error *error);
/* Follows no links. A missing path is no error. */
int abx__remove_tree(const char *path, abx__error *error);

/* An exclusive lock, held until the returned descriptor closes. ABX_EBUSY unless `wait`. */
int abx__lock(const char *path, bool wait, abx__error *error);
int abx__random(void *out, size_t len, abx__error *error);
