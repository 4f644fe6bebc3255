/* Finds the files of /etc that are as their packages shipped them. Checking them takes longer than
 * a start, so they are kept in one file of the cache until dpkg's database changes. The guest gets
 * those copies, and so never what someone writes into the originals later. */
#include "image/host_packages.h"

#include <dirent.h>
#include <glob.h>
#include <mbedtls/md.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/encode.h"
#include "core/fs.h"
#include "core/hash.h"
#include "core/json.h"
#include "core/text.h"
#include "loop/cache.h"
#include "workspace/credentials/credentials.h"

#define STATUS "/var/lib/dpkg/status"
#define PREFIX "shipped-"

enum { FORMAT = 2, KEPT = 2, MAX_FILE = 256 * 1024, MD5_SIZE = 16 };

/* The image has the first two live, and only the `apt` profile gives archives. The last only asks
 * packages' questions early, which takes seconds. */
static const char *const passed_over[] = {"/etc/alternatives/", "/etc/ssl/certs/",
                                          "/etc/apt/sources.list.d/",
                                          "/etc/apt/apt.conf.d/70debconf"};

typedef struct survey {
  abx__buf records;        /* each is a u8 abx__vfs_kind, a path, a u32 mode and a blob */
  json_t *files, *folders; /* their keys are the paths that have a record */
} survey;

bool abx__host_has_dpkg(void) { return access(STATUS, R_OK) == 0; }

bool abx__is_reachable_by_all(const char *path) {
  char above[PATH_MAX];
  struct stat info;
  for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/'))
    if (abx__path(above, NULL, "%.*s", (int)(slash - path), path) < 0 || stat(above, &info) != 0 ||
        !(info.st_mode & S_IXOTH))
      return false;
  return true;
}

static void record(survey *self, abx__vfs_kind kind, const char *path, uint32_t mode,
                   abx__cur content) {
  for (size_t i = 0; i < ABX__COUNT(passed_over); i++)
    if (abx__starts_with(path, passed_over[i])) return;
  abx__buf_u8(&self->records, (uint8_t)kind);
  abx__buf_string(&self->records, path);
  abx__buf_u32(&self->records, mode);
  abx__buf_blob(&self->records, content.at, content.left);
  json_t *known = kind == ABX__VFS_FOLDER ? self->folders : self->files;
  self->records.bad |= json_object_set_new_nocheck(known, path, json_true()) < 0;
}

static bool has_md5(const abx__buf *content, const char *wanted) {
  uint8_t digest[MD5_SIZE];
  char hex[2 * MD5_SIZE + 1];
  const mbedtls_md_info_t *md5 = mbedtls_md_info_from_type(MBEDTLS_MD_MD5);
  if (!md5 || mbedtls_md(md5, content->data, content->len, digest) != 0) return false;
  abx__hex(hex, digest, sizeof digest);
  return abx__starts_with(wanted, hex);
}

/* The database lists each configuration file as " PATH MD5". */
static void visit_status_line(survey *self, char *line) {
  char *path = line + 1, *space = abx__starts_with(line, " /etc/") ? strchr(path, ' ') : NULL;
  struct stat info;
  if (!space) return;
  *space = '\0';
  if (lstat(path, &info) != 0 || !S_ISREG(info.st_mode) || !(info.st_mode & S_IROTH) ||
      !abx__is_reachable_by_all(path))
    return;
  abx__buf content = {.max = MAX_FILE};
  /* A site's own package could ship a token. */
  if (abx__read_file(path, &content, &(abx__error){0}) == 0 && has_md5(&content, space + 1) &&
      !abx__holds_credential(content.len ? (char *)content.data : "", content.len))
    record(self, ABX__VFS_FILE, path, info.st_mode & 0755, abx__cur_of(content.data, content.len));
  abx__buf_free(&content);
}

static void visit_listed_path(survey *self, char *path) {
  struct stat info;
  if ((abx__path_within(path, "/etc") || abx__path_within(path, "/var")) &&
      !json_object_get(self->folders, path) && lstat(path, &info) == 0 && S_ISDIR(info.st_mode))
    record(self, ABX__VFS_FOLDER, path, info.st_mode & S_ISVTX ? 01777 : 0755, abx__cur_of("", 0));
}

