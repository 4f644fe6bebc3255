/* Declares what the other parts need of the HTTP part. */
#pragma once

#include "box/box.h"
#include "http/http.h"

/* The proxy. It is there from the network part's `attach` until the end of its `detach`, offline
 * too; NULL in a rescue VM. */
abx__http *abx__box_http(abx_box *box);

/* {NAME: placeholder} for every secret that this box has ever had, also when it is stopped. For the
 * loop, after `open`. Borrowed; NULL or empty if there are none. */
json_t *abx__box_placeholders(abx_box *box);

/* Between two VMs: no placeholder or issued credential of the last one works in the next. */
void abx__box_forget_credentials(abx_box *box);
/* Brings http.json up to date. */
void abx__box_save_issued(abx_box *box);
