/* Implements the back end for QEMU. The command line holds no path and no text of the user's: files
 * and sockets are inherited descriptors. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "os/arch.h"
#include "os/open.h"
#include "vm/backends/qmp.h"
#include "vm/kernel_options.h"

/* From this version on, QEMU can map a file privately without opening it for writing. */
#define QEMU_WITH_ROM_OFF ABX__QEMU_VERSION(8, 2)

/* -no-reboot turns a reset into an exit. */
#define KERNEL_OPTIONS ABX__KERNEL_OPTIONS " " ABX__ARCH_QEMU_KERNEL_OPTIONS
/* Under emulation the kernel's defences against its own users cost much, and they can become root
 * anyway. */
#define EMULATED_KERNEL_OPTIONS             \
  " " ABX__ARCH_EMULATED_KERNEL_OPTIONS     \
  " mitigations=off hardened_usercopy=off " \
  "randomize_kstack_offset=off " ABX__BOOT_EMULATED "=1"

enum { SERIAL_SLOT = ABX__ARCH_QEMU_FIRST_SLOT, NETWORK_SLOT, FIRST_DISK_SLOT };

static void flag(abx__command *command, const char *word) {
  abx__buf_add(&command->words, word, strlen(word) + 1);
}

ABX__PRINTF(3, 4)
static void option(abx__command *command, const char *name, const char *format, ...) {
  char value[1024];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(value, sizeof value, format, arguments);
  va_end(arguments);
  flag(command, name);
  flag(command, value);
}

/* Returns the number that `fd` has in QEMU. */
static int inherit(abx__command *command, int fd) {
  command->fds[command->fd_count] = fd;
  return (int)command->fd_count++;
}

/* Before 8.1, an emulated CPU can keep a stale translation of code that another is patching. A
 * kernel patches its hottest code as it boots, so there the CPUs take turns. */
static const char *accelerator(const abx__launch *launch) {
  if (launch->machine->kvm) return "kvm";
  return launch->saved ? "tcg,tb-size=256" : "tcg,tb-size=256,thread=single";
}

static void add_machine(abx__command *command, const abx__launch *launch) {
  const abx__machine *machine = launch->machine;
  flag(command, "-nodefaults");
  flag(command, "-no-user-config");
  flag(command, "-no-reboot");
  option(command, "-display", "none");
  option(command, "-sandbox",
         "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny");
  option(command, "-machine",
         ABX__ARCH_QEMU_MACHINE
         ",memory-backend=ram,dump-guest-core=off,mem-merge=off,suppress-vmdesc=on");
  option(command, "-accel", "%s", accelerator(launch));
  option(command, "-cpu", "%s", machine->kvm ? "host" : ABX__ARCH_QEMU_EMULATED_CPU);
  option(command, "-smp", "%" PRIu32, machine->cpus);
  option(command, "-m", "%" PRIu64 "B", machine->memory);
}

static void add_memory(abx__command *command, const abx__launch *launch) {
  const char *access = "share=on";
  if (launch->saved) {
    command->memory_through_stdin = launch->saved->vmm_version < QEMU_WITH_ROM_OFF;
    access = command->memory_through_stdin ? "share=off" : "share=off,readonly=on,rom=off";
    option(command, "-incoming", "defer");
    option(command, "-global", "migration.announce-rounds=0");
    if (launch->saved->live) option(command, "-global", "migration.send-configuration=off");
  }
  option(command, "-object",
         "memory-backend-file,id=ram,mem-path=" ABX__FD_FOLDER "/0,size=%" PRIu64 ",%s",
         launch->machine->memory, access);
}

static void add_kernel(abx__command *command, const abx__launch *launch) {
  option(command, "-bios", ABX__ARCH_QEMU_FIRMWARE);
  if (launch->saved) return;
  option(command, "-kernel", ABX__FD_FOLDER "/%d", inherit(command, launch->kernel));
  option(command, "-initrd", ABX__FD_FOLDER "/%d", inherit(command, launch->initramfs));
  if (launch->machine->kvm)
    option(command, "-append", KERNEL_OPTIONS);
  else
    option(command, "-append", KERNEL_OPTIONS EMULATED_KERNEL_OPTIONS, launch->counter_khz);
}

