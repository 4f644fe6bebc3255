/* Measures the free space beneath a VM's writable disks. */
#include "vm/free_space.h"
#include "os/open.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* Kept for what a guest writes between two looks; of a small file system, only a share. */
enum { RESERVE = 64 << 20, LITTLE_RESERVE = 1 << 20, RESERVE_PARTS = 4 };

void abx__room_open(abx__room *room, const abx__disk *disks, size_t count, bool writes_little) {
  dev_t devices[ABX__MAX_DISKS];
  room->count = 0;
  room->reserve = writes_little ? LITTLE_RESERVE : RESERVE;
  for (size_t i = 0; i < count; i++) {
    struct stat status;
    if (disks[i].read_only || stat(disks[i].path, &status) < 0) continue;
    size_t known = 0;
    while (known < room->count && devices[known] != status.st_dev) known++;
    int fd = known < room->count ? -1 : open(disks[i].path, ABX__O_HANDLE | O_CLOEXEC);
    if (fd < 0) continue;
    devices[room->count] = status.st_dev;
    room->files[room->count++] = fd;
  }
}

static uint64_t left_on(int file, uint64_t most_reserve) {
  struct statvfs space;
  if (fstatvfs(file, &space) < 0 || space.f_blocks == 0) return UINT64_MAX; /* it does not say */
  uint64_t reserve = ABX__MIN(space.f_blocks * space.f_frsize / RESERVE_PARTS, most_reserve);
  uint64_t available = space.f_bavail * space.f_frsize;
  return available > reserve ? available - reserve : 0;
}

uint64_t abx__room_left(const abx__room *room) {
  uint64_t least = UINT64_MAX;
  for (size_t i = 0; i < room->count; i++) {
    uint64_t left = left_on(room->files[i], room->reserve);
    if (left < least) least = left;
  }
  return least;
}

void abx__room_close(abx__room *room) {
  while (room->count > 0) close(room->files[--room->count]);
}
