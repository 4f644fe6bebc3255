/* Writes the layer of a COPY, ADD or WORKDIR on the host. Its paths are resolved against the image
 * so far, so a folder is put behind a link such as /bin and does not replace it. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "build/context/context.h"
#include "core/text.h"
#include "image/tar.h"
#include "os/open.h"

enum { FLUSH_SIZE = 256 * 1024 };

typedef struct copying {
  const abx__layer_spec *spec;
  abx__source source; /* the one at hand */
  abx__job *job;
  abx__tar_entry entry;
  abx__buf pending, xattrs;
  uint64_t left; /* of the last member's content */
  abx__blob_writer blob;
  json_t *folders; /* those in this layer */
  json_t *linked;  /* where files with several names went first */
  size_t count;
} copying;

/* Where a folder's content goes. */
typedef struct place {
  copying *copy;
  const char *folder;
  bool is_new;
} place;

static bool change_symbolically(const char **at, uint32_t *mode) {
  static const char people[] = "ugoa", rights[] = "rwxXst";
  static const uint32_t whose[] = {04700, 02070, 01007, 07777};
  uint32_t bits[] = {0444, 0222, 0111, S_ISDIR(*mode) || *mode & 0111 ? 0111 : 0, 06000, 01000};
  uint32_t mask = 0;
  for (; **at && strchr(people, **at); ++*at) mask |= whose[strchr(people, **at) - people];
  if (!mask) mask = 07777;
  if (!**at || !strchr("+-=", **at)) return false;
  while (**at && strchr("+-=", **at)) {
    char sign = *(*at)++;
    uint32_t given = 0;
    for (; **at && strchr(rights, **at); ++*at) given |= bits[strchr(rights, **at) - rights];
    if (sign == '=') *mode &= ~mask;
    *mode = sign == '-' ? *mode & ~(given & mask) : *mode | (given & mask);
  }
  return true;
}

bool abx__mode_change(const char *change, uint32_t *mode) {
  if (*change && strspn(change, "01234567") == strlen(change)) {
    unsigned long bits = strtoul(change, NULL, 8);
    *mode = (*mode & S_IFMT) | (bits & 07777);
    return bits <= 07777;
  }
  while (change_symbolically(&change, mode)) {
    if (*change != ',') return !*change;
    change++;
  }
  return false;
}

static int flush(copying *self, size_t threshold, abx__error *error) {
  if (self->pending.bad) return abx__fail_memory(error);
  if (self->pending.len <= threshold) return 0;
  ABX__TRY(abx__blob_write(&self->blob, self->pending.data, self->pending.len, error));
  abx__buf_clear(&self->pending);
  return 0;
}

/* A file that has grown since it was looked at is cut short. */
static int write_data(void *user, const void *data, size_t len, abx__error *error) {
  copying *self = user;
  if (abx__job_cancelled(self->job)) return abx__fail(error, ABX_ECANCELED, "cancelled");
  abx__job_progress(self->job, "copying", self->blob.size, 0, "bytes");
  len = ABX__MIN(len, self->left);
  self->left -= len;
  abx__buf_add(&self->pending, data, len);
  return flush(self, FLUSH_SIZE, error);
}

/* Fills up with zeros the last member, its last block, and `blocks` more. */
static int end_member(copying *self, size_t blocks, abx__error *error) {
  static const uint8_t zeros[8 * ABX__TAR_BLOCK];
  self->left += abx__pax_padding(self->blob.size + self->pending.len + self->left);
  self->left += blocks * ABX__TAR_BLOCK;
  while (self->left) ABX__TRY(write_data(self, zeros, sizeof zeros, error));
  return flush(self, FLUSH_SIZE, error);
}

