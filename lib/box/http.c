/* A box's CA, secrets and HTTP proxy. */
#include "box/http.h"

abx__http *abx__box_http(abx_box *box) {
  (void)box;
  return NULL;
}

json_t *abx__box_placeholders(abx_box *box) {
  (void)box;
  return NULL;
}

const abx__part abx__http_part = {0};
