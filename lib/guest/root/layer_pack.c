/* Sends a build step's upper folder as a pax archive, with overlayfs's whiteouts turned into OCI's
 * and the box's roots cut out of any text that holds them. */
#include <dirent.h>
#include <fcntl.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "guest/root/layer.h"
#include "wire/pax.h"

#define CERTIFICATE_END "-----END CERTIFICATE-----\n"

enum { BLOCK = ABX__TAR_BLOCK, MAX_SEARCHED = 4 << 20 };

typedef struct packer {
  FILE *out;
  const char *roots;
  void *linked; /* a tree of first_name */
  abx__buf xattrs, header, text, original;
  abx__error *error;
} packer;

typedef struct first_name {
  ino_t inode;
  char path[];
} first_name;

static void pad(packer *self, uint64_t size) {
  static const char zeros[BLOCK];
  fwrite(zeros, 1, abx__pax_padding(size), self->out);
}

/* With the attributes that add_xattrs() has gathered. */
static void put_header(packer *self, abx__tar_entry entry, const struct stat *file) {
  entry.mode = file->st_mode;
  entry.uid = file->st_uid;
  entry.gid = file->st_gid;
  entry.size = S_ISREG(file->st_mode) && !entry.same_as ? (uint64_t)file->st_size : 0;
  entry.mtime = file->st_mtime;
  entry.xattrs = abx__cur_of(self->xattrs.data, self->xattrs.len);
  abx__pax_header(&self->header, &entry);
  fwrite(self->header.data, 1, self->header.len, self->out);
  abx__buf_consume(&self->header, self->header.len);
  abx__buf_consume(&self->xattrs, self->xattrs.len);
}

static int put_whiteout(packer *self, const char *folder, const char *name) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, self->error, "%s/.wh.%s", folder, name));
  put_header(self, (abx__tar_entry){path}, &(struct stat){0});
  return 0;
}

static void add_xattrs(packer *self, const char *path) {
  static char names[65536], value[65536];
  ssize_t len = llistxattr(path, names, sizeof names);
  for (const char *name = names; len > 0 && name < names + len; name += strlen(name) + 1) {
    if (abx__starts_with(name, "trusted.overlay.")) continue;
    ssize_t size = lgetxattr(path, name, value, sizeof value);
    if (size < 0) continue;
    abx__buf_string(&self->xattrs, name);
    abx__buf_blob(&self->xattrs, value, (size_t)size);
  }
}

/* What was appended to a bundle came with a line end before it. */
static void cut(abx__buf *text, const char *part, size_t len, bool with_line_before) {
  for (uint8_t *at; (at = memmem(text->data, text->len, part, len));) {
    uint8_t *end = at + len;
    if (with_line_before && at > text->data && at[-1] == '\n') at--;
    memmove(at, end, text->len - (size_t)(end - text->data));
    text->len -= (size_t)(end - at);
  }
}

/* Whether the file held the roots; then `text` is the rest of it. The first is the box's CA. */
static bool scrub(packer *self, int fd, size_t size) {
  const char *end = strstr(self->roots, CERTIFICATE_END);
  size_t first_len = end ? (size_t)(end - self->roots) + strlen(CERTIFICATE_END) : SIZE_MAX;
  if (size < first_len || size > MAX_SEARCHED) return false;
  abx__buf_clear(&self->text);
  uint8_t *data = abx__buf_reserve(&self->text, size);
  if (!data || pread(fd, data, ABX__MIN(size, BLOCK), 0) < 0 ||
      memchr(data, 0, ABX__MIN(size, BLOCK)) || pread(fd, data, size, 0) != (ssize_t)size ||
      !memmem(data, size, self->roots, first_len) || memchr(data, 0, size))
    return false;
  abx__buf_commit(&self->text, size);
  cut(&self->text, self->roots, strlen(self->roots), true);
  cut(&self->text, self->roots, first_len, false);
  return true;
}

static bool is_as_in_image(packer *self, const char *path, const struct stat *file) {
  char original[PATH_MAX];
  struct stat was;
  abx__buf_clear(&self->original);
  return abx__path(original, NULL, GUEST_LAYER_IMAGE "/%s", path) == 0 &&
         lstat(original, &was) == 0 && was.st_mode == file->st_mode && was.st_uid == file->st_uid &&
         was.st_gid == file->st_gid && abx__read_file(original, &self->original, NULL) == 0 &&
         self->original.len == self->text.len &&
         (!self->text.len || memcmp(self->original.data, self->text.data, self->text.len) == 0);
}

