/* Logs what the responses of model APIs say. It sees them as the guest does, so with secrets
 * masked. */
#include "core/glob.h"
#include "http/conn.h"
#include "http/model/reader.h"

static bool has_path(const json_t *format, const abx__buf *path) {
  const json_t *globs = json_object_get(format, "paths");
  for (size_t i = 0; i < json_array_size(globs); i++)
    if (abx__glob_match(json_string_value(json_array_get(globs, i)), (const char *)path->data,
                        path->len, ABX__GLOB_POLICY))
      return true;
  return false;
}

void abx__model_log_begin(abx__exchange *exchange) {
  abx__http *http = exchange->conn->http;
  const abx__head *response = &exchange->response;
  if (!exchange->verdict.allowed || response->status != 200 ||
      strcmp(exchange->request.method, "POST") != 0)
    return;
  const char *name;
  json_t *format;
  json_object_foreach(abx__policy_settings(http->spec.policy)->model_formats, name, format) {
    if (!has_path(format, &exchange->path)) continue;
    exchange->model = abx__model_reader_new(
        format, abx__headers_get(&response->fields, "content-encoding"), &http->model_bytes);
    return;
  }
}

void abx__model_log_end(abx__exchange *exchange) {
  if (!exchange->model) return;
  const abx__http_conn *conn = exchange->conn;
  const char *problem;
  abx__model_summary *summary = abx__model_reader_finish(exchange->model, &problem);
  if (!exchange->answer_sent || exchange->broken) problem = "the response was cut off";
  json_t *record = abx__model_summary_record(summary);
  abx__json_set_text(record, conn->target.is_address ? "address" : "host", conn->host);
  abx__json_set_text(record, "error", problem);
  abx__audit_write(conn->http->spec.audit, "model", record);
  for (size_t i = 0; i < summary->call_count; i++) {
    abx__tool_call *call = &summary->calls[i];
    /* A secret that came in pieces is whole only now. */
    if (call->input.len > 0)
      abx__masker_apply(&exchange->filter.masker, call->input.data, call->input.len);
    abx__audit_write(conn->http->spec.audit, "tool", abx__tool_call_record(call));
  }
  abx__model_reader_free(exchange->model);
  exchange->model = NULL;
}
