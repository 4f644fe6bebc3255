/* Fuzzes the import of an image's archive. The input is its members, parted by "\n%\n": each is a
 * line with a name, or NAME>TARGET for a link, and then the content. $N is the digest of member N
 * and #N its size; a member that begins with ! is a small layer. After a first "/" it is a folder,
 * and no archive.
 *
 * An image that is stored can be found again, and each layer has the digest that names it. A
 * failure stores nothing. */
#include "tar_writer.h"

#include "core/tree.h"
#include "image/oci/import.h"
#include "workspace/path/paths.h"

enum { MAX_MEMBERS = 10 };

typedef struct member {
  char digest[ABX__HASH_HEX_SIZE];
  size_t size;
} member;

static void expand(abx__cur text, const member *members, abx__buf *out) {
  abx__buf_text(out, "");
  while (text.left) {
    uint8_t mark = abx__cur_u8(&text);
    bool refers = (mark == '$' || mark == '#') && text.left && *text.at >= '0' && *text.at <= '9';
    if (!refers)
      abx__buf_u8(out, mark);
    else if (mark == '$')
      abx__buf_text(out, members[abx__cur_u8(&text) - '0'].digest);
    else
      abx__buf_printf(out, "%zu", members[abx__cur_u8(&text) - '0'].size);
  }
}

static void make_layer(abx__buf *out) {
  struct archive *tar = tar_begin(scratch_path("layer"));
  tar_add(tar, tar_entry("file", AE_IFREG), abx__cur_of("content", 7));
  archive_write_free(tar);
  require(abx__read_file(scratch_path("layer"), out, NULL) == 0);
}

/* Into `tar`, or else the folder. */
static void add_member(struct archive *tar, const char *folder, char *name,
                       const abx__buf *content) {
  char path[PATH_MAX], *target = strchr(name, '>');
  if (target) *target++ = 0;
  if (tar) {
    struct archive_entry *entry = tar_entry(name, target ? AE_IFLNK : AE_IFREG);
    if (target) archive_entry_copy_symlink(entry, target);
    tar_add(tar, entry, abx__cur_of(content->data, target ? 0 : content->len));
  } else if (abx__is_plain_path(name) && abx__path(path, NULL, "%s/%s", folder, name) == 0) {
    abx__write_file(path, content->data, content->len, false, NULL);
  }
}

static void write_source(abx__cur input, const char *path) {
  member members[MAX_MEMBERS] = {0};
  bool is_folder = input.left && *input.at == '/' && abx__cur_u8(&input);
  require(abx__remove_tree(path, NULL) == 0);
  if (is_folder) require(abx__make_folders(scratch_path("source/blobs/sha256"), 0700, NULL) == 0);
  struct archive *tar = is_folder ? NULL : tar_begin(path);
  for (member *next = members; input.left && next < members + MAX_MEMBERS; next++) {
    abx__cur text = take_until(&input, "\n%\n"), heading = take_until(&text, "\n");
    abx__buf name = {0}, content = {0};
    text.left &&*text.at == '!' ? make_layer(&content) : expand(text, members, &content);
    abx__hash_hex(content.data, next->size = content.len, next->digest);
    expand(heading, members, &name);
    add_member(tar, path, (char *)name.data, &content);
    abx__buf_free(&name);
    abx__buf_free(&content);
  }
  if (tar) archive_write_free(tar);
}

static void check_image(abx__image_store *store, const json_t *image) {
  const json_t *layers = json_object_get(image, "layers");
  json_t *found;
  require(abx__images_find(store, abx__json_string(image, "id"), &found, NULL) == 0);
  require(json_equal(found, image));
  json_decref(found);
  for (size_t i = 0; i < json_array_size(layers); i++) {
    const char *digest = json_string_value(json_array_get(layers, i));
    char path[PATH_MAX], actual[ABX__HASH_HEX_SIZE];
    abx__buf blob = {0};
    require(abx__images_blob(store, digest, path, NULL) == 0);
    require(abx__read_file(path, &blob, NULL) == 0);
    abx__hash_hex(blob.data, blob.len, actual);
    require(strcmp(abx__digest_hex(digest), actual) == 0);
    abx__buf_free(&blob);
  }
}

/* Disks are kept from one input to the next, since they are slow to make. */
static int take_file(void *may_exist, const char *path, bool is_folder, abx__error *error) {
  char full[PATH_MAX];
  if (is_folder || abx__starts_with(path, "disks/")) return 0;
  require(*(bool *)may_exist && !abx__starts_with(path, "incoming/"));
  ABX__TRY(abx__path(full, error, "%s/images/%s", scratch_folder(), path));
  return remove(full);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  abx_ctx ctx = {.folders.data = (char *)scratch_folder()};
  abx__image_store store;
  abx__error error;
  char name[256];
  json_t *image;
  write_source(abx__cur_of(data, len), scratch_path("source"));
  require(abx__images_open(&ctx, NULL, &store, NULL) == 0);
  bool stored =
      worked(abx__image_import(&store, scratch_path("source"), name, &image, &error), &error);
  abx__images_close(&store);
  if (stored) check_image(&store, image);
  json_decref(image);
  require(abx__tree_walk(store.root, take_file, &stored, NULL) == 0);
  return 0;
}
