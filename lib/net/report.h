/* Reports network events to the audit log and the user, within bounds that hold under a flood. */
#pragma once

#include "loop/audit.h"
#include "loop/loop.h"
#include "net/dial/dial.h"

enum { ABX__MAX_HINTS = 64, ABX__MAX_HINTS_PER_HOST = 3 };

typedef struct abx__report abx__report;

/* `audit` may be NULL. `notice` gets one line that is safe to print. */
abx__report *abx__report_new(abx_ctx *ctx, abx__audit *audit, const char *box_name,
                             void (*notice)(void *user, const char *topic, const char *text),
                             void *user);
void abx__report_free(abx__report *report);

/* A refusal that is the gate's own. */
abx__verdict abx__gate_refusal(const char *reason);

/* Records the verdict on a lookup, or a refused connection. */
void abx__report_verdict(abx__report *report, const abx__question *question,
                         const abx__verdict *verdict);
/* Tells the user of a refusal, unless they have heard of it. */
void abx__report_blocked(abx__report *report, const abx__question *question,
                         const abx__verdict *verdict);
/* Both of the above. */
void abx__report_refusal(abx__report *report, const abx__question *question,
                         const abx__verdict *verdict);
/* A frame that was dropped before it could become a question. */
void abx__report_dropped(abx__report *report, const char *kind, const char *reason);
/* Tells the user once of something that they can mend. */
void abx__report_trouble(abx__report *report, const char *text);
/* Does what is due for a dial that failed. */
void abx__report_failed_dial(abx__report *report, const abx__question *question,
                             const abx__dialled *result);
/* A connection from the host to a published port. */
void abx__report_inbound(abx__report *report, uint16_t host_port, uint16_t port);

/* Joins the two records of an allowed connection. Zero it to start. */
typedef struct abx__traffic_record {
  uint64_t id, opened_ms;
} abx__traffic_record;

/* `result` is NULL if nothing has been dialled. */
void abx__report_open(abx__report *report, abx__traffic_record *entry,
                      const abx__judgement *judgement, const abx__dialled *result);
/* Does nothing unless the entry is open. `reason` is NULL for an orderly end. */
void abx__report_close(abx__report *report, abx__traffic_record *entry,
                       const abx__question *question, uint64_t sent, uint64_t received,
                       const char *reason);
