/* Flushes with syncfs() and sync_file_range(). */
#include "os/flush.h"

#include <fcntl.h>
#include <unistd.h>

int abx__flush_file_system(int fd) { return syncfs(fd); }

void abx__begin_flush(int fd) { sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE); }
