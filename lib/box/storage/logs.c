/* Finds the audit logs of boxes, which outlive them. */
#include "box/storage/logs.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "core/text.h"
#include "core/usage.h"
#include "secrets/redact.h"

#define AUDIT_SUFFIX ".jsonl"

/* From the end, since a name may itself look like one with an id. */
const char *abx__log_owner(const char *file, char name[ABX__MAX_NAME + 1],
                           char id[ABX__ID_DIGITS + 1]) {
  for (size_t len = ABX__MIN(strlen(file), (size_t)ABX__MAX_NAME); len > 0; len--) {
    if (file[len] != '-') continue;
    const char *digits = file + len + 1;
    if (strspn(digits, "0123456789abcdef") != ABX__ID_DIGITS || digits[ABX__ID_DIGITS] != '.')
      continue;
    snprintf(name, ABX__MAX_NAME + 1, "%.*s", (int)len, file);
    snprintf(id, ABX__ID_DIGITS + 1, "%s", digits);
    return digits + ABX__ID_DIGITS;
  }
  return NULL;
}

static int path_of(const abx_ctx *ctx, const json_t *record, const char *suffix,
                   char out[PATH_MAX]) {
  char log[PATH_MAX];
  ABX__TRY(abx__record_log(ctx, record, log, NULL));
  return abx__path(out, NULL, "%.*s%s", (int)(strlen(log) - strlen(AUDIT_SUFFIX)), log, suffix);
}

void abx__logs_rename(const abx_ctx *ctx, const json_t *record, const json_t *renamed) {
  static const char *const suffixes[] = {AUDIT_SUFFIX, ".output", ".output.1"};
  char from[PATH_MAX], to[PATH_MAX];
  for (size_t i = 0; i < ABX__COUNT(suffixes); i++) {
    if (path_of(ctx, record, suffixes[i], from) == 0 && path_of(ctx, renamed, suffixes[i], to) == 0)
      rename(from, to);
  }
}

static int list_one(void *list, const char *path, const char *file, abx__error *error) {
  char name[ABX__MAX_NAME + 1], id[ABX__ID_DIGITS + 1];
  const char *suffix = abx__log_owner(file, name, id);
  if (!suffix || strcmp(suffix, AUDIT_SUFFIX) != 0 || abx__name_check(name, NULL) < 0) return 0;
  json_t *log = json_pack("{ss ss so sI}", "name", name, "id", id, "path", abx__json_text(path),
                          "changed_ms", (json_int_t)abx__changed_ms(path));
  return json_array_append_new(list, log) < 0 ? abx__fail_memory(error) : 0;
}

/* Those of the boxes that `word` stands for, or with NULL all. The last written comes last. */
static int list_logs(const abx_ctx *ctx, const char *word, json_t **out, abx__error *error) {
  json_t *all = json_array();
  *out = NULL;
  int rc = all ? abx__each_entry(ctx->folders.data, "logs", list_one, all, error)
               : abx__fail_memory(error);
  if (rc == 0 && word) rc = abx__boxes_called(all, word, out, error);
  if (rc == 0 && !word) *out = json_incref(all);
  json_decref(all);
  return rc < 0 ? rc : abx__sort_by(*out, "changed_ms", error);
}

/* Its first record tells when the box began, and in which folder. */
static void add_beginning(json_t *log) {
  char head[2 * PATH_MAX];
  int fd = open(abx__json_string_or_empty(log, "path"), O_RDONLY | O_CLOEXEC);
  ssize_t len = fd < 0 ? 0 : abx__read_full(fd, head, sizeof head);
  abx__close(&fd);
  const char *end = len > 0 ? memchr(head, '\n', (size_t)len) : NULL;
  json_t *first = end ? abx__json_parse(head, (size_t)(end - head), NULL) : NULL;
  abx__json_set_text(log, "started", abx__json_string(first, "time"));
  abx__json_set_text(log, "folder", abx__json_string(first, "folder"));
  json_decref(first);
}

static int audit_logs(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  (void)job;
  ABX__TRY(list_logs(op->ctx, abx__json_string(op->options, "name"), result, error));
  for (size_t i = 0; i < json_array_size(*result); i++) add_beginning(json_array_get(*result, i));
  return 0;
}

static int find_newest(const abx_ctx *ctx, const char *word, char out[PATH_MAX],
                       abx__error *error) {
  json_t *logs;
  int rc = list_logs(ctx, word, &logs, error);
  const char *path = abx__json_string(json_array_get(logs, json_array_size(logs) - 1), "path");
  if (rc == 0)
    rc = path ? abx__path(out, error, "%s", path)
              : abx__fail(error, ABX_ENOENT, "there is no log of a box called '%s'", word);
  json_decref(logs);
  return rc;
}

static int audit_log(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  (void)job;
  char folder[PATH_MAX], path[PATH_MAX];
  json_t *record;
  const char *word = abx__json_string(op->options, "name");
  ABX__TRY(abx__record_folder(op->ctx, word, folder, error));
  int rc = abx__record_load(folder, &record, NULL) == 0
               ? abx__record_log(op->ctx, record, path, error)
               : find_newest(op->ctx, word, path, error);
  json_decref(record);
  if (rc < 0) return rc;
  *result = json_pack("{so}", "path", abx__json_text(path));
  return *result ? 0 : abx__fail_memory(error);
}

void abx__method_audit_log(abx_op *op) { abx__op_run_job(op, audit_log, NULL); }
void abx__method_audit_logs(abx_op *op) { abx__op_run_job(op, audit_logs, NULL); }

static int redact(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  (void)job;
  const json_t *given = json_object_get(op->options, "text");
  abx__buf text = {0};
  abx__buf_add(&text, json_string_value(given), json_string_length(given));
  if (!text.bad) {
    abx__redact((char *)text.data, text.len);
    *result = json_pack("{so}", "text", abx__json_bytes(text.data, text.len));
  }
  abx__buf_free(&text);
  return *result ? 0 : abx__fail_memory(error);
}

void abx__method_redact(abx_op *op) { abx__op_run_job(op, redact, NULL); }