static int put_regular(packer *self, const char *path, struct stat *file, bool image_shows) {
  static char chunk[128 * 1024];
  int fd = file->st_size ? open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC) : -1;
  if (fd < 0 && file->st_size) return abx__fail_errno(self->error, "cannot read %s", path + 1);
  if (scrub(self, fd, (size_t)file->st_size)) {
    close(fd);
    if (image_shows && file->st_nlink == 1 && is_as_in_image(self, path, file)) {
      abx__buf_consume(&self->xattrs, self->xattrs.len);
      return 0;
    }
    file->st_size = (off_t)self->text.len;
    put_header(self, (abx__tar_entry){path}, file);
    fwrite(self->text.data, 1, self->text.len, self->out);
  } else {
    put_header(self, (abx__tar_entry){path}, file);
    for (size_t left = (size_t)file->st_size, len; left; left -= len) {
      len = ABX__MIN(left, sizeof chunk);
      if (abx__read_full(fd, chunk, len) != (ssize_t)len)
        return abx__fail(self->error, ABX_ESYS, "cannot read all of %s", path + 1);
      fwrite(chunk, 1, len, self->out);
    }
    abx__close(&fd);
  }
  pad(self, (uint64_t)file->st_size);
  return 0;
}

static int by_inode(const void *a, const void *b) {
  ino_t left = ((const first_name *)a)->inode, right = ((const first_name *)b)->inode;
  return (left > right) - (left < right);
}

/* 1 if the file has been sent under another name. */
static int put_hard_link(packer *self, const char *path, const struct stat *file) {
  first_name *name = malloc(sizeof *name + strlen(path) + 1), **found;
  if (!name) return abx__fail_memory(self->error);
  name->inode = file->st_ino;
  memcpy(name->path, path, strlen(path) + 1);
  if ((found = tsearch(name, &self->linked, by_inode)) && *found == name) return 0;
  free(name);
  if (!found) return abx__fail_memory(self->error);
  put_header(self, (abx__tar_entry){path, .same_as = (*found)->path}, file);
  return 1;
}

static int put_folder(packer *self, const char *folder, bool image_shows);

static int put_entry(packer *self, const char *folder, const char *name, bool image_shows) {
  char path[PATH_MAX], target[PATH_MAX] = "";
  struct stat file;
  ABX__TRY(abx__path(path, self->error, "%s/%s", folder, name));
  if (!strcmp(path, "./dev") || !strcmp(path, "./proc") || !strcmp(path, "./sys")) return 0;
  if (abx__starts_with(name, ".wh."))
    return abx__fail(self->error, ABX_EINVAL, "an image cannot hold %s: layers reserve .wh. names",
                     path + 1);
  if (lstat(path, &file) < 0 ||
      (S_ISLNK(file.st_mode) && readlink(path, target, sizeof target - 1) < 0))
    return abx__fail_errno(self->error, "cannot read %s", path + 1);
  /* overlayfs's whiteout is a device. Real ones and sockets are left out, which comes to the same.
   */
  if (S_ISCHR(file.st_mode) || S_ISBLK(file.st_mode) || S_ISSOCK(file.st_mode))
    return put_whiteout(self, folder, name);
  int rc = !S_ISDIR(file.st_mode) && file.st_nlink > 1 ? put_hard_link(self, path, &file) : 0;
  if (rc != 0) return rc;
  add_xattrs(self, path);
  if (S_ISREG(file.st_mode)) return put_regular(self, path, &file, image_shows);
  put_header(self, (abx__tar_entry){path, target}, &file);
  if (!S_ISDIR(file.st_mode)) return 0;
  bool is_opaque = lgetxattr(path, "trusted.overlay.opaque", target, 1) == 1 && target[0] == 'y';
  if (is_opaque) ABX__TRY(put_whiteout(self, path, ".wh..opq"));
  return put_folder(self, path, image_shows && !is_opaque);
}

static int put_folder(packer *self, const char *folder, bool image_shows) {
  struct dirent **entries;
  int count = scandir(folder, &entries, NULL, alphasort), rc = 0;
  if (count < 0) return abx__fail_errno(self->error, "cannot list %s", folder + 1);
  for (int i = 0; i < count; i++) {
    const char *name = entries[i]->d_name;
    if (rc >= 0 && strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
      rc = put_entry(self, folder, name, image_shows);
    free(entries[i]);
  }
  free(entries);
  return rc < 0 ? rc : 0;
}

static int pack(abx__cur request, int fd, abx__error *error) {
  static char buffer[128 * 1024], end[2 * BLOCK];
  static packer self;
  self = (packer){.out = fdopen(fd, "w"), .error = error};
  ABX__TRY(guest_layer_unmount(error));
  ABX__TRY(guest_layer_open(&request, &self.roots, error));
  if (!self.out || setvbuf(self.out, buffer, _IOFBF, sizeof buffer) || chdir(GUEST_LAYER_UPPER) < 0)
    return abx__fail_errno(error, "cannot read the step's layer");
  ABX__TRY(put_folder(&self, ".", true));
  fwrite(end, 1, sizeof end, self.out);
  if (self.xattrs.bad || self.header.bad || self.text.bad) return abx__fail_memory(error);
  return fflush(self.out) || ferror(self.out) ? abx__fail_errno(error, "cannot send the layer") : 0;
}

GUEST_SERVICE(layer_pack, .name = "layer_pack", .run = pack);
