/* Opens host files for the mount server. A node is reached by its whole path, with the kernel
 * refusing every link on the way. Entries have resolved paths and the other components are plain
 * names, so no race on the host leads outside. What was opened is then judged by its descriptor. */
#include "mount/host.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "core/fs.h"
#include "mount/secrets.h"
#include "os/open.h"
#include "workspace/path/paths.h"

static bool is_generated(const abx__vfs_entry *vfs_entry) { return vfs_entry && !vfs_entry->host; }

const abx__vfs_entry *abx__mount_entry_of(const abx__mount_node *node) {
  while (!node->vfs_entry) node = node->parent;
  return node->vfs_entry;
}

static abx__mount_options rules_for(const abx__mount_options *options, bool is_personal) {
  abx__mount_options rules = *options;
  if (is_personal) rules.public_only = false, rules.search = ABX__SEARCH_AT_READ;
  return rules;
}

static int host_path(const abx__mount_node *node, char out[PATH_MAX]) {
  size_t len = 0;
  const abx__mount_node *top = node;
  for (; !top->vfs_entry; top = top->parent) len += 1 + strlen(top->name);
  const char *base = len && strcmp(top->vfs_entry->host, "/") == 0 ? "" : top->vfs_entry->host;
  size_t end = strlen(base) + len;
  if (end >= PATH_MAX) return -ENAMETOOLONG;
  memcpy(out, base, end - len);
  out[end] = '\0';
  for (; node != top; node = node->parent) {
    size_t name_len = strlen(node->name);
    end -= name_len;
    memcpy(out + end, node->name, name_len);
    out[--end] = '/';
  }
  return 0;
}

static int stat_at(int folder, const char *name, abx__mount_stat *out) {
  *out = (abx__mount_stat){.from_host = true};
  if (abx__file_status_at(folder, name, &out->info) != 0) return -errno;
  out->identity = (abx__file_identity){out->info.device, out->info.inode, out->info.born_ns};
  return 0;
}

int abx__mount_stat_fd(int fd, abx__mount_stat *out) { return stat_at(fd, "", out); }

static void stat_generated(const abx__vfs_entry *vfs_entry, abx__mount_stat *out) {
  uint32_t type = vfs_entry->kind == ABX__VFS_FOLDER ? S_IFDIR
                  : vfs_entry->kind == ABX__VFS_LINK ? S_IFLNK
                                                     : S_IFREG;
  *out = (abx__mount_stat){.vfs_entry = vfs_entry, .identity.inode = vfs_entry->number};
  out->info.mode = type | vfs_entry->mode;
  out->info.size = vfs_entry->len;
  out->info.links = 1;
}

bool abx__mount_is_hidden(const abx__mount_options *options, const char *path) {
  for (const char *const *hidden = options->hidden; hidden && *hidden; hidden++)
    if (abx__path_within(path, *hidden)) return true;
  return false;
}

bool abx__mount_holds_hidden(const abx__mount_options *options, const char *folder) {
  for (const char *const *hidden = options->hidden; hidden && *hidden; hidden++)
    if (abx__path_within(*hidden, folder)) return true;
  return false;
}

static bool is_shown(const abx__mount_options *options, const char *path,
                     const abx__file_status *info, bool reading) {
  uint32_t mode = info->mode;
  if (!S_ISDIR(mode) && !S_ISREG(mode) && !S_ISLNK(mode)) return false;
  uint32_t everyone = S_ISDIR(mode) ? 05 : 04;
  if (options->public_only && (mode & everyone) != everyone) return false;
  if (abx__mount_is_hidden(options, path)) return false;
  const char *name =
      options->workspace ? abx__path_beneath(path + 1, options->workspace + 1) : NULL;
  if (name && abx__ignores_judge(&options->secrets->excluded, name, S_ISDIR(mode)) == ABX__EXCLUDED)
    return false;
  return S_ISDIR(mode) || !abx__mount_hides_file(options, path, info, reading);
}

static int open_shown(const abx__mount_options *options, const char *path, int flags,
                      abx__mount_stat *out) {
  int fd = abx__open_without_links(path, flags);
  if (fd < 0) return errno == ELOOP || errno == ENOTDIR ? -ENOENT : -errno;
  int rc = abx__mount_stat_fd(fd, out);
  if (rc == 0 && (abx__is_kernel_interface(fd) ||
                  !is_shown(options, path, &out->info, !(flags & ABX__O_HANDLE))))
    rc = -ENOENT;
  if (rc == 0) return fd;
  close(fd);
  return rc;
}

bool abx__mount_is_lone_file(const abx__mount_options *options, const abx__mount_node *node) {
  return options->checks_opens && node->vfs_entry && node->vfs_entry->kind == ABX__VFS_HOST_FILE;
}

static int open_node(const abx__mount_options *options, const abx__mount_node *node, int flags,
                     char path[PATH_MAX], abx__mount_stat *out) {
  *out = (abx__mount_stat){0};
  ABX__TRY(host_path(node, path));
  if (options->before_use) options->before_use(abx__mount_entry_of(node), path);
  abx__mount_options rules = rules_for(options, abx__mount_entry_of(node)->is_personal);
  int fd = open_shown(&rules, path, flags, out);
  if (fd < 0) return fd == -ENOENT ? -ESTALE : fd;
  out->vfs_entry = node->vfs_entry;
  if ((out->info.mode & S_IFMT) == node->type &&
      (node->type == S_IFDIR || abx__mount_is_lone_file(options, node) ||
       abx__same_file(&node->identity, &out->identity)))
    return fd;
  close(fd);
  return -ESTALE;
}

