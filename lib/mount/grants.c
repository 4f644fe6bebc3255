/* Jails a mount's helper, and notices when it needs a new jail. */
#include "mount/grants.h"

#include <dirent.h>
#include <stdlib.h>

#include "core/fs.h"
#include "mount/host.h"
#include "mount/serve.h"
#include "os/helper_jail.h"

typedef struct grant {
  uint64_t device, inode;
  uint32_t entry;    /* its number */
  uint32_t is_split; /* a folder whose entries have grants of their own */
} grant;

/* The arrays of paths for the jail. */
typedef struct places {
  abx__buf read, listed;
} places;

static const abx__mount_options *served;
static abx__buf grants; /* sorted */

static int compare(const void *a, const void *b) { return memcmp(a, b, sizeof(grant)); }

/* False for what gets no grant. */
static bool look_at(const abx__vfs_entry *entry, const char *path, grant *out) {
  struct stat status;
  if (abx__mount_is_hidden(served, path) || lstat(path, &status) < 0) return false;
  *out = (grant){status.st_dev, status.st_ino, entry->number, false};
  return S_ISDIR(status.st_mode) || S_ISREG(status.st_mode);
}

static void add_path(abx__buf *paths, const char *path) {
  char *copy = strdup(path);
  paths->bad |= !copy;
  abx__buf_add(paths, (const void *)&copy, sizeof copy);
}

static void free_paths(abx__buf *paths) {
  for (char **each = (char **)paths->data; *each; each++) free(*each);
  abx__buf_free(paths);
}

/* A folder that cannot be listed can only be allowed whole. */
static void gather(const abx__vfs_entry *entry, const char *path, places *out) {
  grant found;
  if (!look_at(entry, path, &found)) return;
  DIR *listing = !entry->links_only && abx__mount_holds_hidden(served, path) ? opendir(path) : NULL;
  found.is_split = listing != NULL;
  abx__buf_add(&grants, &found, sizeof found);
  add_path(listing || entry->links_only ? &out->listed : &out->read, path);
  if (!listing) return;
  for (const struct dirent *item; (item = readdir(listing));) {
    char child[PATH_MAX];
    if (strcmp(item->d_name, ".") != 0 && strcmp(item->d_name, "..") != 0 &&
        abx__path(child, NULL, "%s/%s", path[1] ? path : "", item->d_name) == 0)
      gather(entry, child, out);
  }
  closedir(listing);
}

static void gather_roots(const abx__vfs_entry *entry, places *out) {
  if (entry->host) gather(entry, entry->host, out);
  for (const abx__vfs_entry *child = entry->children; child; child = child->next)
    gather_roots(child, out);
}

void abx__mount_confine(const abx__mount_options *options) {
  static const char *const end = NULL;
  places all = {0};
  served = options;
  gather_roots(options->root, &all);
  abx__buf_add(&all.read, (const void *)&end, sizeof end);
  abx__buf_add(&all.listed, (const void *)&end, sizeof end);
  if (grants.bad || all.read.bad || all.listed.bad)
    abx__helper_fail(&(abx__error){.text = "out of memory"});
  if (grants.len) qsort(grants.data, grants.len / sizeof(grant), sizeof(grant), compare);
  abx__helper_confine(&(abx__helper_jail){.name = "agentbox-mount",
                                          .memory = UINT64_C(4) << 30,
                                          .descriptors = 4096,
                                          .maps_files = true,
                                          .reads = true,
                                          .paths = (const char *const *)all.read.data,
                                          .listed = (const char *const *)all.listed.data,
                                          .refuses_links = true});
  free_paths(&all.read);
  free_paths(&all.listed);
}

static bool was_made(const grant *wanted) {
  return grants.len &&
         bsearch(wanted, grants.data, grants.len / sizeof(grant), sizeof(grant), compare);
}

void abx__mount_check_grant(const abx__vfs_entry *entry, const char *path) {
  char start[PATH_MAX];
  grant now;
  for (size_t len = strlen(entry->host);; len += 1 + strcspn(path + len + 1, "/")) {
    memcpy(start, path, len);
    start[len] = '\0';
    if (!look_at(entry, start, &now) || was_made(&now)) return;
    now.is_split = true;
    if (!was_made(&now)) abx__mount_give_way(ABX__MOUNT_RENEW);
    if (!path[len]) return;
  }
}
