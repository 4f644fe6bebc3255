/* Reads an image's disk as a build context. The host made it, and guests only ever had it
 * read-only. */
#include <ext2fs/ext2fs.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "build/context/context.h"
#include "core/text.h"

typedef struct disk_context {
  abx__context base;
  ext2_filsys fs;
  uint8_t chunk[128 * 1024];
} disk_context;

static int check(errcode_t code, abx__error *error) {
  if (!code) return 0;
  return abx__fail(error, ABX_EPROTO, "cannot read an image's disk (ext2fs error %ld)", (long)code);
}

static int read_file(abx__context *base, const char *path, const abx__context_file *file,
                     abx__context_sink sink, void *user, abx__error *error) {
  (void)path;
  disk_context *self = (disk_context *)base;
  ext2_file_t handle;
  ABX__TRY(check(ext2fs_file_open(self->fs, (ext2_ino_t)file->inode, 0, &handle), error));
  int rc = 0;
  for (uint64_t left = file->size; rc == 0 && left;) {
    unsigned len = (unsigned)ABX__MIN(left, sizeof self->chunk), count = 0;
    rc = check(ext2fs_file_read(handle, self->chunk, len, &count), error);
    if (rc == 0) rc = count < len ? check(EXT2_ET_SHORT_READ, error) : 0;
    if (rc == 0) rc = sink(user, self->chunk, len, error);
    left -= len;
  }
  ext2fs_file_close(handle);
  return rc;
}

/* Gives a copy that has no name, beside the disk. */
static int open_file(abx__context *base, const char *path, const abx__context_file *file,
                     abx__error *error) {
  char copy[PATH_MAX];
  ABX__TRY(abx__path(copy, error, "%s.XXXXXX", ((disk_context *)base)->fs->device_name));
  int fd = mkostemp(copy, O_CLOEXEC);
  if (fd < 0) return abx__fail_errno(error, "cannot write %s", ABX__SHOWN(copy));
  unlink(copy);
  abx__file_sink sink = {fd, "cannot copy a file"};
  int rc = read_file(base, path, file, abx__file_sink_write, &sink, error);
  if (rc < 0) close(fd);
  return rc < 0 ? rc : fd;
}

static int keep_target(void *target, const void *data, size_t len, abx__error *error) {
  (void)error;
  memcpy(target, data, len);
  return 0;
}

static int look(abx__context *base, const char *path, uint64_t hint, abx__context_file *out,
                char target[PATH_MAX], abx__error *error) {
  ext2_filsys fs = ((disk_context *)base)->fs;
  ext2_ino_t number = hint ? (ext2_ino_t)hint : EXT2_ROOT_INO;
  struct ext2_inode inode;
  for (const char *at = path; !hint && at[0] && at[1];) {
    size_t len = strcspn(++at, "/");
    errcode_t code = ext2fs_lookup(fs, number, at, (int)len, NULL, &number);
    if (code == EXT2_ET_FILE_NOT_FOUND || code == EXT2_ET_NO_DIRECTORY) return ABX_ENOENT;
    ABX__TRY(check(code, error));
    at += len;
  }
  ABX__TRY(check(ext2fs_read_inode(fs, number, &inode), error));
  *out = (abx__context_file){.mode = inode.i_mode,
                             .uid = inode.i_uid | (uint32_t)inode.osd2.linux2.l_i_uid_high << 16,
                             .gid = inode.i_gid | (uint32_t)inode.osd2.linux2.l_i_gid_high << 16,
                             .size = EXT2_I_SIZE(&inode),
                             .inode = number,
                             .mtime = inode.i_mtime,
                             .has_other_names = inode.i_links_count > 1};
  target[0] = 0;
  if (!S_ISLNK(out->mode)) return 0;
  if (out->size >= PATH_MAX) return check(EXT2_ET_FILE_TOO_BIG, error);
  target[out->size] = 0;
  return out->size < sizeof inode.i_block ? keep_target(target, inode.i_block, out->size, error)
                                          : read_file(base, path, out, keep_target, target, error);
}

typedef struct listing {
  json_t *names;
  bool bad;
} listing;

static int add_name(struct ext2_dir_entry *entry, int offset, int size, char *block, void *user) {
  (void)offset, (void)size, (void)block;
  listing *self = user;
  char name[EXT2_NAME_LEN + 1] = "";
  memcpy(name, entry->name, (size_t)ext2fs_dirent_name_len(entry));
  if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
    self->bad |= json_object_set_new_nocheck(self->names, name, json_integer(entry->inode)) < 0;
  return 0;
}

static int list(abx__context *base, const char *path, const abx__context_file *folder,
                json_t *names, abx__error *error) {
  (void)path;
  listing state = {.names = names};
  ext2_filsys fs = ((disk_context *)base)->fs;
  ABX__TRY(
      check(ext2fs_dir_iterate(fs, (ext2_ino_t)folder->inode, 0, NULL, add_name, &state), error));
  return state.bad ? abx__fail_memory(error) : 0;
}

static int add_xattr(char *name, char *value, size_t len, void *out) {
  /* On the disk, an access list is not in the form that a layer has. */
  if (abx__starts_with(name, "system.")) return 0;
  abx__buf_string(out, name);
  abx__buf_blob(out, value, len);
  return 0;
}

static int xattrs(abx__context *base, const abx__context_file *file, abx__buf *out,
                  abx__error *error) {
  struct ext2_xattr_handle *handle;
  ext2_filsys fs = ((disk_context *)base)->fs;
  ABX__TRY(check(ext2fs_xattrs_open(fs, (ext2_ino_t)file->inode, &handle), error));
  errcode_t code = ext2fs_xattrs_read(handle);
  if (!code) code = ext2fs_xattrs_iterate(handle, add_xattr, out);
  ext2fs_xattrs_close(&handle);
  return check(code, error);
}

static void close_context(abx__context *base) {
  ext2fs_close_free(&((disk_context *)base)->fs);
  free(base);
}

int abx__context_of_disk(abx__job *job, const char *disk, abx__context **out, abx__error *error) {
  disk_context *self = calloc(1, sizeof *self);
  if (!self) return abx__fail_memory(error);
  self->base = (abx__context){.job = job,
                              .what = "that stage or image",
                              .look = look,
                              .list = list,
                              .read = read_file,
                              .xattrs = xattrs,
                              .open = open_file,
                              .close = close_context};
  /* Empty options keep libext2fs from reading a "?" in the path as the start of options. */
  int rc = check(ext2fs_open2(disk, "", EXT2_FLAG_64BITS, 0, 0, unix_io_manager, &self->fs), error);
  if (rc < 0) free(self);
  *out = rc < 0 ? NULL : &self->base;
  return rc;
}