static void visit_lines(survey *self, const char *file, void (*visit)(survey *, char *)) {
  abx__buf text = {0};
  if (abx__read_file(file, &text, &(abx__error){0}) == ABX_ENOMEM) self->records.bad = true;
  for (char *rest = (char *)text.data, *line; (line = strsep(&rest, "\n"));) visit(self, line);
  abx__buf_free(&text);
}

/* Packages switch their parts on with links, as in /etc/fonts/conf.d. */
static void visit_links(survey *self, const char *folder) {
  char path[PATH_MAX], text[PATH_MAX], real[PATH_MAX];
  DIR *listing = abx__path_within(folder, "/etc") ? opendir(folder) : NULL;
  for (const struct dirent *entry; listing && (entry = readdir(listing));) {
    ssize_t len = abx__path(path, NULL, "%s/%s", folder, entry->d_name) < 0
                      ? -1
                      : readlink(path, text, sizeof text);
    if (len > 0 && abx__is_reachable_by_all(path) && realpath(path, real) &&
        (abx__path_within(real, "/usr") || json_object_get(self->files, real) ||
         json_object_get(self->folders, real)))
      record(self, ABX__VFS_LINK, path, 0777, abx__cur_of(text, (size_t)len));
  }
  if (listing) closedir(listing);
}

static abx__buf take_survey(void) {
  survey self = {.files = json_object(), .folders = json_object()};
  glob_t lists = {0};
  const char *folder;
  json_t *unused;
  self.records.bad = glob("/var/lib/dpkg/info/*.list", 0, NULL, &lists) == GLOB_NOSPACE;
  for (size_t i = 0; i < lists.gl_pathc; i++)
    visit_lines(&self, lists.gl_pathv[i], visit_listed_path);
  globfree(&lists);
  visit_lines(&self, STATUS, visit_status_line);
  json_object_foreach(self.folders, folder, unused) visit_links(&self, folder);
  json_decref(self.files);
  json_decref(self.folders);
  return self.records;
}

/* With no tree, it only checks that the records are whole. */
static bool add_records(abx__vfs *tree, const abx__buf *records) {
  abx__cur rest = abx__cur_of(records->data, records->len);
  while (rest.left > 0 && !rest.bad) {
    uint8_t kind = abx__cur_u8(&rest);
    const char *path = abx__cur_string(&rest);
    uint32_t mode = abx__cur_u32(&rest);
    abx__cur content = abx__cur_blob(&rest);
    rest.bad |= *path != '/' || kind > ABX__VFS_LINK;
    if (!tree || !abx__vfs_is_free(tree, path)) continue;
    abx__vfs_entry *added = kind == ABX__VFS_FOLDER
                                ? abx__vfs_folder(tree, path, mode)
                                : abx__vfs_file(tree, path, content.at, content.left);
    if (added) added->kind = kind, added->mode = mode;
  }
  return records->len > 0 && !rest.bad;
}

int abx__host_add_shipped(abx__vfs *tree, const char *cache, abx__error *error) {
  char folder[PATH_MAX], path[PATH_MAX], digest[ABX__HASH_HEX_SIZE];
  struct stat info;
  if (stat(STATUS, &info) != 0) return 0;
  const int64_t stamp[] = {FORMAT, (int64_t)info.st_ino, info.st_size, info.st_ctim.tv_sec,
                           info.st_ctim.tv_nsec};
  abx__hash_hex(stamp, sizeof stamp, digest);
  ABX__TRY(abx__path(folder, error, "%s/lookups", cache));
  ABX__TRY(abx__path(path, error, "%s/" PREFIX "%.24s", folder, digest));
  abx__buf records = {0};
  abx__error ignored; /* without a cache, a start is only slower */
  if (abx__read_file(path, &records, &ignored) < 0 || !add_records(NULL, &records)) {
    abx__buf_free(&records);
    records = take_survey();
    abx__cache_trim(folder, PREFIX, KEPT - 1);
    if (!records.bad && abx__make_folders(folder, 0700, &ignored) == 0)
      abx__write_file(path, records.data, records.len, true, &ignored);
  }
  if (!records.bad) add_records(tree, &records);
  bool failed = records.bad || tree->bad;
  abx__buf_free(&records);
  return failed ? abx__fail_memory(error) : 0;
}
