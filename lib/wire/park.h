/* Defines how the channel comes to rest for a capture of the guest, and what follows.
 *
 * "freeze" holds every command still, and "thaw" lets them go on.
 *
 * After opening "park", the host sends nothing. The guest sends all that it has, closes the stream,
 * and waits for a greeting as a template does (wire/handshake.h). The host that parked it begins
 * the greeting with ABX__BOOT_CONTINUE, and the mux then goes on where it was.
 *
 * After an ordinary greeting the guest is a copy, and a new mux begins. All streams are gone, but
 * what was behind some of them waits for the new host:
 *   - "fuse" with the folder of a mount takes that over, and gets its unanswered requests again;
 *   - "rejoin", with the token u64 of a command, goes on as its "exec" would have. A command that
 *     nobody rejoins runs on with its output discarded.
 * "disconnect" resets the TCP connections that led to the old host. */
#pragma once

#define ABX__BOOT_CONTINUE "abx:cont"
