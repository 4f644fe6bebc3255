/* Fuzzes what refresh reads of a repository in a box. The input stands for its index, its
 * configuration and each file that has refs. An edited index can be read again, and a dropped ref
 * is gone. */
#include <stdlib.h>

#include "workspace/path/index_paths.h"
#include "workspace/send/box_git.h"

static void edit_index(abx__cur file, size_t id_size) {
  /* A second index is the shared file of the first. */
  const uint8_t *second = file.left ? memmem(file.at + 1, file.left - 1, "DIRC", 4) : NULL;
  abx__cur shared = file;
  if (second) file = abx__cur_sub(&shared, (size_t)(second - file.at));
  static const char id[] = "1111111111111111111111111111111111111111111111111111111111111111";
  const char *new = id + strlen(id) - 2 * id_size;
  const abx__tree_change changes[] = {{"a", new, new, 0100644, 0},
                                      {"dir", new, new, ABX__MODE_TREE, ABX__MODE_TREE},
                                      {"dir/b", new, new, 0, 0100755, true},
                                      {"z", new, new, 0100644, ABX__MODE_GITLINK}};
  abx__index_edit edit = {id_size, changes, ABX__COUNT(changes), .shared = shared};
  abx__buf out = {.max = 1 << 22};
  abx__index index;
  if (abx__box_index_edit(file, &edit, &out, NULL) == 0 &&
      !abx__index_parse(abx__cur_of(out.data, out.len), &index))
    abort();
  abx__buf_free(&edit.staged);
  abx__buf_free(&out);
}

static void read_refs(abx__cur file) {
  json_t *bytes = abx__json_bytes(file.at, file.left);
  json_t *files = json_pack("{sO sO sO so}", "packed-refs", bytes, "HEAD", bytes, "refs/heads/a",
                            bytes, "rebase-merge/head-name", bytes);
  json_t *refs = abx__box_refs_parse(files, 20);
  abx__box_branch_is_in_use(files, "refs/heads/a");
  abx__buf rest = {0};
  abx__box_refs_drop(file, refs, &rest);
  json_t *after =
      json_pack("{so}", "packed-refs", abx__json_bytes(rest.len ? rest.data : file.at, rest.len));
  json_t *left = abx__box_refs_parse(after, 20);
  if (json_object_size(left)) abort();
  json_decref(left);
  json_decref(after);
  abx__buf_free(&rest);
  json_decref(refs);
  json_decref(files);
}

static void edit_config(abx__cur file) {
  static const char remote[] = "[remote \"a\"]\n\turl = \"b\"\n";
  abx__cur none = abx__cur_of("", 0), one = abx__cur_of(remote, strlen(remote));
  abx__buf added = {0}, again = {0};
  abx__box_config_edit(file, none, one, &added);
  if (abx__box_config_edit(abx__cur_of(added.data, added.len), none, one, &again)) abort();
  abx__buf_free(&added);
  abx__buf_free(&again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  edit_index(abx__cur_of(data, len), 20);
  edit_index(abx__cur_of(data, len), ABX__INDEX_MAX_ID);
  read_refs(abx__cur_of(data, len));
  edit_config(abx__cur_of(data, len));
  return 0;
}
