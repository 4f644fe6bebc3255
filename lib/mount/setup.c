/* Writes and reads the file that tells a mount's helper what to serve. */
#include "mount/setup.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "core/fs.h"
#include "os/anonymous_file.h"
#include "os/open.h"
#include "workspace/path/paths.h"

static void write_entry(const abx__vfs_entry *entry, abx__buf *out, abx__buf *roots) {
  if (entry->host && !entry->links_only) abx__buf_string(roots, entry->host);
  abx__vfs_entry plain = *entry;
  plain.children = plain.next = NULL;
  plain.data = NULL;
  plain.host = NULL;
  abx__buf_string(out, entry->name);
  abx__buf_add(out, &plain, sizeof plain);
  abx__buf_string(out, entry->host ? entry->host : "");
  abx__buf_blob(out, entry->data, entry->len);
  for (const abx__vfs_entry *child = entry->children; child; child = child->next) {
    abx__buf_u8(out, true);
    write_entry(child, out, roots);
  }
  abx__buf_u8(out, false);
}

int abx__mount_setup_write(const abx__mount_options *options, abx__mount_setup *setup,
                           abx__error *error) {
  abx__mount_options plain = *options;
  plain.root = NULL;
  plain.hidden = NULL;
  plain.workspace = NULL;
  plain.excluded.at = NULL;
  abx__buf out = {0};
  abx__buf_add(&out, &plain, sizeof plain);
  abx__buf_string(&out, options->workspace ? options->workspace : "");
  abx__buf_blob(&out, options->excluded.at, options->excluded.left);
  uint32_t count = 0;
  while (options->hidden && options->hidden[count]) count++;
  abx__buf_u32(&out, count);
  for (uint32_t i = 0; i < count; i++) abx__buf_string(&out, options->hidden[i]);
  write_entry(options->root, &out, &setup->roots);
  int fd = out.bad || setup->roots.bad ? abx__fail_memory(error)
                                       : abx__sealed_file("mount", out.data, out.len, error);
  abx__buf_free(&out);
  if (fd < 0) return fd;
  setup->fd = fd;
  return 0;
}

void abx__mount_setup_free(abx__mount_setup *setup) {
  abx__close(&setup->fd);
  abx__buf_free(&setup->roots);
}

bool abx__mount_setup_covers(const abx__mount_setup *setup, const char *path) {
  if (*path != '/' || !abx__is_plain_path(path + 1)) return false;
  bool is_beneath = false;
  for (abx__cur roots = abx__cur_of(setup->roots.data, setup->roots.len); roots.left;)
    is_beneath |= abx__path_within(path, abx__cur_string(&roots));
  int fd = is_beneath ? abx__open_without_links(path, ABX__O_HANDLE) : -1;
  bool is_there = fd >= 0;
  abx__close(&fd);
  return is_there;
}

static void read_struct(abx__cur *in, void *out, size_t size) {
  const uint8_t *bytes = abx__cur_take(in, size);
  if (bytes) memcpy(out, bytes, size);
}

static const char *read_text_or_null(abx__cur *in) {
  const char *text = abx__cur_string(in);
  return *text ? text : NULL;
}

static abx__vfs_entry *read_entry(abx__cur *in) {
  const char *name = abx__cur_string(in);
  abx__vfs_entry *entry = calloc(1, sizeof *entry + strlen(name) + 1);
  in->bad |= !entry;
  if (!entry) return NULL;
  read_struct(in, entry, sizeof *entry);
  memcpy(entry->name, name, strlen(name) + 1);
  entry->host = (char *)read_text_or_null(in);
  entry->data = abx__cur_blob(in).at;
  for (abx__vfs_entry **slot = &entry->children; abx__cur_u8(in) && (*slot = read_entry(in));)
    slot = &(*slot)->next;
  return entry;
}

int abx__mount_setup_read(int fd, abx__mount_options *out, abx__error *error) {
  struct stat status;
  void *bytes = fstat(fd, &status) < 0
                    ? MAP_FAILED
                    : mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
  if (bytes == MAP_FAILED) return abx__fail_errno(error, "cannot read what to serve");
  abx__cur in = abx__cur_of(bytes, (size_t)status.st_size);
  read_struct(&in, out, sizeof *out);
  out->workspace = read_text_or_null(&in);
  out->excluded = abx__cur_blob(&in);
  size_t count = abx__cur_u32(&in);
  const char **hidden = (const char **)calloc(count + 1, sizeof *hidden);
  for (size_t i = 0; hidden && i < count; i++) hidden[i] = abx__cur_string(&in);
  out->hidden = hidden;
  out->root = read_entry(&in);
  return hidden && abx__cur_done(&in) ? 0 : abx__fail_memory(error);
}
