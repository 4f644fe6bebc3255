/* Fuzzes an image's layers, the ext4 disk that they become, and what a box reads from that.
 *
 * Each line of the input is "KIND PATH REST", and an empty one starts the next layer. The kinds are
 * file, big file, link, hard link, directory, pipe and character device; with an extended attribute
 * a file is x and a directory X. After a line "raw", the rest is a layer as it is.
 *
 * The disk counts its links rightly, has no nameless inode, whiteout, device or attribute of
 * overlayfs, and gives the last file back. An added user takes nobody's id. */
#include "tar_writer.h"

#include <ext2fs/ext2fs.h>
#include <sys/stat.h>

#include "image/layer.h"
#include "image/stored.h"
#include "tls/ca.h"

enum { MAX_LAYERS = 4, MAX_INODES = 4096, LONGEST = 4096 };

typedef struct image {
  char paths[MAX_LAYERS][PATH_MAX];
  size_t count;
  char *last_path; /* of a file that nothing can have replaced, or NULL */
  abx__buf last_content;
} image;

static unsigned type_of(uint8_t kind) {
  static const char kinds[] = "ldXpc";
  static const unsigned types[] = {AE_IFLNK, AE_IFDIR, AE_IFDIR, AE_IFIFO, AE_IFCHR};
  const char *found = kind ? strchr(kinds, kind) : NULL;
  return found ? types[found - kinds] : AE_IFREG;
}

static void add_line(image *self, struct archive *tar, abx__cur line) {
  uint8_t kind = *take_until(&line, " ").at;
  char *path = text_of(take_until(&line, " ")), *rest = text_of(line);
  struct archive_entry *entry = tar_entry(path, type_of(kind));
  abx__buf *content = &self->last_content;
  abx__buf_clear(content);
  if (kind == 'l') archive_entry_copy_symlink(entry, rest);
  if (kind == 'h') archive_entry_copy_hardlink(entry, rest);
  if (kind == 'x' || kind == 'X') archive_entry_xattr_add_entry(entry, rest, line.at, line.left);
  for (int i = kind == 'b' ? 1000 : kind == 'f'; i > 0; i--)
    abx__buf_add(content, line.at, line.left);
  for (size_t i = 0; i < content->len; i++)
    if (content->data[i] == '|') content->data[i] = '\n';
  bool is_plain = tar_add(tar, entry, abx__cur_of(content->data, content->len)) &&
                  (kind == 'f' || kind == 'b') && !abx__ends_with(path, "/");
  free(self->last_path);
  self->last_path = is_plain ? strdup(path) : NULL;
  free(path);
  free(rest);
}

static void write_layers(image *self, abx__cur input) {
  bool surprises = false; /* these take effect out of order */
  while (input.left && self->count < MAX_LAYERS) {
    char *path = self->paths[self->count];
    require(abx__path(path, NULL, "%s/%zu.tar", scratch_folder(), self->count++) == 0);
    if (input.left >= 4 && memcmp(input.at, "raw\n", 4) == 0) {
      require(abx__write_file(path, input.at + 4, input.left - 4, false, NULL) == 0);
      surprises = true;
      break;
    }
    struct archive *tar = tar_begin(path);
    for (abx__cur line; (line = take_until(&input, "\n")).left;) {
      surprises |= *line.at == 'h' || memmem(line.at, line.left, ".wh.", 4);
      add_line(self, tar, line);
    }
    archive_write_free(tar);
  }
  if (!surprises) return;
  free(self->last_path);
  self->last_path = NULL;
}

typedef struct census {
  ext2_filsys fs;
  uint16_t names[MAX_INODES];
} census;

static int count_name(struct ext2_dir_entry *entry, int offset, int size, char *block, void *user) {
  (void)offset, (void)size, (void)block;
  census *self = user;
  int len = ext2fs_dirent_name_len(entry);
  require(entry->inode < MAX_INODES && len > 0 && !memchr(entry->name, '/', (size_t)len));
  require(len < 4 || memcmp(entry->name, ".wh.", 4) != 0);
  bool is_dots = len <= 2 && entry->name[0] == '.' && entry->name[len - 1] == '.';
  self->names[entry->inode]++;
  if (!is_dots && ext2fs_dirent_file_type(entry) == EXT2_FT_DIR)
    require(ext2fs_dir_iterate(self->fs, entry->inode, 0, NULL, count_name, self) == 0);
  return 0;
}

