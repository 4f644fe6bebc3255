/* Remembers the search of a long history, so that a later start reads only the newest commits.
 *
 * The cache has all the objects that one commit leads to, and is used while HEAD descends from that
 * commit. It lies a little below HEAD, where an amendment or a rebase seldom reaches. */
#include <stdio.h>
#include <unistd.h>
#include <zlib.h>

#include "core/hash.h"
#include "loop/cache.h"
#include "workspace/copy_in/git_copy.h"

enum { WORTH_SAVING = 2000, KEPT = 16, SETTLED_DEPTH = 50 };

/* What the search finds also depends on `exclude`, and on the credential names of this version. */
static int locate(const abx__git_copy *copy, char folder[PATH_MAX], char path[PATH_MAX]) {
  const abx__repository *from = copy->from;
  const abx__copy_spec *spec = copy->copier->spec;
  abx__buf key = {0};
  char name[ABX__HASH_HEX_SIZE];
  abx__buf_string(&key, ABX_VERSION);
  abx__buf_string(&key, from->common);
  abx__buf_string(&key, from->path);
  abx__buf_string(&key, from->prefix);
  abx__strings exclude = spec->settings->exclude;
  for (size_t i = 0; i < exclude.count; i++) abx__buf_string(&key, exclude.items[i]);
  bool whole = !key.bad;
  if (whole) abx__hash_hex(key.data, key.len, name);
  abx__buf_free(&key);
  if (!whole) return abx__fail_memory(copy->error);
  ABX__TRY(abx__path(folder, copy->error, "%s/history", spec->folders->cache));
  return abx__path(path, copy->error, "%s/objects-%.32s", folder, name);
}

static uint32_t checksum(abx__cur bytes) { return (uint32_t)crc32_z(0, bytes.at, bytes.left); }

static bool take_id(abx__cur *bytes, size_t size, abx__oid *id) {
  const uint8_t *raw = abx__cur_take(bytes, size);
  if (raw) *id = abx__oid_of(raw, size);
  return raw != NULL;
}

/* Returns 1, 0 if the history is shorter, or an error. */
static int find_settled(const abx__git_copy *copy, abx__oid *out) {
  abx__buf parents = {0};
  int rc = 1;
  *out = copy->host_head;
  for (int depth = 0; rc > 0 && depth < SETTLED_DEPTH; depth++) {
    abx__buf_clear(&parents);
    rc = abx__odb_parents(copy->from->odb, out, &parents, copy->error);
    if (rc == 0 && (rc = parents.len > 0)) *out = abx__oid_of(parents.data, sizeof *out);
  }
  abx__buf_free(&parents);
  return rc;
}

/* Leaves `base` zero if the cache is damaged or no longer applies. */
static int load(abx__git_copy *copy, abx__cur bytes, abx__oid *base) {
  abx__oid commit, id;
  uint32_t stored_checksum = abx__cur_u32(&bytes);
  if (stored_checksum != checksum(bytes) || !take_id(&bytes, copy->id_size, &commit) ||
      !abx__odb_leads_to(copy->from->odb, &copy->host_head, &commit))
    return 0;
  *base = commit;
  copy->met_withheld = abx__cur_u8(&bytes);
  for (uint64_t count = abx__cur_u64(&bytes); count && take_id(&bytes, ABX__OID_SIZE, &id); count--)
    ABX__TRY(abx__oid_add(&copy->wanted, &id.key, copy->error));
  while (bytes.left && take_id(&bytes, copy->id_size, &id))
    ABX__TRY(abx__git_note_tokens(copy, abx__cur_string(&bytes), &id));
  return 0;
}

/* A cache that cannot be written costs only time. */
static void save(const abx__git_copy *copy, const abx__oid *base, const char *folder,
                 const char *path) {
  abx__buf body = {0}, file = {0};
  abx__buf_add(&body, base->bytes, copy->id_size);
  abx__buf_u8(&body, copy->met_withheld);
  abx__buf_u64(&body, copy->wanted.count);
  for (size_t i = 0; i < copy->wanted.capacity; i++)
    if (copy->wanted.slots[i].state)
      abx__buf_add(&body, copy->wanted.slots[i].id.id, ABX__OID_SIZE);
  abx__buf_add(&body, copy->credential_files.data, copy->credential_files.len);
  abx__buf_u32(&file, checksum(abx__cur_of(body.data, body.len)));
  abx__buf_add(&file, body.data, body.len);
  if (!body.bad && !file.bad && !copy->credential_files.bad &&
      abx__make_folders(folder, 0700, NULL) == 0 &&
      abx__write_file(path, file.data, file.len, false, NULL) == 0)
    abx__cache_trim(folder, "objects-", KEPT);
  abx__buf_free(&body);
  abx__buf_free(&file);
}

int abx__git_want_settled_history(abx__git_copy *copy) {
  char folder[PATH_MAX], path[PATH_MAX];
  abx__oid settled, base = {0};
  /* A shallow or partial clone gains objects beneath its old commits. */
  ABX__TRY(abx__path(path, copy->error, "%s/shallow", copy->from->common));
  int found = copy->promisor || access(path, F_OK) == 0 ? 0 : find_settled(copy, &settled);
  if (found <= 0) return found;
  ABX__TRY(locate(copy, folder, path));
  abx__buf bytes = {0};
  int rc = abx__read_file(path, &bytes, NULL) == 0
               ? load(copy, abx__cur_of(bytes.data, bytes.len), &base)
               : 0;
  abx__buf_free(&bytes);
  ABX__TRY(rc);
  abx__cache_touch(path);
  size_t remembered = copy->wanted.count;
  ABX__TRY(abx__git_want(copy, &settled));
  if (copy->wanted.count - remembered >= WORTH_SAVING &&
      (abx__oid_is_zero(&base) || abx__odb_leads_to(copy->from->odb, &settled, &base)))
    save(copy, &settled, folder, path);
  return 0;
}
