/* Takes a commit apart. One from a guest has passed verify.c, but nothing here relies on that. */
#include "workspace/branch/commit.h"

int abx__commit_read(abx__odb *odb, const abx__oid *id, abx__commit *out, abx__error *error) {
  size_t id_size = abx__odb_id_size(odb);
  *out = (abx__commit){.id = *id, .headers = "", .message = ""};
  int type = abx__odb_read(odb, id, &out->text, error);
  if (type < 0) return type;
  abx__cur text = abx__cur_of(out->text.data, out->text.len);
  if (type != GIT_OBJECT_COMMIT || !abx__oid_take_header(&text, "tree ", id_size, &out->tree))
    return abx__fail(error, ABX_EPROTO, "%s is not a commit", ABX__OID_TEXT(id, id_size));
  for (abx__oid parent; abx__oid_take_header(&text, "parent ", id_size, &parent);)
    abx__buf_add(&out->parent_memory, &parent, sizeof parent);
  out->parents = (void *)out->parent_memory.data;
  out->parent_count = out->parent_memory.len / sizeof *out->parents;
  out->headers = (const char *)text.at;
  const char *end = strstr(out->headers - 1, "\n\n");
  if (end) out->message = end + 2;
  return out->parent_memory.bad ? abx__fail_memory(error) : 0;
}

int abx__commit_tree(abx__odb *odb, const abx__oid *id, abx__oid *out, abx__error *error) {
  abx__commit commit;
  int rc = abx__commit_read(odb, id, &commit, error);
  *out = commit.tree;
  abx__commit_free(&commit);
  return rc;
}

void abx__commit_free(abx__commit *commit) {
  abx__buf_free(&commit->text);
  abx__buf_free(&commit->parent_memory);
}

abx__cur abx__commit_header(const abx__commit *commit, const char *word) {
  size_t start = strlen(word), len;
  for (const char *line = commit->headers; (len = strcspn(line, "\n"));
       line += len + (line[len] != '\0'))
    if (strncmp(line, word, start) == 0) return abx__cur_of(line + start, len - start);
  return (abx__cur){.at = (const uint8_t *)"", .bad = true};
}

bool abx__commit_is_signed(const abx__commit *commit) {
  return !abx__commit_header(commit, "gpgsig").bad;
}

/* What comes before `end`, less its last spaces. */
static abx__cur take_field(abx__cur *line, char end) {
  const uint8_t *found = memchr(line->at, end, line->left);
  abx__cur field = abx__cur_of(line->at, found ? (size_t)(found - line->at) : 0);
  abx__cur_take(line, found ? field.left + 1 : 0);
  while (field.left && field.at[field.left - 1] == ' ') field.left--;
  return field;
}

abx__person abx__commit_person(const abx__commit *commit, const char *word) {
  abx__cur line = abx__commit_header(commit, word);
  abx__person person;
  person.name = take_field(&line, '<');
  person.email = take_field(&line, '>');
  take_field(&line, ' ');
  person.time = line;
  return person;
}

void abx__commit_subject(const abx__commit *commit, abx__buf *out) {
  const char *line = commit->message + strspn(commit->message, "\n");
  for (size_t start = out->len, len; (len = strcspn(line, "\n")) > strspn(line, " \t\r");
       line += len + (line[len] != '\0')) {
    size_t kept = len;
    while (strchr(" \t\r", line[kept - 1])) kept--;
    if (out->len > start) abx__buf_text(out, " ");
    abx__buf_add(out, line, kept);
  }
}