static int write_header(copying *self, abx__tar_entry *entry, const char *path, abx__error *error) {
  if (strstr(path, "/.wh."))
    return abx__fail(error, ABX_EINVAL, "an image cannot hold %s: layers reserve .wh. names",
                     ABX__SHOWN(path));
  if (self->spec->has_owner) {
    entry->uid = self->spec->uid;
    entry->gid = self->spec->gid;
  }
  if (S_ISDIR(entry->mode) && json_object_set_new_nocheck(self->folders, path, json_true()) < 0)
    return abx__fail_memory(error);
  self->count++;
  ABX__TRY(end_member(self, 0, error));
  entry->path = path + 1;
  abx__pax_header(&self->pending, entry);
  entry->path = NULL; /* it was borrowed */
  self->left = entry->size;
  return 0;
}

static abx__tar_entry *describe(copying *self, const abx__context_file *file, bool chmods) {
  uint32_t mode = file->mode;
  if (chmods && self->spec->mode && !S_ISLNK(mode)) abx__mode_change(self->spec->mode, &mode);
  self->entry = (abx__tar_entry){.mode = mode,
                                 .uid = file->uid,
                                 .gid = file->gid,
                                 .size = S_ISREG(mode) ? file->size : 0,
                                 .mtime = file->mtime};
  return &self->entry;
}

static int fail_kind(const char *path, const char *kind, abx__error *error) {
  return abx__fail(error, ABX_EEXIST, "%s is already %s in the image", ABX__SHOWN(path), kind);
}

/* Makes the folder named by the first `len` bytes of a resolved path, and its parents. */
static int make_folders(copying *self, const char *path, size_t len, abx__error *error) {
  char part[PATH_MAX], real[PATH_MAX];
  for (size_t end = 2; end <= len; end++) {
    if (end < len && path[end] != '/') continue;
    abx__context_file found, made = {.mode = S_IFDIR | 0755, .mtime = time(NULL)};
    snprintf(part, sizeof part, "%.*s", (int)end, path);
    if (json_object_get(self->folders, part)) continue;
    ABX__TRY(abx__context_resolve(self->spec->onto, part, real, &found, error));
    if (found.mode && !S_ISDIR(found.mode)) return fail_kind(part, "a file", error);
    if (!found.mode) ABX__TRY(write_header(self, describe(self, &made, false), part, error));
  }
  return 0;
}

static int put_file(copying *self, const char *from, const abx__context_file *file,
                    const char *target, const char *to, abx__error *error) {
  abx__context *source = self->source.all->from;
  abx__tar_entry *entry = describe(self, file, true);
  const char *first = NULL;
  if (S_ISLNK(file->mode)) entry->target = target;
  abx__buf_clear(&self->xattrs);
  if (source->xattrs) ABX__TRY(source->xattrs(source, file, &self->xattrs, error));
  if (self->xattrs.bad) return abx__fail_memory(error);
  entry->xattrs = abx__cur_of(self->xattrs.data, self->xattrs.len);
  if (S_ISREG(file->mode) && file->has_other_names) {
    char key[48];
    snprintf(key, sizeof key, "%jx:%jx", (uintmax_t)file->device, (uintmax_t)file->inode);
    if ((first = abx__json_string(self->linked, key))) {
      entry->same_as = first + 1;
      entry->size = 0;
    } else if (json_object_set_new(self->linked, key, abx__json_text(to)) < 0) {
      return abx__fail_memory(error);
    }
  }
  ABX__TRY(write_header(self, entry, to, error));
  if (!S_ISREG(file->mode) || first) return 0;
  return source->read(source, from, file, write_data, self, error);
}

static int put_child(void *user, const char *path, const abx__context_file *file,
                     const char *target, abx__error *error) {
  const place *here = user;
  copying *self = here->copy;
  abx__context *onto = here->is_new ? NULL : self->spec->onto;
  char to[PATH_MAX], real[PATH_MAX];
  abx__context_file found = {0};
  if (abx__source_excludes(&self->source, path, file)) return 0;
  ABX__TRY(abx__context_join(to, here->folder, strrchr(path, '/') + 1, error));
  int rc = onto ? onto->look(onto, to, 0, &found, real, error) : 0;
  if (rc < 0 && rc != ABX_ENOENT) return rc;
  if (!S_ISDIR(file->mode))
    return S_ISDIR(found.mode) ? fail_kind(to, "a folder", error)
                               : put_file(self, path, file, target, to, error);
  bool behind_link = S_ISLNK(found.mode);
  if (behind_link) ABX__TRY(abx__context_resolve(onto, to, real, &found, error));
  if (found.mode && !S_ISDIR(found.mode)) return fail_kind(to, "a file", error);
  place inner = {self, behind_link ? real : to, !found.mode};
  if (inner.folder[1]) ABX__TRY(put_file(self, path, file, "", inner.folder, error));
  return abx__context_each(self->source.all->from, path, file, put_child, &inner, error);
}

