/* Finds files in DATA/logs, where each box has NAME-ID.jsonl, and its output and patches as
 * NAME-ID.SOMETHING. */
#pragma once

#include "box/record.h"
#include "loop/op.h"

/* Takes a file's name apart. Gives what follows the id, or NULL if it is no box's. */
const char *abx__log_owner(const char *file, char name[ABX__MAX_NAME + 1],
                           char id[ABX__ID_DIGITS + 1]);
/* Gives a box's log and output the name in its new record. Patches stay, since journals name them.
 */
void abx__logs_rename(const abx_ctx *ctx, const json_t *record, const json_t *renamed);

/* The methods. */
void abx__method_audit_log(abx_op *op);
void abx__method_audit_logs(abx_op *op);
void abx__method_redact(abx_op *op);
