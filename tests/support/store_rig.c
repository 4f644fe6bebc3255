/* Sets up a workspace store and a scripted guest for tests. */
#include "support/store_rig.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "workspace/copy_in/copy_in.h"

static void must(const store_rig *rig, int rc) {
  if (rc >= 0) return;
  fprintf(stderr, "%s\n", rig->error.text);
  abort();
}

static void put(store_rig *rig, const char *name, const char *text) {
  char path[PATH_MAX];
  must(rig, abx__path(path, &rig->error, "%s/%s", rig->root, name));
  must(rig, abx__write_file(path, text, strlen(text), false, &rig->error));
}

void store_rig_start(store_rig *rig, const char *folder) {
  char path[PATH_MAX];
  *rig = (store_rig){.limits = abx__default_limits, .script.fd = -1};
  must(rig, abx__path(rig->root, &rig->error, "%s/project", folder));
  must(rig, abx__path(rig->store, &rig->error, "%s/store", folder));
  must(rig, abx__path(path, &rig->error, "%s/dir", rig->root));
  must(rig, abx__make_folders(path, 0755, &rig->error));
  put(rig, "a", "one\n");
  put(rig, "dir/b", "two\n");
  put(rig, ".gitignore", "*.log\n");
  abx__folders folders = {rig->store, rig->store, rig->store, rig->store};
  abx__workspace_settings settings = {.exclude = {(const char *[]){"*.private", NULL}, 1}};
  abx__copy_spec spec = {.folders = &folders,
                         .root = rig->root,
                         .store = rig->store,
                         .disk_size = ABX__EXT4_MIN_SIZE,
                         .settings = &settings};
  must(rig, abx__copy_in(&spec, &rig->error));
}

static abx__buf *begin(store_rig *rig, uint8_t kind) {
  if (rig->script.out.len == 0) {
    abx__buf *summary = abx__transfer_begin(&rig->script, ABX__FILES_SUMMARY);
    abx__buf_u64(summary, 0);
    abx__buf_u64(summary, 0);
    abx__buf_string(summary, "");
    abx__transfer_end(&rig->script);
  }
  return abx__transfer_begin(&rig->script, kind);
}

void store_rig_file(store_rig *rig, const char *path, uint32_t mode, const char *text) {
  abx__buf *record = begin(rig, ABX__FILES_FILE);
  abx__buf_string(record, path);
  abx__buf_u32(record, mode);
  abx__buf_u64(record, strlen(text));
  abx__buf_u64(record, 99);
  abx__transfer_end(&rig->script);
  if (*text) abx__transfer_send(&rig->script, ABX__FILES_DATA, text, strlen(text));
  abx__transfer_send(&rig->script, ABX__FILES_END, NULL, 0);
}

void store_rig_tracked(store_rig *rig, const char *path) {
  abx__buf_string(begin(rig, ABX__FILES_TRACKED), path);
  abx__transfer_end(&rig->script);
}

void store_rig_gone(store_rig *rig, const char *path) {
  abx__buf_string(begin(rig, ABX__FILES_GONE), path);
  abx__transfer_end(&rig->script);
}

int store_rig_freeze_bytes(store_rig *rig, const void *data, size_t len, abx__changeset **out) {
  abx__transfer guest = {.fd = open("/dev/null", O_RDWR | O_CLOEXEC)};
  abx__transfer flushed = {.fd = -1};
  abx__buf_u32(abx__transfer_begin(&flushed, ABX__FILES_CHECKPOINT), 1);
  abx__transfer_end(&flushed);
  abx__transfer_send(&flushed, ABX__FILES_END, NULL, 0);
  abx__buf_add(&guest.in, data, len);
  abx__buf_add(&guest.in, flushed.out.data, flushed.out.len);
  abx__transfer_free(&flushed);
  abx__freeze_spec spec = {.store = rig->store, .guest = &guest, .limits = rig->limits};
  *out = NULL;
  int rc = abx__freeze(&spec, out, &rig->error);
  close(guest.fd);
  abx__transfer_free(&guest);
  return rc;
}

int store_rig_freeze(store_rig *rig, abx__changeset **out) {
  begin(rig, ABX__FILES_END);
  abx__transfer_end(&rig->script);
  int rc = store_rig_freeze_bytes(rig, rig->script.out.data, rig->script.out.len, out);
  abx__transfer_free(&rig->script);
  return rc;
}
