/* Implements the stream multiplexer. Flow control: a message costs its length plus MESSAGE_COST. A
 * side may send while its credit is positive, and the receiver returns credit for what it has
 * delivered, unless it is paused.
 *
 * Closing: each side sends one CLOSE, and answers the other's. A stream is forgotten only when both
 * have passed, so a frame for an unknown stream is always a fault, and each frame that a peer may
 * send was paid for by something that we sent. */
#include "wire/mux.h"

#include <errno.h>
#include <stdlib.h>

#include "core/text.h"

enum { FRAME_OPEN = 1, FRAME_MESSAGE, FRAME_URGENT, FRAME_CREDIT, FRAME_CLOSE };

enum {
  MAGIC = 0xab01,
  HEADER_SIZE = 12,
  MESSAGE_COST = 256,
  MAX_SMALL_FRAME = 2048,
  CREDIT_BATCH = ABX__WIRE_WINDOW / 4,
  OUTPUT_HIGH_WATER = 1024 * 1024,
  MAX_OUTPUT = 64 * 1024 * 1024,
  BUCKETS = 64,
};

struct abx__stream {
  abx__node node;    /* in its bucket */
  abx__node waiting; /* in mux->waiting, while only the output buffer holds it up */
  abx__mux *mux;
  uint32_t id;
  const abx__stream_events *events; /* NULL once its owner is done with it */
  void *user;
  abx__buf queue; /* whole frames */
  int64_t credit, owed;
  bool paused, close_sent;
};

struct abx__mux {
  abx__mux_events events;
  void *user;
  abx__buf input, output;
  abx__list buckets[BUCKETS], waiting;
  size_t stream_count;
  uint32_t last_id;
  bool ended;
};

typedef struct header {
  uint8_t type, kind;
  uint16_t magic;
  uint32_t stream, len;
} header;

static header read_header(const uint8_t *data) {
  abx__cur cur = abx__cur_of(data, HEADER_SIZE);
  header head;
  head.type = abx__cur_u8(&cur);
  head.kind = abx__cur_u8(&cur);
  head.magic = abx__cur_u16(&cur);
  head.stream = abx__cur_u32(&cur);
  head.len = abx__cur_u32(&cur);
  return head;
}

static void add_header(abx__buf *out, const abx__stream *stream, uint8_t type, uint8_t kind,
                       size_t len) {
  abx__buf_u64(out,
               (uint64_t)type << 56 | (uint64_t)kind << 48 | (uint64_t)MAGIC << 32 | stream->id);
  abx__buf_u32(out, (uint32_t)len);
}

static void wake(abx__mux *mux) {
  if (!mux->ended) mux->events.wake(mux->user);
}

abx__mux *abx__mux_new(const abx__mux_events *events, void *user) {
  abx__mux *mux = malloc(sizeof *mux);
  if (mux) *mux = (abx__mux){.events = *events, .user = user, .output.max = MAX_OUTPUT};
  return mux;
}

static abx__stream *find_stream(abx__mux *mux, uint32_t id) {
  for (abx__node *node = mux->buckets[id % BUCKETS].first; node; node = node->next) {
    abx__stream *stream = ABX__OWNER(node, abx__stream, node);
    if (stream->id == id) return stream;
  }
  return NULL;
}

static abx__stream *add_stream(abx__mux *mux, uint32_t id) {
  abx__stream *stream = malloc(sizeof *stream);
  if (!stream) return NULL;
  *stream = (abx__stream){.mux = mux, .id = id, .credit = ABX__WIRE_WINDOW};
  abx__list_append(&mux->buckets[id % BUCKETS], &stream->node);
  mux->stream_count++;
  return stream;
}

static void forget_stream(abx__stream *stream, const abx__error *error) {
  const abx__stream_events *events = stream->events;
  void *user = stream->user;
  abx__list_remove(&stream->node);
  abx__list_remove(&stream->waiting);
  stream->mux->stream_count--;
  abx__buf_free(&stream->queue);
  free(stream);
  if (events) events->closed(user, error);
}

/* ---- Sending ---- */

/* Moves queued frames to the output, as far as credit and room allow. */
static void flush_queue(abx__stream *stream) {
  abx__mux *mux = stream->mux;
  mux->output.bad |= stream->queue.bad;
  while (stream->queue.len && !mux->output.bad) {
    header head = read_header(stream->queue.data);
    if (head.type == FRAME_CLOSE) {
      stream->close_sent = true;
    } else if (stream->credit <= 0) {
      break;
    } else if (mux->output.len >= OUTPUT_HIGH_WATER) {
      if (!stream->waiting.list) abx__list_append(&mux->waiting, &stream->waiting);
      break;
    } else {
      stream->credit -= head.len + MESSAGE_COST;
    }
    abx__buf_add(&mux->output, stream->queue.data, HEADER_SIZE + head.len);
    abx__buf_consume(&stream->queue, HEADER_SIZE + head.len);
  }
  if (!stream->queue.len) abx__buf_free(&stream->queue);
  wake(mux);
}

