/* Resolves names with the host's own resolver. Nothing is cached, so a change of VPN shows at once;
 * only lookups that overlap share an answer. */
#pragma once

#include "loop/job.h"
#include "policy/rules/address.h"

enum { ABX__MAX_RESOLVING = 16, ABX__MAX_ADDRESSES = 16 };

/* Embed it, zeroed but for `ctx`. */
typedef struct abx__resolver {
  abx_ctx *ctx;
  abx__list running, waiting;
} abx__resolver;

/* Embed it, zeroed but for `done`. */
typedef struct abx__resolution abx__resolution;
struct abx__resolution {
  /* From the loop. With no addresses, `error` says why. */
  void (*done)(abx__resolution *resolution, const abx__address *addresses, size_t count,
               const char *error);
  abx__node node;
};

int abx__resolve(abx__resolver *resolver, const char *name, abx__resolution *resolution,
                 abx__error *error);
/* Safe on one that is finished or was never started. */
void abx__resolve_cancel(abx__resolution *resolution);
/* Cancel its resolutions first. A lookup that is under way ends by itself. */
void abx__resolver_close(abx__resolver *resolver);
