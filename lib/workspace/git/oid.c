/* Computes, reads and writes git's object ids. */
#include "workspace/git/oid.h"

#include <mbedtls/md.h>
#include <stdio.h>
#include <sys/stat.h>

#include "core/text.h"

static const char *const type_names[] = {[GIT_OBJECT_COMMIT] = "commit",
                                         [GIT_OBJECT_TREE] = "tree",
                                         [GIT_OBJECT_BLOB] = "blob",
                                         [GIT_OBJECT_TAG] = "tag"};

const char *abx__object_type_name(git_object_t type) {
  return type >= GIT_OBJECT_COMMIT && type <= GIT_OBJECT_TAG ? type_names[type] : "";
}

abx__oid abx__oid_of(const void *bytes, size_t id_size) {
  abx__oid id = {0};
  memcpy(id.bytes, bytes, id_size);
  return id;
}

bool abx__oid_equal(const abx__oid *a, const abx__oid *b) {
  return memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}

bool abx__oid_is_zero(const abx__oid *id) { return abx__oid_equal(id, &(abx__oid){0}); }

static bool read_hex(const char *text, size_t id_size, abx__oid *out) {
  for (size_t i = 0; i < 2 * id_size; i++)
    if (!(text[i] >= '0' && text[i] <= '9') && !(text[i] >= 'a' && text[i] <= 'f')) return false;
  *out = (abx__oid){0};
  return abx__unhex(out->bytes, text, id_size);
}

bool abx__oid_parse(const char *text, size_t id_size, abx__oid *out) {
  return text && strspn(text, "0123456789abcdef") == 2 * id_size && read_hex(text, id_size, out);
}

const char *abx__oid_text(char out[2 * ABX__MAX_OID_SIZE + 1], const abx__oid *id, size_t id_size) {
  abx__hex(out, id->bytes, id_size);
  return out;
}

static int add_to_sum(void *sum, const void *data, size_t len, abx__error *error) {
  return mbedtls_md_update(sum, data, len) ? abx__fail_memory(error) : 0;
}

int abx__oid_hash(size_t id_size, git_object_t type, const abx__content *content, abx__oid *out,
                  abx__error *error) {
  char head[32];
  int len = snprintf(head, sizeof head, "%s %llu", abx__object_type_name(type),
                     (unsigned long long)content->size);
  mbedtls_md_type_t kind = id_size == ABX__OID_SIZE ? MBEDTLS_MD_SHA1 : MBEDTLS_MD_SHA256;
  mbedtls_md_context_t sum;
  mbedtls_md_init(&sum);
  int rc = mbedtls_md_setup(&sum, mbedtls_md_info_from_type(kind), 0) || mbedtls_md_starts(&sum)
               ? abx__fail_memory(error)
               : 0;
  if (rc == 0 && type != GIT_OBJECT_ANY) rc = add_to_sum(&sum, head, (size_t)len + 1, error);
  if (rc == 0) rc = abx__content_stream(content, add_to_sum, &sum, error);
  *out = (abx__oid){0};
  if (rc == 0 && mbedtls_md_finish(&sum, out->bytes)) rc = abx__fail_memory(error);
  mbedtls_md_free(&sum);
  return rc;
}

int abx__oid_hash_bytes(size_t id_size, git_object_t type, const abx__buf *bytes, abx__oid *out,
                        abx__error *error) {
  abx__content content =
      abx__content_of_bytes(0, bytes->len ? (void *)bytes->data : "", bytes->len);
  return bytes->bad ? abx__fail_memory(error) : abx__oid_hash(id_size, type, &content, out, error);
}

bool abx__oid_take_header(abx__cur *text, const char *word, size_t id_size, abx__oid *out) {
  size_t start = strlen(word), end = start + 2 * id_size;
  const char *line = (const char *)text->at;
  return text->left > end && memcmp(line, word, start) == 0 && line[end] == '\n' &&
         read_hex(line + start, id_size, out) && abx__cur_take(text, end + 1);
}

bool abx__tree_next(abx__cur *tree, size_t id_size, abx__tree_entry *out) {
  if (!tree->left || tree->bad) return false;
  out->mode = 0;
  uint8_t byte;
  while ((byte = abx__cur_u8(tree)) >= '0' && byte <= '7') out->mode = out->mode << 3 | (byte & 7U);
  const uint8_t *end = byte == ' ' ? memchr(tree->at, '\0', tree->left) : NULL;
  out->name = (const char *)abx__cur_take(tree, end ? (size_t)(end - tree->at) + 1 : SIZE_MAX);
  const uint8_t *id = abx__cur_take(tree, id_size);
  if (!id) return false;
  out->id = abx__oid_of(id, id_size);
  out->type = S_ISDIR(out->mode)                            ? GIT_OBJECT_TREE
              : (out->mode & S_IFMT) == GIT_FILEMODE_COMMIT ? GIT_OBJECT_COMMIT
                                                            : GIT_OBJECT_BLOB;
  /* Early versions of git kept other permission bits. */
  if (S_ISREG(out->mode)) out->mode = out->mode & S_IXUSR ? ABX__MODE_EXECUTABLE : ABX__MODE_FILE;
  return true;
}

void abx__tree_add(abx__buf *tree, size_t id_size, uint32_t mode, const char *name, size_t len,
                   const abx__oid *id) {
  abx__buf_printf(tree, "%o %.*s", (unsigned)mode, (int)len, name);
  abx__buf_u8(tree, 0);
  abx__buf_add(tree, id->bytes, id_size);
}

int abx__tree_order(const char *a, size_t a_len, bool a_is_tree, const char *b, size_t b_len,
                    bool b_is_tree) {
  size_t len = ABX__MIN(a_len, b_len);
  int order = memcmp(a, b, len);
  int left = a_len > len ? (uint8_t)a[len] : a_is_tree ? '/' : 0;
  int right = b_len > len ? (uint8_t)b[len] : b_is_tree ? '/' : 0;
  return order ? order : left - right;
}
