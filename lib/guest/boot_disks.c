/* Every VM has the same row of virtio disk slots, whatever is behind them. The driver reads a
 * disk's size and whether it is writable when it binds, so binding waits until after the restore.
 * That lets one template serve any set of disks. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/fs.h"
#include "guest/boot.h"

#define VIRTIO "/sys/bus/virtio"

enum { MAX_SLOTS = 32, VIRTIO_BLOCK = 2 };

typedef struct slot {
  char name[24];
  long position;
} slot;

static slot slots[MAX_SLOTS];
static size_t slot_count;
static int bind_fd = -1;

/* -1 if the device has no such attribute. */
static long read_number(const char *device, const char *attribute) {
  char path[128], text[32] = "";
  snprintf(path, sizeof path, VIRTIO "/devices/%.23s/%s", device, attribute);
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return -1;
  ssize_t len = abx__read_full(fd, text, sizeof text - 1);
  close(fd);
  return len > 0 ? strtol(text, NULL, 0) : -1;
}

static int by_position(const void *a, const void *b) {
  long left = ((const slot *)a)->position, right = ((const slot *)b)->position;
  return (left > right) - (left < right);
}

static void find_slots(void) {
  DIR *devices = opendir(VIRTIO "/devices");
  if (!devices) guest_die("this kernel has no virtio support");
  for (struct dirent *entry; slot_count < MAX_SLOTS && (entry = readdir(devices));) {
    if (read_number(entry->d_name, "device") != VIRTIO_BLOCK) continue;
    slot *found = &slots[slot_count++];
    snprintf(found->name, sizeof found->name, "%.23s", entry->d_name);
    /* ACPI numbers a transport as the VMM does, but may list them in any order. */
    found->position = read_number(found->name, "../firmware_node/uid");
    if (found->position < 0) found->position = strtol(found->name + strlen("virtio"), NULL, 10);
  }
  closedir(devices);
  qsort(slots, slot_count, sizeof *slots, by_position);
}

void guest_disks_park(void) {
  find_slots();
  bind_fd = open(VIRTIO "/drivers/virtio_blk/bind", O_WRONLY | O_CLOEXEC);
  int unbind_fd = open(VIRTIO "/drivers/virtio_blk/unbind", O_WRONLY | O_CLOEXEC);
  if (bind_fd < 0 || unbind_fd < 0) guest_die("this kernel has no virtio_blk driver");
  for (size_t i = 0; i < slot_count; i++)
    if (abx__write_all(unbind_fd, slots[i].name, strlen(slots[i].name)) < 0 && errno != ENODEV)
      guest_die("cannot release disk %zu: %s", i, strerror(errno));
  close(unbind_fd);
}

void guest_disks_attach(uint32_t count) {
  if (count > slot_count) guest_die("found %zu disks of %u", slot_count, count);
  for (size_t i = 0; i < count; i++)
    if (abx__write_all(bind_fd, slots[i].name, strlen(slots[i].name)) < 0)
      guest_die("cannot attach disk %zu: %s", i, strerror(errno));
  abx__close(&bind_fd);
}