static int put_member(copying *self, abx__tar *tar, const char *folder, abx__error *error) {
  char name[PATH_MAX], to[PATH_MAX], real[PATH_MAX], same_as[PATH_MAX], chunk[65536];
  abx__tar_entry entry = tar->entry;
  if (entry.same_as) {
    ABX__TRY(abx__context_join(name, "/", entry.same_as, error));
    ABX__TRY(abx__context_join(same_as, folder, name + 1, error));
    entry.same_as = same_as + 1;
  }
  ABX__TRY(abx__context_join(name, "/", entry.path, error));
  ABX__TRY(abx__context_join(to, folder, name + 1, error));
  abx__context_file found = {0};
  if (S_ISDIR(entry.mode))
    ABX__TRY(abx__context_resolve(self->spec->onto, to, real, &found, error));
  const char *path = S_ISDIR(found.mode) ? real : to;
  if (!name[1] || !path[1]) return 0;
  ABX__TRY(write_header(self, &entry, path, error));
  for (ssize_t count; (count = abx__tar_read(tar, chunk, sizeof chunk, error));)
    ABX__TRY(count < 0 ? (int)count : write_data(self, chunk, (size_t)count, error));
  return 0;
}

/* 1 if it was a tar file, which goes by its content and not its name. */
static int unpack(copying *self, const char *folder, abx__error *error) {
  const abx__source *source = &self->source;
  abx__context *from = source->all->from;
  abx__tar tar;
  int fd = from->open(from, source->real, &source->file, error);
  if (fd < 0) return fd;
  int rc = abx__tar_open(&tar, self->job, abx__path_of_own_fd(fd).text, ABX__TAR_FILE, error);
  if (rc == 0) rc = abx__tar_next(&tar, error);
  bool is_tar = rc > 0;
  if (rc == ABX_EPROTO) rc = 0;
  if (is_tar) rc = make_folders(self, folder, strlen(folder), error);
  while (is_tar && rc >= 0 && (rc = put_member(self, &tar, folder, error)) == 0 &&
         (rc = abx__tar_next(&tar, error)) > 0)
    continue;
  abx__tar_close(&tar);
  close(fd);
  return rc < 0 ? abx__fail(error, rc, "%s: %s", ABX__SHOWN(source->name), error->text) : is_tar;
}

/* Where a single file called `name` goes, with the folders above it made. */
static int place_file(copying *self, const place *to, bool is_folder, const char *name,
                      char out[PATH_MAX], abx__error *error) {
  abx__context *onto = self->spec->onto;
  abx__context_file found;
  char target[PATH_MAX];
  ABX__TRY(abx__context_join(out, to->folder, is_folder ? name : "", error));
  if (onto && onto->look(onto, out, 0, &found, target, NULL) == 0 && S_ISDIR(found.mode))
    return fail_kind(out, "a folder", error);
  return make_folders(self, out, (size_t)(strrchr(out, '/') - out), error);
}

