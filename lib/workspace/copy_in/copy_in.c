/* Copies a host folder onto a box's workspace disk. Each file is read once, and goes both to the
 * disk and to the baseline's pack. The host chooses every inode number and time on the disk, so it
 * knows each file's stamp without asking a guest. */
#include "workspace/copy_in/copy_in.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "core/text.h"
#include "wire/root.h"
#include "wire/transfer.h"
#include "workspace/copy_in/dependencies.h"
#include "workspace/credentials/credentials.h"
#include "workspace/file/beneath.h"
#include "workspace/git/object_format.h"
#include "workspace/sets/pack.h"
#include "workspace/sets/store.h"

enum {
  /* Far enough back that no write in the guest gets the same ctime, even to the second. */
  CTIME_AGE = 10,
};

typedef struct copying {
  abx__copier copier;
  int pack_fd;
  abx__pack pack;
  abx__table origin;
  abx__buf searched; /* the file that is being copied, if it had to be read first */
  uint64_t bytes;
  json_t *dependencies;
} copying;

int abx__copier_folder(abx__copier *copier, uint32_t parent, const char *name, uint32_t *inode) {
  abx__ext4_attributes attributes = copier->attributes;
  attributes.mode = 0755;
  return abx__ext4_folder(copier->disk, parent, name, &attributes, inode, copier->error);
}

int abx__copier_text(abx__copier *copier, uint32_t parent, const char *name, const abx__buf *text) {
  if (text->bad) return abx__fail_memory(copier->error);
  ABX__TRY(
      abx__ext4_begin_file(copier->disk, parent, name, &copier->attributes, NULL, copier->error));
  ABX__TRY(abx__ext4_write(copier->disk, text->data, text->len, copier->error));
  return abx__ext4_end_file(copier->disk, copier->error);
}

static int add_to_pack(copying *self, const void *data, size_t len) {
  const abx__scan *scan = &self->copier.scan;
  if (data) self->bytes += len;
  abx__job_progress(scan->job, "copying the workspace", ABX__MIN(self->bytes, scan->bytes),
                    scan->bytes, "bytes");
  return abx__pack_add(&self->pack, data, len, self->copier.error);
}

static int pour_hole(abx__copier *copier, abx__pack *pack, uint64_t len) {
  ABX__TRY(abx__ext4_write(copier->disk, NULL, len, copier->error));
  return pack ? abx__pack_add(pack, NULL, len, copier->error) : 0;
}

/* Reads to the end of `fd`, into the open file on the disk and `pack` unless that is NULL. */
static int pour(abx__copier *copier, int fd, const char *path, abx__pack *pack,
                const struct stat *status) {
  uint8_t piece[128 * 1024];
  const abx__scan *scan = &copier->scan;
  uint64_t size = (uint64_t)status->st_size;
  uint64_t data_end = abx__data_size(status) < size ? 0 : INT64_MAX;
  for (uint64_t done = 0;;) {
    uint64_t hole = done < data_end ? 0 : abx__find_hole(fd, done, INT64_MAX, &data_end);
    if (hole) ABX__TRY(pour_hole(copier, pack, hole));
    done += hole;
    ssize_t len = pread(fd, piece, ABX__MIN(sizeof piece, data_end - done), (off_t)done);
    if (len < 0 && errno == EINTR) continue;
    if (len < 0) return abx__fail_errno(copier->error, "cannot read %s", ABX__SHOWN(path));
    if (abx__job_cancelled(scan->job)) return abx__fail(copier->error, ABX_ECANCELED, "cancelled");
    ABX__TRY(abx__ext4_write(copier->disk, piece, (size_t)len, copier->error));
    done += (size_t)len;
    if (pack) {
      ABX__TRY(add_to_pack(ABX__OWNER(copier, copying, copier), piece, (size_t)len));
    } else if (len == sizeof piece) {
      abx__job_progress(scan->job, "copying the history", ABX__MIN(done, size), size, "bytes");
    }
    if (len == 0 || (done == size && len < (ssize_t)sizeof piece))
      return abx__ext4_end_file(copier->disk, copier->error);
  }
}

