/* Looks up SRV and TXT records with the host's resolver. */
#pragma once

#include "core/buf.h"

enum { ABX__MAX_RECORDS_SIZE = 3500 };

/* Blocking. Returns a DNS code. Appends the data of each record as a blob. */
int abx__records_look_up(const char *name, uint16_t type, abx__buf *records);
/* The same from a name server's reply, with no I/O. Names come out uncompressed. */
int abx__records_parse(abx__cur reply, uint16_t type, abx__buf *records);
/* What follows "_service._protocol.", if that is a well-known service; otherwise NULL. */
const char *abx__service_domain(const char *name);
