/* Measures the free space on the file systems that hold a VM's writable disks. */
#pragma once

#include "vm/vm.h"

typedef struct abx__room {
  int files[ABX__MAX_DISKS]; /* one on each; they keep no lock */
  size_t count;
  uint64_t reserve;
} abx__room;

/* `disks` has `count` entries. A disk that cannot be opened is left out. */
void abx__room_open(abx__room *room, const abx__disk *disks, size_t count, bool writes_little);
/* How many bytes can be written before one of them is nearly full: 0 if it is. */
uint64_t abx__room_left(const abx__room *room);
void abx__room_close(abx__room *room);