int abx__copier_file(abx__copier *copier, uint32_t parent, const char *name, const char *path) {
  struct stat status = {0};
  int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
  int rc = fd < 0 || fstat(fd, &status) != 0
               ? abx__fail_errno(copier->error, "cannot read %s", ABX__SHOWN(path))
           : !S_ISREG(status.st_mode)
               ? abx__fail(copier->error, ABX_EINVAL, "%s is not a file", ABX__SHOWN(path))
               : abx__ext4_begin_file(copier->disk, parent, name, &copier->attributes, NULL,
                                      copier->error);
  if (rc == 0) rc = pour(copier, fd, path, NULL, &status);
  abx__close(&fd);
  return rc;
}

static abx__ext4_attributes attributes_of(const abx__copier *copier, const struct stat *status) {
  abx__ext4_attributes attributes = copier->attributes;
  attributes.mode = (status->st_mode & 0777) | (S_ISDIR(status->st_mode) ? S_IRWXU : S_IRUSR);
  attributes.mtime = status->st_mtim;
  return attributes;
}

static int record(copying *self, abx__scanned *item) {
  abx__copier *copier = &self->copier;
  abx__file_entry entry = {.path = item->path};
  ABX__TRY(abx__pack_end(&self->pack, &entry.content, copier->error));
  mode_t type = item->status.st_mode & S_IFMT;
  struct stat in_guest = {
      .st_ino = item->inode,
      .st_mode = type | (type == S_IFLNK ? 0777 : attributes_of(copier, &item->status).mode),
      .st_size = (off_t)entry.content.size,
      .st_ctim = copier->attributes.ctime,
      .st_mtim = item->status.st_mtim};
  entry.guest_stamp = abx__stamp_of(&in_guest);
  entry.host_stamp = abx__settled_stamp_of(&item->status, ABX__HOST_CLOCK_MARGIN_MS);
  abx__table_add(&self->origin, &entry, false);
  entry.host_stamp = (uint64_t)(item - copier->scan.items);
  abx__table_add(&copier->by_path, &entry, false);
  return 0;
}

static int skip_unreadable(abx__copier *copier, const char *path) {
  if (errno == EACCES || errno == EPERM)
    abx__mention(&copier->scan.mentions[ABX__UNREADABLE], path);
  else if (errno != ENOENT)
    return abx__fail_errno(copier->error, "cannot read %s in the workspace", ABX__SHOWN(path));
  return 0;
}

static int copy_link(copying *self, abx__scanned *item, uint32_t parent) {
  abx__copier *copier = &self->copier;
  char target[PATH_MAX];
  ssize_t len = readlinkat(copier->scan.root_fd, item->path, target, sizeof target - 1);
  if (len < 0) return skip_unreadable(copier, item->path);
  target[len] = '\0';
  abx__ext4_attributes attributes = attributes_of(copier, &item->status);
  ABX__TRY(abx__ext4_symlink(copier->disk, parent, abx__last_name(item->path), target, &attributes,
                             &item->inode, copier->error));
  abx__pack_begin(&self->pack, ABX__MODE_LINK, (size_t)len);
  ABX__TRY(abx__pack_add(&self->pack, target, (size_t)len, copier->error));
  return record(self, item);
}

/* Returns 1 if it may go in, 0 if not, or an error. */
static int read_and_search(copying *self, const abx__scanned *item, int fd) {
  size_t size = (size_t)item->status.st_size;
  abx__buf_clear(&self->searched);
  uint8_t *room = abx__buf_reserve(&self->searched, size);
  if (!room) return abx__fail_memory(self->copier.error);
  ssize_t len = abx__read_full(fd, room, size);
  if (len < 0) return abx__fail_errno(self->copier.error, "cannot read %s", ABX__SHOWN(item->path));
  abx__buf_commit(&self->searched, (size_t)len);
  return abx__scan_admits(&self->copier.scan, item->path, &self->searched, abx__cur_of("", 0));
}

