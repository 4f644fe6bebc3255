/* Fuzzes the reader of snapshot files. Whatever a snapshot lists, unpacking it makes nothing
 * outside its folder.
 *
 * The input is the content of the zstd frame, so that the checksum does not turn it all away. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zstd.h>

#include "box/snapshot/snapshot_file.h"
#include "core/fs.h"

enum { HEADER_SIZE = 28, LONGEST = 1 << 16 };

static char top[] = "/tmp/agentbox-snapshot-XXXXXX", folder[PATH_MAX];
static uint8_t file[HEADER_SIZE + 2 * LONGEST];

static void must(bool done) {
  if (!done) abort();
}

static void clean_up(void) { abx__remove_tree(top, NULL); }

static void take_a_sound_header(void) {
  char path[PATH_MAX];
  must(mkdtemp(top) != NULL && atexit(clean_up) == 0);
  must(abx__path(folder, NULL, "%s/state", top) == 0 && mkdir(folder, 0700) == 0);
  must(abx__path(path, NULL, "%s/empty", top) == 0);
  must(abx__snapshot_pack(NULL, folder, &(abx__snapshot_header){0}, path, NULL) == 0);
  int fd = open(path, O_RDONLY);
  must(read(fd, file, HEADER_SIZE) == HEADER_SIZE && close(fd) == 0 && unlink(path) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  if (len > LONGEST) return 0;
  if (!*folder) take_a_sound_header();
  size_t size = ZSTD_compress(file + HEADER_SIZE, sizeof file - HEADER_SIZE, data, len, 1);
  int fd = memfd_create("snapshot", 0);
  must(!ZSTD_isError(size) && abx__write_all(fd, file, HEADER_SIZE + size) == 0);
  abx__error error;
  int rc = abx__snapshot_unpack(NULL, fd, folder, &error);
  must(rc == 0 || rc == ABX_EPROTO);
  close(fd);
  /* Only an empty folder can be removed. */
  must(abx__remove_tree(folder, NULL) == 0 && rmdir(top) == 0);
  must(mkdir(top, 0700) == 0 && mkdir(folder, 0700) == 0);
  return 0;
}
