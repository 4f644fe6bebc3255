/* Reads a process's mappings, page states and memory from /proc. */
#include "os/process_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/fs.h"

/* Of an entry in /proc/PID/pagemap. */
#define PRESENT (UINT64_C(1) << 63)
#define SWAPPED (UINT64_C(1) << 62)
#define OF_FILE (UINT64_C(1) << 61)

struct abx__process_memory {
  FILE *maps;
  int pagemap, pages;
};

static int open_in_proc(pid_t pid, const char *name) {
  char path[48];
  snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
  return open(path, O_RDONLY | O_CLOEXEC);
}

abx__process_memory *abx__process_memory_open(pid_t pid) {
  abx__process_memory *memory = malloc(sizeof *memory);
  if (!memory) return NULL;
  int maps = open_in_proc(pid, "maps");
  memory->maps = maps < 0 ? NULL : fdopen(maps, "r");
  if (!memory->maps) abx__close(&maps);
  memory->pagemap = open_in_proc(pid, "pagemap");
  memory->pages = open_in_proc(pid, "mem");
  if (memory->maps && memory->pagemap >= 0 && memory->pages >= 0) return memory;
  int number = errno;
  abx__process_memory_close(memory);
  errno = number;
  return NULL;
}

void abx__process_memory_close(abx__process_memory *memory) {
  if (!memory) return;
  if (memory->maps) fclose(memory->maps);
  abx__close(&memory->pagemap);
  abx__close(&memory->pages);
  free(memory);
}

/* A line of /proc/PID/maps: START-END ACCESS OFFSET DEVICE INODE PATH. Stacked file systems show
 * another device there than stat() does. */
static bool maps_file(char *line, ino_t inode, abx__mapping *out) {
  char *rest = line;
  out->start = strtoull(rest, &rest, 16);
  out->end = *rest ? strtoull(rest + 1, &rest, 16) : 0;
  if (strncmp(rest, " rw-p ", 6) != 0) return false;
  out->offset = strtoull(rest + 6, &rest, 16);
  rest = *rest ? strchr(rest + 1, ' ') : NULL;
  return rest && strtoull(rest, NULL, 10) == inode;
}

bool abx__process_memory_next(abx__process_memory *memory, ino_t inode, abx__mapping *out) {
  char *line = NULL;
  size_t room = 0;
  bool found = false;
  while (!found && getline(&line, &room, memory->maps) > 0) found = maps_file(line, inode, out);
  free(line);
  return found;
}

static bool is_changed(uint64_t entry) {
  return (entry & (PRESENT | OF_FILE)) == PRESENT || entry & SWAPPED;
}

static bool read_at(int fd, void *data, size_t len, uint64_t offset) {
  errno = EIO;
  return pread(fd, data, len, (off_t)offset) == (ssize_t)len;
}

bool abx__process_memory_changed(abx__process_memory *memory, uint64_t address, size_t count,
                                 bool changed[ABX__MAX_PAGES_ASKED]) {
  uint64_t entries[ABX__MAX_PAGES_ASKED], first = address / (uint64_t)sysconf(_SC_PAGESIZE);
  if (!read_at(memory->pagemap, entries, count * sizeof *entries, first * sizeof *entries))
    return false;
  for (size_t i = 0; i < count; i++) changed[i] = is_changed(entries[i]);
  return true;
}

bool abx__process_memory_read(abx__process_memory *memory, uint64_t address, void *data,
                              size_t len) {
  return read_at(memory->pages, data, len, address);
}

void abx__release_free_memory(void) { malloc_trim(0); }
