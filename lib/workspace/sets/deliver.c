/* Sends files into a guest over the file protocol. */
#include "workspace/sets/deliver.h"

static int send_content(abx__transfer *guest, const abx__content *content, abx__error *error) {
  ABX__TRY(abx__content_stream_sparse(content, abx__transfer_send_part, guest, error));
  abx__transfer_send(guest, ABX__FILES_END, NULL, 0);
  return 0;
}

static int send_one(abx__transfer *guest, const abx__delivery *delivery, abx__error *error) {
  abx__buf *record = abx__transfer_begin(guest, ABX__FILES_PUT);
  abx__buf_string(record, delivery->path);
  abx__buf_u32(record, delivery->expected.mode);
  abx__buf_u32(record, delivery->content.mode);
  abx__buf_u8(record, delivery->if_different);
  abx__transfer_end(guest);
  ABX__TRY(send_content(guest, &delivery->expected, error));
  return send_content(guest, &delivery->content, error);
}

/* `sent` lists the indexes of the deliveries in the order that they went. */
static int take_verdicts(abx__transfer *guest, abx__delivery *deliveries, abx__cur sent,
                         abx__error *error) {
  abx__transfer_send(guest, ABX__FILES_END, NULL, 0);
  for (;;) {
    abx__cur body;
    int kind = abx__transfer_receive(guest, &body, error);
    if (kind < 0 || (kind == ABX__FILES_END && !sent.left)) return kind;
    if (kind != ABX__FILES_VERDICTS || !body.left || body.left > sent.left / sizeof(uint64_t))
      return abx__transfer_nonsense(error);
    while (body.left) deliveries[abx__cur_u64(&sent)].delivered = abx__cur_u8(&body) == 1;
  }
}

int abx__deliver(abx__transfer *guest, abx__delivery *deliveries, size_t count, abx__error *error) {
  abx__buf sent = {0};
  int rc = 0;
  for (size_t step = 0; rc == 0 && step < 2 * count; step++) {
    size_t index = step < count ? step : step - count;
    abx__delivery *delivery = &deliveries[index];
    if ((step < count) != (delivery->content.mode == ABX__MODE_ABSENT)) continue;
    delivery->delivered = false;
    abx__buf_u64(&sent, index);
    rc = sent.bad ? abx__fail_memory(error) : send_one(guest, delivery, error);
  }
  if (rc == 0 && sent.len)
    rc = take_verdicts(guest, deliveries, abx__cur_of(sent.data, sent.len), error);
  abx__buf_free(&sent);
  return rc;
}
