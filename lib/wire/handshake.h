/* Defines what the host and the guest agent say on the channel before it belongs to the mux.
 *
 *   guest: ABX__BOOT_PARKED, once its drivers are loaded. A template is taken while it waits.
 *   host:  the greeting: ABX__BOOT_GREETING, a seed, the time (u64, nanoseconds), the number of
 *          disks (u32), and a bit for each that the VMM announces by itself (u32).
 *   guest: ABX__BOOT_READY.
 *
 * On vsock the host connects to the guest, and each new connection begins with ABX__BOOT_PARKED. */
#pragma once

#define ABX__BOOT_PARKED "abx:park"
#define ABX__BOOT_GREETING "abx:helo"
#define ABX__BOOT_READY "abx:redy"

/* The initramfs holds the modules in this folder, named so that they sort in loading order. */
#define ABX__BOOT_MODULES "drivers"

/* A kernel option, and so a variable of process 1, that is set under emulation. */
#define ABX__BOOT_EMULATED "agentbox_emulated"
/* One that is set when the channel and the Ethernet frames go over vsock, on these ports. */
#define ABX__BOOT_VSOCK "agentbox_vsock"
enum { ABX__PORT_CHANNEL = 1, ABX__PORT_FRAMES };

enum {
  ABX__BOOT_WORD_SIZE = 8,
  ABX__BOOT_SEED_SIZE = 64,
  ABX__BOOT_GREETING_SIZE = ABX__BOOT_WORD_SIZE + ABX__BOOT_SEED_SIZE + 8 + 4 + 4,
};
