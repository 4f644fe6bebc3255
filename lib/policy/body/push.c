/* Reads and judges the ref updates of a git push. */
#include "policy/body/push.h"

#include <stdio.h>

#include "core/text.h"
#include "policy/body/body.h"

enum {
  LENGTH_DIGITS = 4,
  MAX_PACKET = 65520,
  MAX_TEXT = 1024,
  SHA1_DIGITS = 40,
  SHA256_DIGITS = 64
};

static int malformed(abx__error *error, const char *what, abx__cur line) {
  return abx__fail(error, ABX_EPROTO, "the push has a malformed %s: \"%s\"", what,
                   abx__escape_into((char[160]){0}, 160, line.at, line.left));
}

static bool skip(abx__cur *line, const char *prefix) {
  size_t len = strlen(prefix);
  return line->left >= len && memcmp(line->at, prefix, len) == 0 && abx__cur_take(line, len);
}

static bool contains(abx__cur text, const char *part) {
  return memmem(text.at, text.left, part, strlen(part)) != NULL;
}

static bool ends_with(abx__cur text, const char *ending) {
  size_t len = strlen(ending);
  return text.left >= len && memcmp(text.at + text.left - len, ending, len) == 0;
}

static bool is_printable(abx__cur text) {
  for (size_t i = 0; i < text.left; i++)
    if (text.at[i] < ' ' || text.at[i] == 0x7f) return false;
  return true;
}

/* The result is empty unless the line starts with an object's name. */
static abx__cur take_object_name(abx__cur *line) {
  size_t len = 0;
  while (len < line->left && line->at[len] && strchr("0123456789abcdef", line->at[len])) len++;
  return abx__cur_sub(line, len == SHA1_DIGITS || len == SHA256_DIGITS ? len : 0);
}

/* As git-check-ref-format(1), so that no name can climb out of what a glob allows. */
static bool is_ref_name(abx__cur name) {
  static const char *const parts[] = {" ",  "~",  "^",  ":",  "?",  "*",     "[",
                                      "\\", "..", "@{", "//", "/.", ".lock/"};
  for (size_t i = 0; i < ABX__COUNT(parts); i++)
    if (contains(name, parts[i])) return false;
  return name.left <= MAX_TEXT && is_printable(name) && !ends_with(name, "/") &&
         !ends_with(name, ".") && !ends_with(name, ".lock") && skip(&name, "refs/");
}

static json_t *text_of(abx__cur text) { return abx__json_bytes(text.at, text.left); }

static int append(json_t **list, json_t *item, abx__error *error) {
  if (!*list) *list = json_array();
  return json_array_append_new(*list, item) < 0 ? abx__fail_memory(error) : 0;
}

/* Wherever a server could find "push-options", the options are awaited and judged. */
static int read_capabilities(abx__push *push, abx__cur list, abx__error *error) {
  if (push->updates || !is_printable(list)) return malformed(error, "list of capabilities", list);
  push->wants_report = contains(list, "report-status");
  push->wants_sideband = contains(list, "side-band-64k");
  push->has_options = contains(list, "push-options");
  return 0;
}

static int read_update(abx__push *push, abx__cur line, abx__error *error) {
  abx__cur rest = line;
  if (skip(&rest, "push-cert"))
    return abx__fail(error, ABX_ENOTSUP, "a signed push is not passed on; push with --no-signed");
  if (skip(&rest, "shallow ")) {
    bool is_valid = !push->updates && take_object_name(&rest).left && abx__cur_done(&rest);
    return is_valid ? 0 : malformed(error, "shallow line", line);
  }
  abx__cur old = take_object_name(&rest);
  bool is_spaced = skip(&rest, " ");
  abx__cur new = take_object_name(&rest);
  if (!old.left || old.left != new.left || !is_spaced || !skip(&rest, " "))
    return malformed(error, "ref update", line);
  abx__cur ref = abx__cur_sub(&rest, strnlen((const char *)rest.at, rest.left));
  if (!is_ref_name(ref)) return malformed(error, "ref name", ref);
  if (rest.left && abx__cur_take(&rest, 1)) ABX__TRY(read_capabilities(push, rest, error));
  return append(
      &push->updates,
      json_pack("{sososo}", "ref", text_of(ref), "old", text_of(old), "new", text_of(new)), error);
}

static int read_line(abx__push *push, abx__cur line, abx__error *error) {
  line.left -= ends_with(line, "\n");
  if (push->stage == ABX__PUSH_UPDATES) return read_update(push, line, error);
  if (line.left > MAX_TEXT || !is_printable(line)) return malformed(error, "push option", line);
  return append(&push->options, text_of(line), error);
}