int abx__mount_open(const abx__mount_options *options, const abx__mount_node *node,
                    abx__mount_stat *out) {
  char path[PATH_MAX];
  int flags = node->type == S_IFREG ? O_RDONLY | O_NONBLOCK | O_NOCTTY : ABX__O_HANDLE;
  return open_node(options, node, flags, path, out);
}

int abx__mount_redact(const abx__mount_options *options, const abx__mount_node *node, int fd,
                      uint64_t offset, uint8_t *data, size_t len) {
  char path[PATH_MAX];
  ABX__TRY(host_path(node, path));
  abx__mount_git_redact(&options->secrets->git, path, fd, offset, data, len);
  return 0;
}

int abx__mount_stat_node(const abx__mount_options *options, const abx__mount_node *node,
                         abx__mount_stat *out) {
  char path[PATH_MAX];
  int fd =
      is_generated(node->vfs_entry) ? -ESTALE : open_node(options, node, ABX__O_HANDLE, path, out);
  if (fd >= 0) return close(fd), 0;
  /* An attached folder is there, and empty, even while the host's is not. */
  if (!node->vfs_entry || node->vfs_entry->kind == ABX__VFS_HOST_FILE) return fd;
  stat_generated(node->vfs_entry, out);
  return 0;
}

int abx__mount_folder_open(const abx__mount_options *options, const abx__mount_node *node,
                           abx__mount_folder *out) {
  out->vfs_entry = node->vfs_entry;
  out->nearest = abx__mount_entry_of(node);
  out->fd = -1;
  if (node->type != S_IFDIR) return -ENOTDIR;
  if (is_generated(node->vfs_entry)) return 0;
  abx__mount_stat unused;
  int fd = open_node(options, node, ABX__O_HANDLE, out->path, &unused);
  if (fd < 0) return node->vfs_entry && fd == -ESTALE ? 0 : fd;
  out->fd = fd;
  if (strcmp(out->path, "/") == 0) out->path[0] = '\0';
  return 0;
}

static int find_entry(const abx__mount_options *options, const abx__vfs_entry *vfs_entry,
                      abx__mount_stat *out) {
  if (vfs_entry->kind == ABX__VFS_HIDDEN) return -ENOENT;
  if (vfs_entry->host && options->before_use) options->before_use(vfs_entry, vfs_entry->host);
  int fd = vfs_entry->host ? open_shown(options, vfs_entry->host, ABX__O_HANDLE, out) : -ENOENT;
  if (fd >= 0) close(fd);
  uint32_t type = vfs_entry->kind == ABX__VFS_FOLDER ? S_IFDIR : S_IFREG;
  if (fd >= 0 && (out->info.mode & S_IFMT) == type) {
    out->vfs_entry = vfs_entry;
    return 0;
  }
  if (vfs_entry->kind == ABX__VFS_HOST_FILE) return fd < 0 ? fd : -ENOENT;
  stat_generated(vfs_entry, out);
  return 0;
}

int abx__mount_folder_find(const abx__mount_options *options, const abx__mount_folder *folder,
                           const char *name, abx__mount_stat *out) {
  if (!*name || strchr(name, '/') || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
    return -EINVAL;
  const abx__vfs_entry *vfs_entry = abx__vfs_child(folder->vfs_entry, name);
  abx__mount_options rules =
      rules_for(options, (vfs_entry ? vfs_entry : folder->nearest)->is_personal);
  if (vfs_entry) return find_entry(&rules, vfs_entry, out);
  if (folder->fd < 0) return -ENOENT;
  char path[PATH_MAX];
  if (strlen(name) > NAME_MAX || abx__path(path, NULL, "%s/%s", folder->path, name) < 0)
    return -ENAMETOOLONG;
  ABX__TRY(stat_at(folder->fd, name, out));
  if (options->before_use && abx__mount_holds_hidden(options, folder->path))
    options->before_use(folder->nearest, path);
  if (folder->vfs_entry && folder->vfs_entry->links_only && !S_ISLNK(out->info.mode))
    return -ENOENT;
  if (!out->info.is_mount_root) return is_shown(&rules, path, &out->info, false) ? 0 : -ENOENT;
  int fd = open_shown(&rules, path, ABX__O_HANDLE, out);
  return fd < 0 ? fd : (close(fd), 0);
}

int abx__mount_folder_names(const abx__mount_folder *folder, abx__buf *names) {
  for (const abx__vfs_entry *child = folder->vfs_entry ? folder->vfs_entry->children : NULL; child;
       child = child->next)
    abx__buf_add(names, child->name, strlen(child->name) + 1);
  if (folder->fd < 0) return names->bad ? -EOVERFLOW : 0;

  int fd = openat(folder->fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  DIR *listing = fd < 0 ? NULL : fdopendir(fd);
  if (!listing) {
    abx__close(&fd);
    return -errno;
  }
  const struct dirent *entry;
  while (errno = 0, !names->bad && (entry = readdir(listing)))
    if (!abx__vfs_child(folder->vfs_entry, entry->d_name))
      abx__buf_add(names, entry->d_name, strlen(entry->d_name) + 1);
  int rc = names->bad ? -EOVERFLOW : -errno;
  closedir(listing);
  return rc;
}
