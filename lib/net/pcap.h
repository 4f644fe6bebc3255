/* Writes a capture of the guest's frames, in the classic pcap format. */
#pragma once

#include "core/buf.h"

#define ABX__MAX_PCAP ((uint64_t)4 << 30)

typedef struct abx__pcap abx__pcap;

/* Blocking. Replaces the file, which must be a regular one. */
int abx__pcap_open(const char *path, abx__pcap **out, abx__error *error);
/* The rest accept NULL. */
void abx__pcap_add(abx__pcap *pcap, const uint8_t *frame, size_t len);
/* Fails once, when the disk or the cap is reached. The file then ends after a whole frame. */
int abx__pcap_flush(abx__pcap *pcap, abx__error *error);
void abx__pcap_close(abx__pcap *pcap);
