/* Brings the user's changes to remotes and upstream branches into the configuration of a box. Git
 * rewrites only the lines that it changes, so text alone shows which sections are untouched. */
#include "workspace/send/box_git.h"

/* Takes the next line, with its end. */
static abx__cur take_line(abx__cur *text) {
  const uint8_t *end = memchr(text->at, '\n', text->left);
  return abx__cur_sub(text, end ? (size_t)(end - text->at) + 1 : text->left);
}

static const char *text_of(abx__cur bytes) { return (const char *)bytes.at; }

/* Calls `visit` with each line, and the header that it is or comes under. */
typedef bool (*line_visitor)(json_t *sections, abx__cur header, abx__cur line, abx__buf *out);

static bool each_line(abx__cur text, line_visitor visit, json_t *sections, abx__buf *out) {
  abx__cur header = abx__cur_of("", 0);
  while (text.left) {
    abx__cur line = take_line(&text);
    if (*line.at == '[') header = line;
    if (!visit(sections, header, line, out)) return false;
  }
  return true;
}

static bool collect(json_t *sections, abx__cur header, abx__cur line, abx__buf *out) {
  (void)out;
  json_t *lines = json_object_getn(sections, text_of(header), header.left);
  if (!lines && json_object_setn_new_nocheck(sections, text_of(header), header.left,
                                             lines = json_array()) != 0)
    return false;
  return *line.at == '[' || *line.at == '\n' ||
         json_array_append_new(lines, abx__json_bytes(line.at, line.left)) == 0;
}

/* Maps each header to the lines beneath it, wherever it appears. NULL without memory. */
static json_t *sections_of(abx__cur text) {
  json_t *sections = json_object();
  if (sections && each_line(text, collect, sections, NULL)) return sections;
  json_decref(sections);
  return NULL;
}

static bool copy_if_in(json_t *sections, abx__cur header, abx__cur line, abx__buf *out) {
  if (json_object_getn(sections, text_of(header), header.left))
    abx__buf_add(out, line.at, line.left);
  return true;
}

static bool copy_unless_in(json_t *sections, abx__cur header, abx__cur line, abx__buf *out) {
  if (!json_object_getn(sections, text_of(header), header.left))
    abx__buf_add(out, line.at, line.left);
  return true;
}

static bool same_lines(const json_t *a, const json_t *b, const char *header) {
  const json_t *first = json_object_get(a, header), *second = json_object_get(b, header);
  return first == second || json_equal(first, second);
}

size_t abx__box_config_edit(abx__cur config, abx__cur old, abx__cur new, abx__buf *out) {
  json_t *in_box = sections_of(config), *was = sections_of(old), *is = sections_of(new);
  json_t *changed = json_copy(is), *lines;
  const char *header;
  void *next;
  out->bad |= !in_box || json_object_update(changed, was) != 0;
  json_object_foreach_safe(changed, next, header, lines) {
    if (same_lines(was, is, header) || !same_lines(was, in_box, header))
      json_object_del(changed, header);
  }
  each_line(config, copy_unless_in, changed, out);
  if (out->len && out->data[out->len - 1] != '\n') abx__buf_text(out, "\n");
  each_line(new, copy_if_in, changed, out);
  size_t count = json_object_size(changed);
  json_t *values[] = {in_box, was, is, changed};
  for (size_t i = 0; i < ABX__COUNT(values); i++) json_decref(values[i]);
  return count;
}
