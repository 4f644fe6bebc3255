/* Writes a box's audit log as JSON Lines, from the loop's thread. */
#pragma once

#include "core/json.h"

typedef struct abx__audit abx__audit;

/* Appends to `path`, and to `copy_path` unless that is NULL. `observe` sees each record. */
int abx__audit_open(const char *path, const char *copy_path, const char *box,
                    void (*observe)(void *user, json_t *record), void *user, abx__audit **out,
                    abx__error *error);
/* Takes `fields`, and puts seq, time, box and kind before them. Accepts a NULL log or fields. */
void abx__audit_write(abx__audit *audit, const char *kind, json_t *fields);
void abx__audit_close(abx__audit *audit);