static int check_attribute(char *name, char *value, size_t len, void *user) {
  (void)value, (void)len, (void)user;
  require(!abx__starts_with(name, "trusted.overlay."));
  return 0;
}

static void check_inode(const census *self, ext2_ino_t number) {
  struct ext2_inode inode;
  struct ext2_xattr_handle *attributes;
  require(ext2fs_read_inode(self->fs, number, &inode) == 0);
  require(inode.i_links_count == self->names[number]);
  require(!S_ISCHR(inode.i_mode) && !S_ISBLK(inode.i_mode));
  require(ext2fs_xattrs_open(self->fs, number, &attributes) == 0);
  require(ext2fs_xattrs_read(attributes) == 0);
  ext2fs_xattrs_iterate(attributes, check_attribute, NULL);
  ext2fs_xattrs_close(&attributes);
}

static void check_disk(const char *path) {
  census self = {0};
  require(ext2fs_open2(path, "", EXT2_FLAG_64BITS, 0, 0, unix_io_manager, &self.fs) == 0);
  require(ext2fs_dir_iterate(self.fs, EXT2_ROOT_INO, 0, NULL, count_name, &self) == 0);
  uint32_t used = EXT2_FIRST_INODE(self.fs->super) - 1;
  for (ext2_ino_t number = 1; number < MAX_INODES; number++) {
    if (!self.names[number]) continue;
    check_inode(&self, number);
    used += number != EXT2_ROOT_INO;
  }
  require(used == self.fs->super->s_inodes_count - self.fs->super->s_free_inodes_count);
  ext2fs_close_free(&self.fs);
}

static void check_additions(abx__image_disk *disk, const char *name) {
  static abx__buf pem;
  static abx__stored_user user, other;
  char id[16];
  abx__error error;
  if (!worked(abx__stored_user_find(disk, name, &user, &error), &error)) return;
  require(user.home[0] == '/');
  snprintf(id, sizeof id, "%u", user.uid);
  if (user.is_added)
    require(abx__stored_user_find(disk, id, &other, NULL) == 0 && !strcmp(other.home, "/"));
  if (!pem.len) {
    abx__ca *ca = abx__ca_new();
    abx__ca_write_pem(ca, &pem);
    abx__ca_free(ca);
  }
  abx__vfs tree = {0};
  abx__additions spec = {&user,   "box", "nameserver 1", (char *)pem.data,
                         "/work", NULL,  json_object()};
  worked(abx__stored_add(disk, &spec, &tree, &error), &error);
  json_decref(spec.env);
  abx__vfs_free(&tree);
}

static void check_reading(const image *self, const char *path, abx__cur input) {
  abx__image_disk *disk;
  abx__buf content = {0};
  require(abx__image_disk_open(path, &disk, NULL) == 0);
  /* A longer path may lead through what it has itself replaced. */
  if (self->last_path && abx__image_disk_read(disk, self->last_path, &content))
    require(holds(&content, self->last_content.data, self->last_content.len));
  else
    require(!self->last_path || strchr(self->last_path, '/'));
  if (memmem(input.at, input.left, "etc", 3))
    check_additions(disk, input.left % 2 ? "agent" : "me:us");
  abx__buf_free(&content);
  abx__image_disk_close(disk);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  if (len > LONGEST) return 0;
  image self = {0};
  abx__error error;
  const char *disk = scratch_path("disk"), *paths[MAX_LAYERS];
  write_layers(&self, abx__cur_of(data, len));
  for (size_t i = 0; i < self.count; i++) paths[i] = self.paths[i];
  if (worked(abx__layers_flatten(NULL, paths, self.count, disk, &error), &error)) {
    check_disk(disk);
    check_reading(&self, disk, abx__cur_of(data, len));
    require(remove(disk) == 0);
  }
  free(self.last_path);
  abx__buf_free(&self.last_content);
  return 0;
}
