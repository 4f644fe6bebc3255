/* Parses the refs of a repository in a box, as gitrepository-layout(5) describes them. */
#include <limits.h>

#include "core/text.h"
#include "workspace/git/oid.h"
#include "workspace/send/box_git.h"

static abx__cur take_line(abx__cur *text) {
  const uint8_t *end = memchr(text->at, '\n', text->left);
  abx__cur line = abx__cur_sub(text, end ? (size_t)(end - text->at) : text->left);
  if (end) abx__cur_take(text, 1);
  return line;
}

static abx__cur bytes_of(const json_t *file) {
  return abx__cur_of(json_string_value(file), json_string_length(file));
}

/* False if it does not fit, or has a NUL. */
static bool copy_text(abx__cur text, char out[PATH_MAX]) {
  if (text.bad || text.left >= PATH_MAX || memchr(text.at, '\0', text.left)) return false;
  memcpy(out, text.at, text.left);
  out[text.left] = '\0';
  return true;
}

/* Of a line of packed-refs, "ID NAME". NULL for any other line. */
static const char *split_line(abx__cur line, char id[PATH_MAX]) {
  char *space = copy_text(line, id) && *id != '#' ? strchr(id, ' ') : NULL;
  if (space) *space = '\0';
  return space ? space + 1 : NULL;
}

static int add_ref(json_t *refs, const char *name, const char *value, size_t id_size) {
  abx__oid id;
  bool is_id = abx__oid_parse(value, id_size, &id) && !value[2 * id_size];
  if (!is_id && !abx__starts_with(value, "ref: ")) return 0;
  return json_object_set_new_nocheck(refs, name, abx__json_text(value));
}

json_t *abx__box_refs_parse(const json_t *files, size_t id_size) {
  char text[PATH_MAX];
  const char *name;
  json_t *refs = json_object(), *file;
  int failed = !refs;
  for (abx__cur packed = bytes_of(json_object_get(files, "packed-refs")); packed.left;)
    if ((name = split_line(take_line(&packed), text))) failed |= add_ref(refs, name, text, id_size);
  json_object_foreach((json_t *)files, name, file) {
    abx__cur bytes = bytes_of(file);
    bool is_ref = !strcmp(name, "HEAD") ||
                  (abx__starts_with(name, "refs/") && !abx__ends_with(name, ".lock"));
    if (is_ref && copy_text(take_line(&bytes), text)) failed |= add_ref(refs, name, text, id_size);
  }
  if (failed) json_decref(refs);
  return failed ? NULL : refs;
}

/* A line that starts with ^ belongs to the tag before it. */
void abx__box_refs_drop(abx__cur packed, const json_t *deleted, abx__buf *out) {
  char id[PATH_MAX];
  for (bool drops = false; packed.left;) {
    abx__cur line = take_line(&packed);
    const char *name = split_line(line, id);
    if (!line.left || *line.at != '^') drops = name && json_object_get(deleted, name);
    if (drops) continue;
    abx__buf_add(out, line.at, line.left);
    abx__buf_u8(out, '\n');
  }
}

bool abx__box_branch_is_in_use(const json_t *files, const char *name) {
  char text[PATH_MAX];
  const char *path;
  json_t *file;
  if (!abx__starts_with(name, "refs/heads/")) return false;
  json_object_foreach((json_t *)files, path, file) {
    abx__cur bytes = bytes_of(file);
    if (abx__starts_with(path, "refs/") || !strcmp(path, "HEAD") ||
        !copy_text(take_line(&bytes), text))
      continue;
    const char *named = abx__starts_with(text, "ref: ") ? text + strlen("ref: ") : text;
    if (!strcmp(named, abx__ends_with(path, "BISECT_START") ? name + strlen("refs/heads/") : name))
      return true;
  }
  return false;
}

bool abx__box_has_unfinished_operation(const json_t *files) {
  static const char *const signs[] = {
      "MERGE_HEAD",        "CHERRY_PICK_HEAD",       "REVERT_HEAD",   "BISECT_START",
      "rebase-apply/next", "rebase-merge/head-name", "sequencer/head"};
  for (size_t i = 0; i < ABX__COUNT(signs); i++)
    if (json_object_get(files, signs[i])) return true;
  return false;
}