static void resume_sending(abx__stream *stream) {
  if (!stream->queue.len) return;
  flush_queue(stream);
  if (!stream->queue.len && stream->events && stream->events->drain)
    stream->events->drain(stream->user);
}

void abx__stream_send(abx__stream *stream, uint8_t kind, const void *data, size_t len) {
  abx__mux *mux = stream->mux;
  abx__cur rest = abx__cur_of(data, len);
  do {
    size_t piece = ABX__MIN(rest.left, (size_t)ABX__WIRE_MAX_MESSAGE);
    bool direct = !stream->queue.len && stream->credit > 0 && mux->output.len < OUTPUT_HIGH_WATER;
    abx__buf *out = direct ? &mux->output : &stream->queue;
    if (direct) stream->credit -= (int64_t)piece + MESSAGE_COST;
    add_header(out, stream, FRAME_MESSAGE, kind, piece);
    abx__buf_add(out, abx__cur_take(&rest, piece), piece);
  } while (rest.left);
  /* What is queued leaves only through resume_sending(), which tells the owner. */
  mux->output.bad |= stream->queue.bad;
  if (stream->queue.len && stream->credit > 0 && !stream->waiting.list)
    abx__list_append(&mux->waiting, &stream->waiting);
  wake(mux);
}

void abx__stream_send_urgent(abx__stream *stream, uint8_t kind, const void *data, size_t len) {
  add_header(&stream->mux->output, stream, FRAME_URGENT, kind, len);
  abx__buf_add(&stream->mux->output, data, len);
  wake(stream->mux);
}

bool abx__stream_congested(const abx__stream *stream) { return stream->queue.len > 0; }

static void return_credit(abx__stream *stream) {
  if (stream->paused || stream->close_sent || stream->owed < CREDIT_BATCH) return;
  add_header(&stream->mux->output, stream, FRAME_CREDIT, 0, 4);
  abx__buf_u32(&stream->mux->output, (uint32_t)stream->owed);
  stream->owed = 0;
  wake(stream->mux);
}

void abx__stream_pause(abx__stream *stream, bool paused) {
  stream->paused = paused;
  return_credit(stream);
}

void abx__stream_close(abx__stream *stream, const abx__error *error) {
  size_t len = error ? strlen(error->text) : 0;
  uint8_t kind = error ? (uint8_t)(error->code < 0 ? -error->code : -ABX_ESYS) : 0;
  stream->events = NULL;
  add_header(&stream->queue, stream, FRAME_CLOSE, kind, len);
  abx__buf_add(&stream->queue, error ? error->text : "", len);
  flush_queue(stream);
  abx__stream_pause(stream, false); /* the peer may be waiting to close, too */
}

void abx__stream_abort(abx__stream *stream) {
  abx__buf_free(&stream->queue);
  abx__stream_close(stream, NULL);
}

void abx__stream_listen(abx__stream *stream, const abx__stream_events *events, void *user) {
  stream->events = events;
  stream->user = user;
}

int abx__stream_open(abx__mux *mux, const char *service, const abx__buf *request,
                     const abx__stream_events *events, void *user, abx__stream **out,
                     abx__error *error) {
  size_t len = 4 + strlen(service) + 1 + (request ? request->len : 0);
  if (mux->ended) return abx__fail(error, ABX_ESTALE, "the box has stopped");
  if (request && request->bad) return abx__fail_memory(error);
  if (len > ABX__WIRE_MAX_REQUEST)
    return abx__fail(error, ABX_ELIMIT, "the request is %s, over the limit of %s",
                     ABX__SIZE_TEXT(len), ABX__SIZE_TEXT(ABX__WIRE_MAX_REQUEST));
  if (mux->stream_count >= ABX__WIRE_MAX_STREAMS)
    return abx__fail(error, ABX_ELIMIT, "the box already has %d commands and connections open",
                     ABX__WIRE_MAX_STREAMS);
  while (find_stream(mux, ++mux->last_id)) continue;
  abx__stream *stream = add_stream(mux, mux->last_id);
  if (!stream) return abx__fail_memory(error);
  abx__stream_listen(stream, events, user);
  add_header(&mux->output, stream, FRAME_OPEN, 0, len);
  abx__buf_string(&mux->output, service);
  if (request) abx__buf_add(&mux->output, request->data, request->len);
  wake(mux);
  *out = stream;
  return 0;
}

const abx__buf *abx__mux_output(const abx__mux *mux) { return &mux->output; }

bool abx__stream_refuse(void *user, uint8_t kind, abx__cur body) {
  (void)user, (void)kind, (void)body;
  return false;
}

void abx__mux_sent(abx__mux *mux, size_t len) {
  abx__buf_consume(&mux->output, len);
  while (mux->waiting.first && mux->output.len < OUTPUT_HIGH_WATER && !mux->output.bad)
    resume_sending(ABX__OWNER(abx__list_pop(&mux->waiting), abx__stream, waiting));
}

/* ---- Receiving. Each returns what was wrong, or NULL. ---- */

static const char *on_open(abx__mux *mux, uint32_t id, abx__cur body) {
  const char *service = abx__cur_string(&body);
  if (body.bad || find_stream(mux, id)) return "a malformed request";
  abx__stream *stream = mux->stream_count < ABX__WIRE_MAX_STREAMS ? add_stream(mux, id) : NULL;
  if (!stream) return "too many streams";
  mux->events.accept(mux->user, stream, service, body);
  return NULL;
}

