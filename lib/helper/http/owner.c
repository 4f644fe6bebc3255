/* Passes a frontend's requests to the owner, and takes its answers. */
#include <stdlib.h>

#include "helper/http/state.h"

static bool on_response(abx__guest_stream *stream, abx__cur body) {
  abx__head *response = &stream->response;
  uint8_t flags = abx__cur_u8(&body);
  response->status = abx__cur_u16(&body);
  response->length = (int64_t)abx__cur_u64(&body);
  const char *reason = abx__cur_string(&body);
  if (flags & ABX__RESPONSE_HAS_REASON) response->reason = strdup(reason);
  stream->answered = true;
  stream->answer.ended = flags & ABX__HEAD_IS_ALL;
  stream->bodiless = flags & ABX__RESPONSE_BODILESS;
  stream->tunnel = flags & ABX__RESPONSE_TUNNEL;
  stream->continue_owed = flags & ABX__RESPONSE_CONTINUE_OWED;
  stream->has_upstream = flags & ABX__RESPONSE_HAS_UPSTREAM;
  if (stream->tunnel) stream->upload.ended = stream->upload_sent = false;
  return abx__fields_decode(&body, &response->fields);
}

static bool on_stream_message(abx__guest_stream *stream, abx__message message) {
  switch (message.kind) {
    case ABX__HTTP_RESPONSE:
      return on_response(stream, message.body);
    case ABX__HTTP_DATA:
      stream->answer_owed += message.body.left;
      abx__buf_add(&stream->answer.data, message.body.at, message.body.left);
      return !stream->answer.data.bad;
    case ABX__HTTP_END:
      return abx__body_decode_end(message.body, &stream->answer);
    case ABX__HTTP_CREDIT:
      return abx__credit_decode(message.body, &stream->upload_in_flight);
    case ABX__HTTP_CONTINUE:
      return stream->send_continue = true;
    case ABX__HTTP_RELEASED:
      stream->has_upstream = false;
      return true;
    case ABX__HTTP_BROKEN:
      return stream->broken = true;
    case ABX__HTTP_UNANSWERED:
      return stream->unanswered = true;
    default:
      return false;
  }
}

/* A stream that the guest has let go of may still need credit for the rest of its upload. */
static bool on_message(abx__frontend *conn, abx__message message) {
  if (message.kind == ABX__HTTP_CERTIFICATE) return abx__frontend_secure(conn, message.body);
  if (message.kind == ABX__HTTP_PASS) {
    conn->state = ABX__FRONTEND_PASSING;
    conn->owner.read_ahead = 0;
    return true;
  }
  ABX__EACH_GUEST_STREAM(stream, conn) {
    if (stream->id == message.id) return on_stream_message(stream, message);
  }
  return true;
}

void abx__frontend_read_owner(abx__frontend *conn) {
  abx__channel *owner = &conn->owner;
  while (conn->state != ABX__FRONTEND_PASSING && conn->state != ABX__FRONTEND_CLOSING) {
    abx__cur in = abx__cur_of(owner->in.data, owner->in.len);
    abx__message message;
    int rc = abx__message_take(&in, ABX__MAX_HTTP_MESSAGE, &message);
    conn->was_cut = rc == 0 && owner->ended;
    if (rc == 0) return;
    if (rc < 0 || !on_message(conn, message))
      abx__frontend_finish(conn, "the network helper could not take the answer");
    abx__buf_consume(&owner->in, owner->in.len - in.left);
    abx__frontend_again(conn);
  }
}

static void send_fault(abx__buf *out, abx__guest_stream *stream) {
  size_t start = abx__message_begin(out, ABX__HTTP_MALFORMED, stream->id);
  abx__buf_u8(out, stream->is_too_large);
  abx__buf_string(out, stream->request.method ? stream->request.method : "");
  abx__buf_string(out, stream->fault);
  abx__message_end(out, start);
  stream->request_sent = stream->upload_sent = stream->fault_sent = true;
}

static void send_request(abx__buf *out, abx__guest_stream *stream) {
  abx__head *request = &stream->request;
  stream->request_sent = true;
  stream->upload_sent = abx__pipe_is_spent(&stream->upload);
  size_t start = abx__message_begin(out, ABX__HTTP_REQUEST, stream->id);
  abx__buf_u8(out, (stream->upload_sent ? ABX__HEAD_IS_ALL : 0) |
                       (request->chunked ? ABX__REQUEST_CHUNKED : 0) |
                       (request->old_version ? ABX__REQUEST_OLD_VERSION : 0) |
                       (request->websocket ? ABX__REQUEST_WEBSOCKET : 0) |
                       (request->takes_trailers ? ABX__REQUEST_TAKES_TRAILERS : 0));
  abx__buf_string(out, request->method);
  abx__buf_string(out, request->target ? request->target : "");
  abx__fields_encode(out, &request->fields);
  abx__message_end(out, start);
  abx__headers_free(&request->fields);
}

static void send_upload(abx__buf *out, abx__guest_stream *stream) {
  abx__pipe *upload = &stream->upload;
  stream->upload_in_flight +=
      abx__body_encode(out, stream->id, upload, ABX__BODY_WINDOW - stream->upload_in_flight);
  stream->upload_sent = upload->ended && upload->data.len == 0;
  if (stream->upload_sent) abx__body_encode_end(out, stream->id, upload);
}

static void send_done(abx__buf *out, const abx__guest_stream *stream) {
  size_t start = abx__message_begin(out, ABX__HTTP_DONE, stream->id);
  abx__buf_u8(out, stream->delivered);
  abx__buf_string(out, stream->error ? stream->error : "");
  abx__message_end(out, start);
}

/* Returns whether the stream is over. A server may answer first, and still want the whole body. */
static bool send_news(abx__frontend *conn, abx__guest_stream *stream) {
  abx__buf *out = &conn->owner.out;
  bool is_dropped = stream->guest_done && !(stream->delivered && stream->upload.ended);
  if (stream->fault && !stream->fault_sent) send_fault(out, stream);
  if (stream->fault) abx__buf_free(&stream->upload.data);
  if (stream->asked && !stream->request_sent) send_request(out, stream);
  if (stream->request_sent && !stream->upload_sent && !is_dropped) send_upload(out, stream);
  if (!stream->answer.ended)
    abx__credit_encode(out, stream->id, &stream->answer_owed, stream->answer.data.len);
  if (!stream->guest_done || (!stream->upload_sent && !is_dropped)) return false;
  if (conn->side == &abx__guest_h2) send_done(out, stream);
  return true;
}

void abx__frontend_write_owner(abx__frontend *conn) {
  size_t before = conn->owner.out.len, count = conn->streams.count;
  for (abx__node *node = conn->streams.first, *next; node; node = next) {
    abx__guest_stream *stream = ABX__OWNER(node, abx__guest_stream, node);
    next = node->next;
    if (abx__channel_backlog(&conn->owner) >= ABX__BODY_WINDOW) break;
    if (send_news(conn, stream)) abx__guest_stream_free(stream);
  }
  if (conn->owner.out.len > before || conn->streams.count < count) abx__frontend_again(conn);
}
