/* Attaches the guest's disks. Every VM has the same row of virtio disk slots, which are empty in
 * the template. That lets one template serve any set of disks. After the restore, the VMM announces
 * a writable disk as a slot that has grown. For a read-only one the driver has to bind afresh,
 * which takes longer. A VMM with a PCI bus has no slots, and plugs the disks in. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/fs.h"
#include "guest/boot/boot.h"

#define VIRTIO "/sys/bus/virtio"

enum { MAX_SLOTS = 26, VIRTIO_BLOCK = 2, SIZE_TRIES = 60000, SIZE_PAUSE_US = 500 };

typedef struct slot {
  char name[24];
  long position;
  int size_fd;
} slot;

static slot slots[MAX_SLOTS];
static size_t slot_count;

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
  slot_count = 0;
  DIR *devices = opendir(VIRTIO "/devices");
  if (!devices) guest_die("this kernel has no virtio support");
  for (struct dirent *entry; slot_count < MAX_SLOTS && (entry = readdir(devices));) {
    if (read_number(entry->d_name, "device") != VIRTIO_BLOCK) continue;
    slot *found = &slots[slot_count++];
    snprintf(found->name, sizeof found->name, "%.23s", entry->d_name);
    /* ACPI numbers a transport as the VMM does, but may list them in any order. */
    found->position = read_number(found->name, "../firmware_node/uid");
    if (found->position < 0) found->position = read_number(found->name, "../firmware_node/adr");
    if (found->position < 0) found->position = strtol(found->name + strlen("virtio"), NULL, 10);
  }
  closedir(devices);
  qsort(slots, slot_count, sizeof *slots, by_position);
}

static void tell_driver(const char *control, const slot *about) {
  char path[64];
  snprintf(path, sizeof path, VIRTIO "/drivers/virtio_blk/%s", control);
  int fd = open(path, O_WRONLY | O_CLOEXEC);
  if (fd < 0) guest_die("this kernel has no virtio_blk driver");
  if (abx__write_all(fd, about->name, strlen(about->name)) < 0)
    guest_die("cannot %s the disk %s: %s", control, about->name, strerror(errno));
  close(fd);
}

/* The host schedules the real disk. A kernel may lack either setting. */
static void stop_scheduling(size_t index) {
  static const char *const settings[][2] = {{"scheduler", "none"}, {"wbt_lat_usec", "0"}};
  for (size_t i = 0; i < ABX__COUNT(settings); i++) {
    char path[64];
    snprintf(path, sizeof path, "/sys/block/vd%c/queue/%s", 'a' + (int)index, settings[i][0]);
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd >= 0) abx__write_all(fd, settings[i][1], strlen(settings[i][1]));
    abx__close(&fd);
  }
}

static bool names_are_in_order(void) {
  for (size_t i = 0; i < slot_count; i++) {
    char path[96];
    snprintf(path, sizeof path, VIRTIO "/devices/%.23s/block/vd%c", slots[i].name, 'a' + (int)i);
    if (access(path, F_OK) < 0) return false;
  }
  return true;
}

/* A disk takes the first free name as it binds. Firecracker, which cannot bind one twice, lists
 * them in order. */
void guest_disks_park(void) {
  find_slots();
  if (!names_are_in_order()) {
    for (size_t i = 0; i < slot_count; i++) tell_driver("unbind", &slots[i]);
    for (size_t i = 0; i < slot_count; i++) tell_driver("bind", &slots[i]);
  }
  for (size_t i = 0; i < slot_count; i++) {
    char path[32];
    stop_scheduling(i);
    snprintf(path, sizeof path, "/sys/block/vd%c/size", 'a' + (int)i);
    slots[i].size_fd = open(path, O_RDONLY | O_CLOEXEC);
  }
}

/* The kernel takes them one at a time, and a disk's queue is the last of it to appear. */
static void await_plugged(uint32_t count) {
  char last[48];
  snprintf(last, sizeof last, "/sys/block/vd%c/queue/scheduler", 'a' + (int)count - 1);
  for (int i = 0; i < SIZE_TRIES && access(last, F_OK) < 0; i++) usleep(SIZE_PAUSE_US);
  guest_disks_park();
}

bool guest_disks_have_layer(void) {
  char digit = '0';
  return slot_count > 0 && pread(slots[0].size_fd, &digit, 1, 0) == 1 && digit != '0';
}

static bool await_size(const slot *disk) {
  char digit = '0';
  for (int i = 0; i < SIZE_TRIES && pread(disk->size_fd, &digit, 1, 0) == 1; i++) {
    if (digit != '0') return true;
    usleep(SIZE_PAUSE_US);
  }
  return false;
}

void guest_disks_attach(uint32_t count, uint32_t announced) {
  if (count > 0 && slot_count == 0) await_plugged(count);
  if (count > slot_count) guest_die("found %zu disks of %u", slot_count, count);
  for (size_t i = 0; i < slot_count; i++) {
    if (i < count && !(announced >> i & 1 && await_size(&slots[i]))) {
      tell_driver("unbind", &slots[i]);
      tell_driver("bind", &slots[i]);
    }
    abx__close(&slots[i].size_fd);
  }
}