static const char *on_message(abx__stream *stream, header head, abx__cur body) {
  if (head.type == FRAME_MESSAGE) {
    if (stream->owed >= ABX__WIRE_WINDOW) return "more data than it had credit for";
    stream->owed += head.len + MESSAGE_COST;
  }
  if (stream->events && !stream->events->message(stream->user, head.kind, body))
    return "a message that makes no sense";
  return_credit(stream);
  return NULL;
}

static const char *on_credit(abx__stream *stream, abx__cur body) {
  int64_t amount = abx__cur_u32(&body);
  if (!abx__cur_done(&body) || amount < CREDIT_BATCH || amount > ABX__WIRE_WINDOW - stream->credit)
    return "credit for data that was never sent";
  stream->credit += amount;
  resume_sending(stream);
  return NULL;
}

static const char *on_close(abx__stream *stream, uint8_t kind, abx__cur body) {
  abx__error error = {.code = -kind};
  /* A guest must not make an operation look unfinished, or pass its error off as the host's. */
  bool from_guest = stream->mux->events.distrust;
  if (from_guest && error.code != ABX_ENOENT && error.code != ABX_EINVAL &&
      error.code != ABX_EEXIST && error.code != ABX_ELIMIT && error.code != ABX_ESYS)
    error.code = ABX_EGUEST;
  if (from_guest && !body.left)
    abx__fail(&error, error.code, "the guest failed, and gave no reason");
  else if (from_guest)
    abx__escape_into(error.text, sizeof error.text, body.at, body.left);
  else
    memcpy(error.text, body.at, ABX__MIN(body.left, sizeof error.text - 1));
  if (!stream->close_sent) {
    add_header(&stream->mux->output, stream, FRAME_CLOSE, 0, 0);
    wake(stream->mux);
  }
  forget_stream(stream, kind ? &error : NULL);
  return NULL;
}

static const char *on_frame(abx__mux *mux, header head, abx__cur body) {
  if (head.type == FRAME_OPEN) return on_open(mux, head.stream, body);
  abx__stream *stream = find_stream(mux, head.stream);
  if (!stream) return "data for a stream that is not open";
  if (head.type == FRAME_CREDIT) return on_credit(stream, body);
  if (head.type == FRAME_CLOSE) return on_close(stream, head.kind, body);
  return on_message(stream, head, body);
}

static const char *check_header(const abx__mux *mux, header head) {
  bool from_opener = head.type == FRAME_OPEN || head.type == FRAME_URGENT;
  size_t max = head.type == FRAME_OPEN      ? ABX__WIRE_MAX_REQUEST
               : head.type == FRAME_MESSAGE ? ABX__WIRE_MAX_MESSAGE
                                            : MAX_SMALL_FRAME;
  if (head.magic != MAGIC || head.type < FRAME_OPEN || head.type > FRAME_CLOSE)
    return "bytes that are not a frame";
  if (from_opener && !mux->events.accept) return "a frame that only we may send";
  return head.len > max ? "an oversized frame" : NULL;
}

/* Handles the whole frames at the start of `input`, and moves past them. */
static const char *on_frames(abx__mux *mux, abx__cur *input) {
  while (input->left >= HEADER_SIZE) {
    header head = read_header(input->at);
    errno = 0; /* a listener also refuses a message when it lacks memory */
    const char *fault = check_header(mux, head);
    if (fault || input->left - HEADER_SIZE < head.len) return fault;
    abx__cur_take(input, HEADER_SIZE);
    fault = on_frame(mux, head, abx__cur_sub(input, head.len));
    if (fault) return fault;
  }
  return NULL;
}

int abx__mux_feed(abx__mux *mux, const uint8_t *data, size_t len, abx__error *error) {
  abx__buf *partial = &mux->input;
  bool buffered = partial->len > 0;
  if (buffered) abx__buf_add(partial, data, len);
  abx__cur input = buffered ? abx__cur_of(partial->data, partial->len) : abx__cur_of(data, len);
  const char *fault = partial->bad ? NULL : on_frames(mux, &input);
  if (fault && errno == ENOMEM) return abx__fail_memory(error);
  if (fault) return abx__fail(error, ABX_EPROTO, "it sent %s", fault);
  if (buffered)
    abx__buf_consume(partial, partial->len - input.left);
  else if (input.left)
    abx__buf_add(partial, input.at, input.left);
  return partial->bad ? abx__fail_memory(error) : 0;
}

void abx__mux_end(abx__mux *mux, const abx__error *error) {
  static const abx__error stopped = {ABX_ESTALE, "the box has stopped"};
  mux->ended = true;
  for (size_t i = 0; i < BUCKETS; i++) {
    while (mux->buckets[i].first)
      forget_stream(ABX__OWNER(mux->buckets[i].first, abx__stream, node), error ? error : &stopped);
  }
  abx__buf_free(&mux->input);
  abx__buf_free(&mux->output);
  free(mux);
}
