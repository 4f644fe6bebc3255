/* Maps host names to the stand-in addresses that the guest is given. Each name that a guest
 * resolves gets one from 28.198.0.0/15 and keeps it for the life of the box, so that a connection
 * is known by its name. */
#pragma once

#include "core/buf.h"

enum { ABX__MAX_NAMES = 65536 };

typedef struct abx__names abx__names;

/* Blocking. Loads the file at `path`, or starts it. */
int abx__names_open(const char *path, abx__names **out, abx__error *error);
void abx__names_free(abx__names *names);
/* The address of a valid name. A new one is stored before it is returned. */
int abx__names_assign(abx__names *names, const char *name, uint32_t *address, abx__error *error);
/* The name that has this address, or NULL. It lives as long as `names`. */
const char *abx__names_find(const abx__names *names, uint32_t address);

/* Agents' fetch tools refuse each range that is set aside, so this is a public one that serves
 * nothing on the internet. */
#define ABX__STAND_IN_RANGE 0x1cc60000u
/* It has the guest's link. A stored box may also remember a name by its place in this range. */
#define ABX__LINK_RANGE 0xc6120000u /* 198.18.0.0/15 */
#define ABX__RANGE_MASK 0xfffe0000u

static inline bool abx__is_stand_in(uint32_t address) {
  uint32_t range = address & ABX__RANGE_MASK;
  return range == ABX__STAND_IN_RANGE || range == ABX__LINK_RANGE;
}
