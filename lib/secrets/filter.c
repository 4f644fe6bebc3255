/* Masks secrets in a response, and notes the tokens that it issues. */
#include "secrets/filter.h"

#include "core/ascii.h"
#include "core/encode.h"

enum { STEP = 64 << 10, MAX_TOKEN_DOCUMENT = 256 << 10 };

int abx__filter_request(abx__headers *fields) {
  /* A range of a compressed body cannot be inflated. */
  bool gzip = abx__list_has_word(abx__headers_get(fields, "accept-encoding"), "gzip") &&
              !abx__headers_get(fields, "range");
  ABX__TRY(abx__headers_set(fields, "Accept-Encoding", gzip ? "gzip" : "identity"));
  if (abx__headers_get(fields, "grpc-accept-encoding"))
    ABX__TRY(abx__headers_set(fields, "grpc-accept-encoding", "identity"));
  return abx__headers_set(fields, "sec-websocket-extensions", NULL);
}

static const char *choose_inflater(abx__filter *filter, abx__head *response) {
  abx__headers *fields = &response->fields;
  const char *coding = abx__headers_get(fields, "content-encoding");
  if (abx__headers_count(fields, "content-encoding") <= 1) {
    if (!coding || !*coding || abx__ascii_same(coding, "identity")) return NULL;
    filter->inflater = abx__inflater_new(coding);
  }
  if (!filter->inflater)
    return "its response has a Content-Encoding that was not asked for, in which an echoed secret "
           "could not be masked";
  /* The length changes if a secret turns up. */
  response->length = ABX__UNKNOWN_LENGTH;
  abx__headers_set(fields, "content-length", NULL);
  return NULL;
}

const char *abx__filter_head(abx__filter *filter, const abx__credentials *request,
                             abx__head *response, bool has_body) {
  abx__masker *masker = &filter->masker;
  if (masker->patterns.bad) return "out of memory";
  const char *why = has_body ? choose_inflater(filter, response) : NULL;
  if (why) return why;
  abx__masker_apply_fields(masker, &response->fields);
  if (response->reason) abx__masker_apply(masker, response->reason, strlen(response->reason));
  abx__note_issued_fields(request, &response->fields);
  filter->is_websocket = response->status == 101;
  filter->seeks_tokens = abx__may_issue_tokens(request, response->status, &response->fields);
  filter->document.max = MAX_TOKEN_DOCUMENT;
  return NULL;
}

/* A token is known before the guest has the last byte of the document that it is in. */
static void seek_tokens(abx__filter *filter, const abx__credentials *request,
                        const abx__buf *piece) {
  abx__buf_add(&filter->document, piece->data, piece->len);
  if (!filter->document.bad && !abx__note_issued_tokens(request, &filter->document)) return;
  filter->seeks_tokens = false;
  abx__wipe_buf(&filter->document);
}

static bool finish(abx__filter *filter, abx__pipe *in) {
  if (filter->inflater) {
    if (!abx__inflater_at_end(filter->inflater)) return false;
    abx__masker_finish(&filter->masker, &filter->recoder.content);
    abx__recoder_finish(&filter->recoder, &filter->out.data);
  } else if (!filter->is_websocket) {
    abx__masker_finish(&filter->masker, &filter->out.data);
  }
  abx__masker_apply_fields(&filter->masker, &in->trailers);
  filter->out.trailers = in->trailers;
  in->trailers = (abx__headers){0};
  filter->out.ended = true;
  return !filter->out.data.bad;
}

static int step_compressed(abx__filter *filter, const abx__credentials *request, abx__pipe *in) {
  abx__recoder *recoder = &filter->recoder;
  abx__buf *piece = &filter->inflated;
  size_t before = in->data.len;
  abx__buf_clear(piece);
  if (!abx__inflater_step(filter->inflater, &in->data, &recoder->taken, piece, STEP))
    return ABX_EPROTO;
  abx__inflated at = abx__inflater_position(filter->inflater);
  if (piece->len == 0 && in->data.len == before && at.place == ABX__IN_BLOCK) return 0;
  if (filter->seeks_tokens && piece->len > 0) seek_tokens(filter, request, piece);
  abx__masker_feed(&filter->masker, piece->data, piece->len, &recoder->content);
  if (!abx__recoder_step(recoder, &filter->masker, at, piece->len > 0, &filter->out.data))
    return ABX_ELIMIT;
  return filter->out.data.bad ? ABX_EPROTO : 1;
}

static int step_plain(abx__filter *filter, const abx__credentials *request, abx__pipe *in) {
  abx__buf piece = {.data = in->data.data, .len = ABX__MIN(in->data.len, (size_t)STEP)};
  if (piece.len == 0) return 0;
  if (filter->seeks_tokens) seek_tokens(filter, request, &piece);
  abx__buf *out = &filter->out.data;
  if (!filter->is_websocket)
    abx__masker_feed(&filter->masker, piece.data, piece.len, out);
  else if (!abx__frame_masker_feed(&filter->frames, &filter->masker, piece.data, piece.len, out))
    return ABX_EPROTO;
  abx__buf_consume(&in->data, piece.len);
  return out->bad ? ABX_EPROTO : 1;
}

int abx__filter_step(abx__filter *filter, const abx__credentials *request, abx__pipe *in) {
  if (filter->out.ended) return 0;
  int rc = (filter->inflater ? step_compressed : step_plain)(filter, request, in);
  if (rc != 0 || !in->ended) return rc;
  return finish(filter, in) ? 1 : ABX_EPROTO;
}

size_t abx__filter_size(const abx__filter *filter) {
  return filter->out.data.len + filter->inflated.len + filter->document.len +
         filter->recoder.taken.len + filter->recoder.content.len;
}

void abx__filter_free(abx__filter *filter) {
  abx__masker_free(&filter->masker);
  abx__pipe_free(&filter->out);
  abx__inflater_free(filter->inflater);
  abx__recoder_free(&filter->recoder);
  abx__frame_masker_free(&filter->frames);
  abx__buf_free(&filter->inflated);
  abx__wipe_buf(&filter->document);
  *filter = (abx__filter){0};
}