static int pour_part(void *user, const void *data, size_t len, abx__error *error) {
  copying *self = user;
  ABX__TRY(abx__ext4_write(self->copier.disk, data, len, error));
  return add_to_pack(self, data, len);
}

static int pour_searched(copying *self, const struct stat *status) {
  abx__copier *copier = &self->copier;
  if (abx__job_cancelled(copier->scan.job))
    return abx__fail(copier->error, ABX_ECANCELED, "cancelled");
  abx__content bytes =
      abx__content_of_bytes(ABX__MODE_FILE, self->searched.data, self->searched.len);
  ABX__TRY(abx__data_size(status) < bytes.size
               ? abx__content_stream_sparse(&bytes, pour_part, self, copier->error)
               : pour_part(self, bytes.data, bytes.size, copier->error));
  return abx__ext4_end_file(copier->disk, copier->error);
}

static int copy_file(copying *self, abx__scanned *item, uint32_t parent) {
  abx__copier *copier = &self->copier;
  int fd = openat(copier->scan.root_fd, item->path,
                  O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
  if (fd < 0) return skip_unreadable(copier, item->path);
  uint64_t size = (uint64_t)item->status.st_size;
  bool searches = item->needs_search && size <= ABX__MAX_SEARCHED_FILE;
  int admitted = searches ? read_and_search(self, item, fd) : 1;
  if (admitted <= 0) return close(fd), admitted;
  abx__ext4_attributes attributes = attributes_of(copier, &item->status);
  abx__pack_begin(&self->pack, abx__mode_of(item->status.st_mode), size);
  int rc = abx__ext4_begin_file(copier->disk, parent, abx__last_name(item->path), &attributes,
                                &item->inode, copier->error);
  if (rc == 0)
    rc = searches ? pour_searched(self, &item->status)
                  : pour(copier, fd, item->path, &self->pack, &item->status);
  close(fd);
  return rc < 0 ? rc : record(self, item);
}

static int copy_files(copying *self) {
  abx__copier *copier = &self->copier;
  abx__scanned *items = copier->scan.items;
  for (size_t i = 1; i < copier->scan.count; i++) {
    abx__scanned *item = &items[i];
    uint32_t parent = items[item->parent].inode;
    if (S_ISDIR(item->status.st_mode)) {
      abx__ext4_attributes attributes = attributes_of(copier, &item->status);
      ABX__TRY(abx__ext4_folder(copier->disk, parent, abx__last_name(item->path), &attributes,
                                &item->inode, copier->error));
    } else {
      ABX__TRY((S_ISLNK(item->status.st_mode) ? copy_link : copy_file)(self, item, parent));
    }
  }
  abx__table_sort(&self->origin);
  abx__table_sort(&copier->by_path);
  ABX__TRY(abx__table_check(&copier->by_path, copier->error));
  return abx__pack_flush(&self->pack, copier->error);
}

static int start_store(copying *self) {
  abx__copier *copier = &self->copier;
  const abx__copy_spec *spec = copier->spec;
  char path[PATH_MAX];
  ABX__TRY(abx__remove_tree(copier->draft, copier->error));
  ABX__TRY(abx__path(path, copier->error, "%s/sets", copier->draft));
  ABX__TRY(abx__make_folders(path, 0700, copier->error));
  ABX__TRY(abx__path(path, copier->error, "%s/pack", copier->draft));
  if ((self->pack_fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) < 0)
    return abx__fail_errno(copier->error, "cannot make %s", ABX__SHOWN(path));
  ABX__TRY(abx__pack_open(&self->pack, self->pack_fd, copier->error));
  ABX__TRY(abx__path(path, copier->error, "%s/disk", copier->draft));
  abx__ext4_attributes top = copier->attributes;
  top.mode = 0755;
  ABX__TRY(abx__ext4_create(path, spec->disk_size, &top, &copier->disk, copier->error));
  uint32_t *inode = &copier->scan.items[0].inode;
  *inode = ABX__EXT4_ROOT;
  if (!json_array_size(self->dependencies)) return 0;
  ABX__TRY(abx__ext4_xattr(copier->disk, ABX__EXT4_ROOT, ABX__LAYER_MARK, "1", 1, copier->error));
  ABX__TRY(abx__copier_folder(copier, ABX__EXT4_ROOT, ABX__LAYER_WORK, NULL));
  return abx__copier_folder(copier, ABX__EXT4_ROOT, ABX__LAYER_UPPER, inode);
}

static int finish_store(copying *self, json_t *repositories) {
  abx__copier *copier = &self->copier;
  const abx__copy_spec *spec = copier->spec;
  const char *draft = copier->draft;
  abx__error *error = copier->error;
  ABX__TRY(abx__ext4_finish(copier->disk, error));
  ABX__TRY(abx__store_save_table(draft, "origin", &self->origin, self->pack_fd, false, error));
  ABX__TRY(abx__store_save_table(draft, "moved", &(abx__table){0}, self->pack_fd, false, error));
  ABX__TRY(abx__store_save_rules(draft, &copier->scan.rules, error));
  ABX__TRY(abx__store_set_current(draft, true, error));
  json_t *facts = json_pack("{so sb sI sI sb sO so}", "root", abx__json_text(spec->root), "sha256",
                            abx__uses_sha256(spec->root), "uid", (json_int_t)spec->uid, "copied_at",
                            (json_int_t)copier->attributes.ctime.tv_sec, "read_only",
                            spec->settings->read_only, "repositories", repositories, "exclude",
                            abx__strings_to_json(spec->settings->exclude));
  bool whole = facts && (!json_array_size(self->dependencies) ||
                         json_object_set(facts, "dependencies", self->dependencies) == 0);
  int rc = whole ? abx__store_save_facts(draft, facts, false, error) : abx__fail_memory(error);
  json_decref(facts);
  if (rc == 0 && rename(draft, spec->store) != 0)
    rc = abx__fail_errno(error, "cannot make %s", ABX__SHOWN(spec->store));
  return rc;
}

static int run(copying *self, json_t *repositories) {
  abx__copier *copier = &self->copier;
  abx__scan *scan = &copier->scan;
  ABX__TRY(abx__scan_run(scan, copier->error));
  if (scan->bytes > copier->spec->disk_size)
    return abx__fail(copier->error, ABX_ELIMIT,
                     "the workspace holds %s, and the box's disk %s; raise `disk`, or leave some "
                     "out with workspace.exclude",
                     ABX__SIZE_TEXT(scan->bytes), ABX__SIZE_TEXT(copier->spec->disk_size));
  ABX__TRY(abx__find_dependencies(scan, &self->dependencies, copier->error));
  ABX__TRY(start_store(self));
  ABX__TRY(copy_files(self));
  abx__scan_report(scan, copier->spec->told);
  for (size_t i = 0; i < scan->count; i++)
    if (scan->items[i].repository)
      ABX__TRY(abx__copy_repository(copier, &scan->items[i], repositories));
  return finish_store(self, repositories);
}

int abx__copy_in(const abx__copy_spec *spec, abx__error *error) {
  struct timespec stamp = {.tv_sec = time(NULL) - CTIME_AGE};
  copying self = {.copier = {.spec = spec,
                             .scan = {spec->job, spec->folders, spec->root, spec->settings,
                                      spec->asker, .root_fd = -1},
                             .attributes = {0644, spec->uid, spec->gid, stamp, stamp},
                             .error = error},
                  .pack_fd = -1};
  ABX__TRY(abx__path(self.copier.draft, error, "%s.new", spec->store));
  json_t *repositories = json_array();
  int rc = repositories ? run(&self, repositories) : abx__fail_memory(error);
  json_decref(repositories);
  json_decref(self.dependencies);
  abx__ext4_free(self.copier.disk);
  abx__pack_free(&self.pack);
  abx__close(&self.pack_fd);
  abx__buf_free(&self.searched);
  abx__table_free(&self.origin);
  abx__table_free(&self.copier.by_path);
  abx__scan_free(&self.copier.scan);
  if (rc < 0) abx__remove_tree(self.copier.draft, NULL);
  return rc;
}
