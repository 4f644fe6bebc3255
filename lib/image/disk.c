/* Reads files and folders from a stored image's ext4 disk. */
#include "image/disk.h"

#include <ext2fs/ext2fs.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "core/fs.h"
#include "core/text.h"

enum { MAX_LINKS = 40 };

struct abx__image_disk {
  ext2_filsys fs;
};

int abx__image_disk_open(const char *path, abx__image_disk **out, abx__error *error) {
  abx__image_disk *disk = calloc(1, sizeof *disk);
  if (!(*out = disk)) return abx__fail_memory(error);
  /* libext2fs would take what follows a '?' for options, unless it is given some. */
  if (ext2fs_open2(path, "", EXT2_FLAG_64BITS, 0, 0, unix_io_manager, &disk->fs) == 0) return 0;
  free(disk);
  *out = NULL;
  return abx__fail(error, ABX_EPROTO,
                   "the image's disk is damaged; remove %s to have it made again",
                   ABX__SHOWN(path));
}

void abx__image_disk_close(abx__image_disk *disk) {
  if (disk) ext2fs_close_free(&disk->fs);
  free(disk);
}

static bool read_content(abx__image_disk *disk, uint32_t inode, void *out, size_t len) {
  ext2_file_t file;
  unsigned got = 0;
  if (ext2fs_file_open(disk->fs, inode, 0, &file) != 0) return false;
  bool whole = ext2fs_file_read(file, out, (unsigned)len, &got) == 0 && got == len;
  ext2fs_file_close(file);
  return whole;
}

static bool read_link(abx__image_disk *disk, uint32_t inode, char out[PATH_MAX]) {
  struct ext2_inode node;
  if (ext2fs_read_inode(disk->fs, inode, &node) != 0 || node.i_size >= PATH_MAX) return false;
  out[node.i_size] = '\0';
  if (node.i_size >= sizeof node.i_block) return read_content(disk, inode, out, node.i_size);
  memcpy(out, node.i_block, node.i_size);
  return true;
}

static void describe(abx__image_disk *disk, uint32_t inode, abx__image_file *out) {
  struct ext2_inode node = {0};
  out->inode = inode && ext2fs_read_inode(disk->fs, inode, &node) == 0 ? inode : 0;
  out->mode = node.i_mode;
  out->uid = node.i_uid | (uint32_t)node.osd2.linux2.l_i_uid_high << 16;
  out->gid = node.i_gid | (uint32_t)node.osd2.linux2.l_i_gid_high << 16;
}

static void start_at_root(abx__image_disk *disk, abx__image_file *at) {
  at->path[0] = '\0';
  describe(disk, EXT2_ROOT_INO, at);
}

bool abx__image_disk_find(abx__image_disk *disk, const char *path, bool follow,
                          abx__image_file *out) {
  char pending[PATH_MAX], next[PATH_MAX], target[PATH_MAX];
  size_t links = 0;
  if (abx__path(pending, NULL, "%s", path) < 0) return false;
  start_at_root(disk, out);
  for (char *rest = pending, *name; (name = strsep(&rest, "/"));) {
    if (!*name || strcmp(name, ".") == 0) continue;
    if (out->inode && !S_ISDIR(out->mode)) return false;
    size_t len = strlen(out->path), name_len = strlen(name);
    uint32_t parent = out->inode;
    ext2_ino_t child = 0;
    if (name_len > NAME_MAX || len + name_len + 2 > PATH_MAX) return false;
    if (parent && ext2fs_lookup(disk->fs, parent, name, (int)name_len, NULL, &child) != 0)
      child = 0;
    describe(disk, child, out);
    if (strcmp(name, "..") == 0) {
      if (!parent) return false;
      if (len) *strrchr(out->path, '/') = '\0';
    } else if (!S_ISLNK(out->mode) || (!rest && !follow)) {
      out->path[len] = '/';
      memcpy(out->path + len + 1, name, name_len + 1);
    } else {
      if (++links > MAX_LINKS || !read_link(disk, child, target) ||
          abx__path(next, NULL, "%s%s%s", target, rest ? "/" : "", rest ? rest : "") < 0)
        return false;
      rest = memcpy(pending, next, strlen(next) + 1);
      *target == '/' ? start_at_root(disk, out) : describe(disk, parent, out);
    }
  }
  return true;
}

bool abx__image_disk_has_program(abx__image_disk *disk, const char *path) {
  abx__image_file file;
  return abx__image_disk_find(disk, path, true, &file) && S_ISREG(file.mode) && file.mode & 0111;
}

bool abx__image_disk_read(abx__image_disk *disk, const char *path, abx__buf *out) {
  abx__image_file file;
  struct ext2_inode node;
  if (!abx__image_disk_find(disk, path, true, &file) || !S_ISREG(file.mode)) return false;
  out->bad |= ext2fs_read_inode(disk->fs, file.inode, &node) != 0 || node.i_size_high;
  uint8_t *room = out->bad ? NULL : abx__buf_reserve(out, (size_t)node.i_size + 1);
  if (room && read_content(disk, file.inode, room, node.i_size))
    abx__buf_commit(out, node.i_size);
  else
    out->bad = true;
  return true;
}
