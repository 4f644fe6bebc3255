/* Reads the pages that a child process has written in its private mappings of a file, and gives
 * back this process's unused ones. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

typedef struct abx__process_memory abx__process_memory;

typedef struct abx__mapping {
  uint64_t start, end; /* addresses */
  uint64_t offset;     /* in the file */
} abx__mapping;

enum { ABX__MAX_PAGES_ASKED = 256 };
/* What to tell a user whose host refuses abx__process_memory_open(). */
#define ABX__PROCESS_MEMORY_ADVICE "kernel.yama.ptrace_scope must be 0 or 1"

void abx__release_free_memory(void);

/* NULL with errno. Check afterwards that `pid` still stands for the same process. */
abx__process_memory *abx__process_memory_open(pid_t pid);
void abx__process_memory_close(abx__process_memory *memory);
/* The next private and writable mapping of the file with this inode. False after the last. */
bool abx__process_memory_next(abx__process_memory *memory, ino_t inode, abx__mapping *out);

/* These set errno. The first says which of `count` pages from `address` have been written. */
bool abx__process_memory_changed(abx__process_memory *memory, uint64_t address, size_t count,
                                 bool changed[ABX__MAX_PAGES_ASKED]);
bool abx__process_memory_read(abx__process_memory *memory, uint64_t address, void *data,
                              size_t len);