static int put_source(copying *self, place *to, bool is_folder, abx__error *error) {
  const abx__source *source = &self->source;
  const abx__context_file *file = &source->file;
  char file_path[PATH_MAX];
  json_object_clear(self->linked);
  if (S_ISDIR(file->mode)) {
    if (!is_folder && !to->is_new) return fail_kind(to->folder, "a file", error);
    if (!is_folder) {
      ABX__TRY(place_file(self, to, false, "", file_path, error));
      ABX__TRY(put_file(self, source->real, file, "", file_path, error));
    }
    return abx__context_each(source->all->from, source->real, file, put_child, to, error);
  }
  int rc = source->all->unpacks && S_ISREG(file->mode) ? unpack(self, to->folder, error) : 0;
  if (rc != 0) return rc;
  ABX__TRY(place_file(self, to, is_folder, source->name, file_path, error));
  return put_file(self, source->real, file, "", file_path, error);
}

static int put_with_parents(copying *self, const char *destination, abx__error *error) {
  char path[PATH_MAX], real[PATH_MAX];
  abx__context_file found;
  ABX__TRY(abx__context_join(path, destination, self->source.kept, error));
  ABX__TRY(abx__context_resolve(self->spec->onto, path, real, &found, error));
  bool is_folder = S_ISDIR(self->source.file.mode) && S_ISDIR(found.mode);
  return put_source(self, &(place){self, real, !found.mode}, is_folder, error);
}

static int put_sources(copying *self, const abx__sources *all, place *to, bool is_folder,
                       abx__error *error) {
  abx__source *source = &self->source;
  for (size_t i = 0; i < json_array_size(all->paths); i++) {
    ABX__TRY(abx__sources_at(all, i, source, error));
    if (abx__source_excludes(source, source->real, &source->file)) continue;
    ABX__TRY(source->kept ? put_with_parents(self, to->folder, error)
                          : put_source(self, to, is_folder, error));
  }
  return 0;
}

static int put_text(copying *self, const json_t *text, const place *to, bool is_folder,
                    abx__error *error) {
  char path[PATH_MAX];
  const char *content = abx__json_string(text, "content");
  abx__context_file file = {.mode = S_IFREG | 0644, .size = strlen(content), .mtime = time(NULL)};
  ABX__TRY(place_file(self, to, is_folder, abx__json_string(text, "name"), path, error));
  ABX__TRY(write_header(self, describe(self, &file, true), path, error));
  return write_data(self, content, file.size, error);
}

static int put_all(copying *self, abx__error *error) {
  const abx__layer_spec *spec = self->spec;
  char folder[PATH_MAX];
  abx__context_file found;
  ABX__TRY(abx__context_resolve(spec->onto, spec->destination, folder, &found, error));
  place to = {self, folder, !found.mode};
  bool is_folder = S_ISDIR(found.mode) || abx__ends_with(spec->destination, "/");
  size_t count = json_array_size(spec->texts);
  for (size_t i = 0; i < spec->source_count; i++) count += json_array_size(spec->sources[i].paths);
  if (!is_folder && count > 1)
    return abx__fail(error, ABX_EINVAL, "with several sources, the destination must end in /");
  if (is_folder) ABX__TRY(make_folders(self, folder, strlen(folder), error));
  for (size_t i = 0; i < spec->source_count; i++)
    ABX__TRY(put_sources(self, &spec->sources[i], &to, is_folder, error));
  for (size_t i = 0; i < json_array_size(spec->texts); i++)
    ABX__TRY(put_text(self, json_array_get(spec->texts, i), &to, is_folder, error));
  ABX__TRY(end_member(self, 2, error));
  return flush(self, 0, error);
}

int abx__context_copy(abx__image_store *store, const abx__layer_spec *spec,
                      char digest[ABX__DIGEST_SIZE], abx__error *error) {
  copying self = {.spec = spec, .job = store->job};
  digest[0] = 0;
  ABX__TRY(abx__blob_begin(store, &self.blob, error));
  self.folders = json_object();
  self.linked = json_object();
  int rc = self.folders && self.linked ? put_all(&self, error) : abx__fail_memory(error);
  abx__buf_free(&self.pending);
  abx__buf_free(&self.xattrs);
  json_decref(self.folders);
  json_decref(self.linked);
  if (rc == 0 && self.count) return abx__blob_finish(store, &self.blob, NULL, digest, error);
  abx__blob_abandon(&self.blob);
  return rc;
}
