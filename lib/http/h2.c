/* Implements the use of nghttp2 that is the same towards the guest and towards servers. */
#include "http/h2.h"

#include <inttypes.h>
#include <stdio.h>

enum { CONNECTION_WINDOW = 16 << 20 };

static int submit_settings(nghttp2_session *session, bool is_server, uint32_t window) {
  const nghttp2_settings_entry settings[] = {
      {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, ABX__H2_MAX_STREAMS},
      {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, window},
      {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, ABX__MAX_HEAD},
      {NGHTTP2_SETTINGS_ENABLE_PUSH, 0}, /* only a client says this */
  };
  ABX__TRY(nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, settings,
                                   ABX__COUNT(settings) - is_server));
  return nghttp2_session_set_local_window_size(session, NGHTTP2_FLAG_NONE, 0, CONNECTION_WINDOW);
}

nghttp2_session *abx__h2_new(bool is_server, const abx__h2_handlers *handlers, uint32_t window,
                             void *user) {
  nghttp2_session_callbacks *callbacks = NULL;
  nghttp2_option *options = NULL;
  nghttp2_session *session = NULL;
  if (nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&options) == 0) {
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, handlers->begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, handlers->header);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, handlers->frame);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, handlers->data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, handlers->stream_close);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, handlers->frame_sent);
    nghttp2_option_set_no_auto_window_update(options, 1);
    nghttp2_option_set_no_closed_streams(options, 1);
    nghttp2_option_set_max_send_header_block_length(options, 2 * (size_t)ABX__MAX_HEADER_BYTES);
#if NGHTTP2_VERSION_NUM >= 0x013200
    /* Servers do send such values, and browsers accept them. */
    nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(options, !is_server);
#endif
    if ((is_server ? nghttp2_session_server_new2 : nghttp2_session_client_new2)(&session, callbacks,
                                                                                user, options) != 0)
      session = NULL;
  }
  nghttp2_option_del(options);
  nghttp2_session_callbacks_del(callbacks);
  if (session && submit_settings(session, is_server, window) == 0) return session;
  nghttp2_session_del(session);
  return NULL;
}

int abx__h2_receive(nghttp2_session *session, abx__channel *channel) {
  if (channel->in.len == 0) return 0;
  ssize_t rc = nghttp2_session_mem_recv(session, channel->in.data, channel->in.len);
  abx__buf_consume(&channel->in, channel->in.len);
  return rc < 0 ? (int)rc : 1;
}

int abx__h2_send(nghttp2_session *session, abx__channel *channel) {
  int moved = 0;
  while (!abx__channel_full(channel)) {
    const uint8_t *data;
    ssize_t len = nghttp2_session_mem_send(session, &data);
    if (len < 0) return (int)len;
    if (len == 0) break;
    abx__buf_add(&channel->out, data, (size_t)len);
    moved = 1;
  }
  return moved;
}

bool abx__h2_take_data(nghttp2_session *session, abx__pipe *pipe, size_t *unacknowledged,
                       const uint8_t *data, size_t len) {
  if (nghttp2_session_consume_connection(session, len) != 0) return false;
  if (!pipe) return true;
  abx__buf_add(&pipe->data, data, len);
  *unacknowledged += len;
  return !pipe->data.bad;
}

void abx__h2_acknowledge(nghttp2_session *session, int32_t stream, size_t *unacknowledged,
                         size_t held) {
  if (*unacknowledged <= held) return;
  if (nghttp2_session_consume_stream(session, stream, *unacknowledged - held) == 0)
    *unacknowledged = held;
}

ssize_t abx__h2_read_pipe(nghttp2_session *session, int32_t stream, abx__pipe *pipe, uint8_t *out,
                          size_t max, uint32_t *flags) {
  size_t len = ABX__MIN(max, pipe->data.len);
  if (len == 0 && !pipe->ended) return NGHTTP2_ERR_DEFERRED;
  if (len > 0) memcpy(out, pipe->data.data, len);
  abx__buf_consume(&pipe->data, len);
  if (!pipe->ended || pipe->data.len > 0) return (ssize_t)len;

  *flags |= NGHTTP2_DATA_FLAG_EOF;
  if (pipe->trailers.count == 0) return (ssize_t)len;
  *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
  abx__h2_fields list = {0};
  abx__h2_add_all(&list, &pipe->trailers, ABX__UNKNOWN_LENGTH);
  bool sent = !list.array.bad && nghttp2_submit_trailer(session, stream, ABX__H2_LIST(list)) == 0;
  abx__buf_free(&list.array);
  return sent ? (ssize_t)len : NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
}

/* nghttp2 puts names in lower case as it copies them. */
void abx__h2_add(abx__h2_fields *list, const char *name, const char *value) {
  size_t len = strlen(value);
  while (len > 0 && (*value == ' ' || *value == '\t')) value++, len--;
  while (len > 0 && (value[len - 1] == ' ' || value[len - 1] == '\t')) len--;
  nghttp2_nv field = {(uint8_t *)name, (uint8_t *)value, strlen(name), len, list->flags};
  abx__buf_add(&list->array, &field, sizeof field);
}

void abx__h2_add_all(abx__h2_fields *list, const abx__headers *fields, int64_t length) {
  for (size_t i = 0; i < fields->count; i++)
    if (!abx__field_is_rewritten(&fields->items[i]))
      abx__h2_add(list, fields->items[i].name, fields->items[i].value);
  if (length == ABX__UNKNOWN_LENGTH) return;
  snprintf(list->length, sizeof list->length, "%" PRId64, length);
  abx__h2_add(list, "content-length", list->length);
}