static int read_packet(abx__push *push, abx__cur *stream, abx__error *error) {
  abx__cur digits = abx__cur_sub(stream, LENGTH_DIGITS);
  uint8_t number[2];
  if (digits.bad) return ABX_EAGAIN;
  if (!abx__unhex(number, (const char *)digits.at, sizeof number))
    return malformed(error, "packet length", digits);
  size_t len = (size_t)number[0] << 8 | number[1];
  if ((len && len <= LENGTH_DIGITS) || len > MAX_PACKET)
    return malformed(error, "packet length", digits);
  if (push->len + len > ABX__MAX_PUSH_HEAD - LENGTH_DIGITS)
    return abx__fail(error, ABX_ELIMIT, "the push lists over %s of refs; push fewer at a time",
                     ABX__SIZE_TEXT(ABX__MAX_PUSH_HEAD));
  if (len == 0) {
    bool options_follow = push->stage == ABX__PUSH_UPDATES && push->has_options;
    push->stage = options_follow ? ABX__PUSH_OPTIONS : ABX__PUSH_READ;
    return 0;
  }
  abx__cur line = abx__cur_sub(stream, len - LENGTH_DIGITS);
  return line.bad ? ABX_EAGAIN : read_line(push, line, error);
}

int abx__push_read(abx__push *push, abx__cur stream, abx__error *error) {
  size_t total = stream.left;
  abx__cur_take(&stream, push->len);
  while (push->stage != ABX__PUSH_READ) {
    ABX__TRY(read_packet(push, &stream, error));
    push->len = total - stream.left;
  }
  return 0;
}

static const char *objection_to(const json_t *update, const json_t *limits) {
  const char *ref = abx__json_string(update, "ref"), *new = abx__json_string(update, "new");
  if (!new[strspn(new, "0")])
    return abx__limits_name(limits, "delete", ref) ? NULL
                                                   : "the policy's `delete` does not name it";
  if (abx__limits_name(limits, "refs", ref)) return NULL;
  return abx__starts_with(ref, "refs/tags/") ? "the policy's `tags` do not name it"
                                             : "the policy's `branches` do not name it";
}

int abx__push_judge(abx__push *push, const json_t *limits, abx__error *error) {
  int rc = 0;
  for (size_t i = 0; i < json_array_size(push->updates); i++) {
    json_t *update = json_array_get(push->updates, i);
    const char *objection = objection_to(update, limits);
    abx__json_set_text(update, "reason", objection);
    if (objection && rc == 0)
      rc = abx__fail(error, ABX_EPOLICY, "%.160s: %s", ABX__SHOWN(abx__json_string(update, "ref")),
                     objection);
  }
  /* An option can have a server merge the branch, or run its jobs with other variables. */
  for (size_t i = 0; rc == 0 && i < json_array_size(push->options); i++) {
    const char *option = json_string_value(json_array_get(push->options, i));
    if (!abx__limits_name(limits, "options", option))
      rc = abx__fail(error, ABX_EPOLICY, "the policy's `push_options` do not name \"%.160s\"",
                     ABX__SHOWN(option));
  }
  return rc;
}

/* An empty line is a flush. */
static void add_packet(abx__buf *out, bool in_sideband, const char *line) {
  size_t len = strlen(line), size = len ? len + LENGTH_DIGITS : 0;
  if (in_sideband) abx__buf_printf(out, "%04zx\1", LENGTH_DIGITS + 1 + LENGTH_DIGITS + len);
  abx__buf_printf(out, "%04zx%s", size, line);
}

bool abx__push_reject(const abx__push *push, const char *reason, abx__buf *out) {
  if (!push->wants_report || push->stage != ABX__PUSH_READ) return false;
  add_packet(out, push->wants_sideband, "unpack ok\n");
  for (size_t i = 0; i < json_array_size(push->updates); i++) {
    const json_t *update = json_array_get(push->updates, i);
    const char *own = abx__json_string(update, "reason");
    char line[2 * MAX_TEXT];
    snprintf(line, sizeof line, "ng %s agentbox: %.512s\n", abx__json_string(update, "ref"),
             own ? own : reason);
    add_packet(out, push->wants_sideband, line);
  }
  add_packet(out, push->wants_sideband, "");
  if (push->wants_sideband) add_packet(out, false, "");
  return !out->bad;
}

void abx__push_free(abx__push *push) {
  json_decref(push->updates);
  json_decref(push->options);
  *push = (abx__push){0};
}
