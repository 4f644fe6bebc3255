/* Implements range locks as Linux's open file description locks. */
#include "os/range_lock.h"

#include <fcntl.h>
#include <unistd.h>

static struct flock lock_of(short type, abx__byte_range range) {
  return (struct flock){.l_type = type,
                        .l_whence = SEEK_SET,
                        .l_start = (off_t)range.start,
                        .l_len = (off_t)range.len};
}

int abx__range_lock(int fd, abx__lock_mode mode, abx__byte_range range) {
  static const short types[] = {
      [ABX__UNLOCKED] = F_UNLCK, [ABX__SHARED_LOCK] = F_RDLCK, [ABX__EXCLUSIVE_LOCK] = F_WRLCK};
  struct flock lock = lock_of(types[mode], range);
  return fcntl(fd, F_OFD_SETLK, &lock);
}

int abx__range_is_locked(int fd, abx__byte_range range, abx__byte_range *held) {
  struct flock lock = lock_of(F_WRLCK, range);
  if (fcntl(fd, F_OFD_GETLK, &lock) < 0) return -1;
  if (held) *held = (abx__byte_range){(uint64_t)lock.l_start, (uint64_t)lock.l_len};
  return lock.l_type != F_UNLCK;
}
