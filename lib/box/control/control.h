/* Declares the control socket, by which other processes of the same user reach a running box.
 *
 * It speaks wire/mux.h. A stream is one operation: its service is the method, its request the
 * options in JSON, its input a byte pipe, and its close the outcome. The service "events" is the
 * box's events, and lasts as long as the connection. */
#pragma once

#include "box/box.h"

enum {
  ABX__CONTROL_MESSAGE = 2, /* urgent, to the owner: JSON for abx__op_control() */
  ABX__CONTROL_CANCEL,      /* urgent, to the owner */
  ABX__CONTROL_ACCEPTED,    /* before this, an owner that goes away has done nothing */
  ABX__CONTROL_STDOUT,
  ABX__CONTROL_STDERR,
  ABX__CONTROL_JSON,  /* a piece of the next event's value, or before the close, of the result */
  ABX__CONTROL_EVENT, /* kind u32, id u64 */
};

/* The owner's side. Each but the first accepts NULL. */
typedef struct abx__control abx__control;
int abx__control_start(abx_box *box, abx__control **out, abx__error *error);
void abx__control_emit(abx__control *control, uint32_t kind, uint64_t id, json_t *value);
void abx__control_stop_listening(abx__control *control);
/* The box is going. Clients still get what is on its way to them. */
void abx__control_close(abx__control *control);

/* The client's side. Opening takes `fd` and sets box->remote, which lasts as long as the owner. */
int abx__remote_open(abx_box *box, int fd, abx__error *error);
void abx__remote_call(abx_op *op);
void abx__remote_close(abx_box *box);

/* Whether this is a forced removal that has waited long enough for the process `holder`; and
 * carrying it out without that process. */
bool abx__may_evict(const abx_op *op, int holder, uint64_t waited_ms);
void abx__evict(abx_op *op);
