/* Parses git's raw diff format, in which a change is ":OLD_MODE MODE OLD_ID ID STATUS", a NUL, the
 * path and a NUL. */
#include "workspace/send/tree_change.h"

#include <stdlib.h>

bool abx__tree_change_take(abx__buf *text, size_t *at, abx__tree_change *out) {
  if (*at >= text->len || text->data[*at] != ':') return false;
  char *head = (char *)text->data + *at + 1, *rest, *fields[4];
  size_t path_at = *at + strlen(head) + 2;
  if (path_at >= text->len) return false;
  for (size_t i = 0; i < ABX__COUNT(fields); i++)
    if (!(fields[i] = strtok_r(i ? NULL : head, " ", &rest))) return false;
  *out = (abx__tree_change){(char *)text->data + path_at, fields[2], fields[3],
                            (uint32_t)strtoul(fields[0], NULL, 8),
                            (uint32_t)strtoul(fields[1], NULL, 8)};
  *at = path_at + strlen(out->path) + 1;
  return true;
}

bool abx__tree_change_is_folder(const abx__tree_change *change) {
  return change->mode == ABX__MODE_TREE || change->old_mode == ABX__MODE_TREE;
}

int abx__tree_change_order(const void *a, const void *b) {
  const abx__tree_change *left = a, *right = b;
  size_t at = 0;
  while (left->path[at] && left->path[at] == right->path[at]) at++;
  int x = left->path[at] ? (uint8_t)left->path[at] : abx__tree_change_is_folder(left) ? '/' : 0;
  int y = right->path[at] ? (uint8_t)right->path[at] : abx__tree_change_is_folder(right) ? '/' : 0;
  /* A folder comes before what is in it. */
  return x != y ? x - y : (left->path[at] != '\0') - (right->path[at] != '\0');
}
