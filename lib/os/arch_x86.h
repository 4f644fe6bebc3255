/* Describes all that the library knows of x86-64, but for the code in host_x86.c and
 * kernel/x86.c. */
#pragma once

/* Its name to the kernel, in images and to Debian, and its number in an ELF header. */
#define ABX__ARCH "x86_64"
#define ABX__ARCH_OCI "amd64"
#define ABX__ARCH_DEBIAN "amd64"
#define ABX__ARCH_ELF_MACHINE EM_X86_64

/* ---- The guest's kernel ---------------------------------------------------------------------- */

#define ABX__ARCH_GUEST_PAGE 4096
#define ABX__ARCH_CONSOLE "ttyS0"
/* How it learns of its devices. */
#define ABX__ARCH_FIRMWARE_TABLES "ACPI"

/* For Cloud Hypervisor and Firecracker, whose keyboard controller only resets the machine. */
#define ABX__ARCH_VSOCK_KERNEL_OPTIONS "reboot=k i8042.nokbd i8042.noaux no_timer_check"
#define ABX__ARCH_QEMU_KERNEL_OPTIONS "reboot=t pci=off"
/* A format for abx__host_counter_khz(). Under emulation the kernel's own timing of the TSC fails at
 * random, and then it hangs. */
#define ABX__ARCH_EMULATED_KERNEL_OPTIONS "tsc_early_khz=%u tsc=reliable no_timer_check"

/* ---- QEMU ------------------------------------------------------------------------------------ */

#define ABX__ARCH_QEMU_PACKAGES \
  "qemu-system-x86 (Debian, Ubuntu, Arch) or qemu-system-x86-core (Fedora)"
#define ABX__ARCH_QEMU_MACHINE \
  "microvm,acpi=on,ioapic2=on,pcie=off,usb=off,rtc=on,auto-kernel-cmdline=off"
/* Not SeaBIOS, most builds' default: QEMU loads the initramfs over its ACPI tables. */
#define ABX__ARCH_QEMU_FIRMWARE "qboot.rom"
/* Five-level paging, the "fast" string instructions and page protections are slow to emulate. */
#define ABX__ARCH_QEMU_EMULATED_CPU "max,-la57,-erms,-fsrm,-smap,-pku,-pks,-mpx"
/* Slot 0 stays empty: QEMU sends its interrupt to the wrong pin of the second I/O APIC. */
#define ABX__ARCH_QEMU_FIRST_SLOT 1
#define ABX__ARCH_QEMU_MAX_CPUS 255