static void add_sockets(abx__command *command, const int sockets[ABX__VMM_SOCKETS]) {
  option(command, "-chardev", "socket,id=qmp,fd=%d", inherit(command, sockets[ABX__VMM_CONTROL]));
  option(command, "-mon", "chardev=qmp,mode=control");
  option(command, "-chardev", "socket,id=console,fd=%d",
         inherit(command, sockets[ABX__VMM_CONSOLE]));
  option(command, "-serial", "chardev:console");
  option(command, "-chardev", "socket,id=agent,fd=%d", inherit(command, sockets[ABX__VMM_CHANNEL]));
  option(command, "-device", "virtio-serial-device,max_ports=2,bus=virtio-mmio-bus.%d",
         SERIAL_SLOT);
  option(command, "-device", "virtserialport,chardev=agent,name=agentbox");
  option(command, "-netdev", "socket,id=net,fd=%d", inherit(command, sockets[ABX__VMM_FRAMES]));
  option(command, "-device",
         "virtio-net-device,netdev=net,mac=52:54:00:ab:00:02,host_mtu=65520,guest_announce=off,"
         "bus=virtio-mmio-bus.%d",
         NETWORK_SLOT);
}

/* Flushes reach the host's disk, as they do by default. A write that finds it full pauses the VM
 * and is tried again. An unused slot has an empty disk: see guest/boot/disks.c. The disks come
 * locked; QEMU's own locking would begin with an open() that os/jail.h cannot tell apart. */
static void add_disks(abx__command *command, const abx__launch *launch) {
  option(command, "-blockdev", "null-co,node-name=empty,size=0,discard=unmap");
  for (size_t i = 0; i < ABX__MAX_DISKS; i++) {
    char node[16] = "empty";
    if (i < launch->disk_count) {
      snprintf(node, sizeof node, "disk%zu", i);
      option(command, "-add-fd", "fd=%d,set=%zu", inherit(command, launch->disks[i].fd), i);
      option(command, "-blockdev",
             "raw,node-name=%s,file.driver=file,file.locking=off,file.filename=/dev/fdset/%zu,%s",
             node, i,
             launch->disks[i].read_only ? "read-only=on" : "discard=unmap,file.discard=unmap");
    }
    option(command, "-device",
           "virtio-blk-device,drive=%s,share-rw=on,werror=enospc,rerror=report,bus=virtio-mmio-bus."
           "%zu",
           node, FIRST_DISK_SLOT + i);
  }
}

static void describe(const abx__launch *launch, const int sockets[ABX__VMM_SOCKETS],
                     abx__command *command) {
  inherit(command, launch->memory);
  inherit(command, sockets[ABX__VMM_ERRORS]);
  inherit(command, sockets[ABX__VMM_ERRORS]);
  flag(command, launch->machine->program);
  add_machine(command, launch);
  add_memory(command, launch);
  add_kernel(command, launch);
  add_sockets(command, sockets);
  add_disks(command, launch);
}

const abx__backend abx__qemu_backend = {
    .name = "qemu",
    .title = "QEMU",
    .program = "qemu-system-" ABX__ARCH,
    .install = "install the package " ABX__ARCH_QEMU_PACKAGES,
    .revision = 3,
    .can_emulate = true,
    .oldest = ABX__QEMU_OLDEST,
    .max_cpus = ABX__ARCH_QEMU_MAX_CPUS,
    .command = describe,
    .save = abx__qmp_save,
    .restore = abx__qmp_restore,
    .pause = abx__qmp_pause,
    .capture = abx__qmp_capture,
    .resume = abx__qmp_resume,
    .says_disk_full = abx__qmp_says_disk_full,
    .proceed = "{'execute':'cont'}",
};
