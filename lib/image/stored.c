/* Makes the files that agentbox adds to a stored image.
 *
 * The additions lie above the image in the overlay, where a folder would hide a link of the same
 * name (/bin), and lends its mode and owner to the merged one. So each goes where the image's links
 * lead, beneath copies of the image's own folders. A file of the image is kept, or at most added
 * to; only those for name look-up and Java's store are replaced. */
#include "image/stored.h"

#include <sys/stat.h>

#include "core/fs.h"
#include "image/trust.h"

enum { MAX_FILE = 16 << 20 };

typedef struct adding {
  abx__image_disk *disk;
  abx__vfs *tree;
} adding;

static void copy_folders_above(const adding *self, const char *path) {
  char above[PATH_MAX];
  abx__image_file found;
  for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    if (abx__path(above, NULL, "%.*s", (int)(slash - path), path) < 0 ||
        !abx__image_disk_find(self->disk, above, false, &found) || !found.inode)
      return;
    abx__vfs_entry *folder = abx__vfs_folder(self->tree, above, found.mode & 07777);
    if (folder) folder->uid = found.uid, folder->gid = found.gid;
  }
}

/* Takes `content`. With `follow`, a link at `path` stays, and its target is replaced. */
static void replace(const adding *self, const char *path, bool follow, abx__buf *content) {
  abx__image_file found;
  if (abx__image_disk_find(self->disk, path, follow, &found) && !S_ISDIR(found.mode)) {
    copy_folders_above(self, found.path);
    abx__vfs_entry *file = abx__vfs_buf(self->tree, found.path, content);
    if (file && follow && found.inode)
      file->mode = found.mode & 0777, file->uid = found.uid, file->gid = found.gid;
  }
  abx__buf_free(content);
}

/* False if the image has no such file and `create` is not set. */
static bool append(const adding *self, const char *path, const char *text, bool create) {
  abx__buf content = {.max = MAX_FILE};
  if (!abx__image_disk_read(self->disk, path, &content) && !create) return false;
  if (content.len && content.data[content.len - 1] != '\n') abx__buf_u8(&content, '\n');
  abx__buf_text(&content, text);
  replace(self, path, true, &content);
  return true;
}

static void add_if_missing(const adding *self, const abx__vfs_entry *wanted, const char *path) {
  bool is_folder = wanted->kind == ABX__VFS_FOLDER;
  abx__image_file found;
  if (!abx__image_disk_find(self->disk, path, is_folder, &found) || found.inode) return;
  copy_folders_above(self, found.path);
  abx__vfs_entry *made;
  if (is_folder)
    made = abx__vfs_folder(self->tree, found.path, wanted->mode);
  else if (wanted->owns_data)
    made = abx__vfs_file(self->tree, found.path, wanted->data, wanted->len);
  else
    made = abx__vfs_borrowed(self->tree, found.path, wanted->data, wanted->len, wanted->mode);
  if (!made) return;
  made->kind = wanted->kind;
  made->mode = wanted->mode;
  made->uid = wanted->uid;
  made->gid = wanted->gid;
}

static void add_missing(const adding *self, const abx__vfs_entry *folder, char path[PATH_MAX]) {
  size_t len = strlen(path);
  for (const abx__vfs_entry *child = folder->children; child; child = child->next) {
    if (len + strlen(child->name) + 2 > PATH_MAX) continue;
    stpcpy(stpcpy(path + len, "/"), child->name);
    add_if_missing(self, child, path);
    add_missing(self, child, path);
  }
  path[len] = '\0';
}

static void want_folder(abx__vfs *wanted, const char *path, const abx__stored_user *owner) {
  abx__vfs_entry *folder = abx__vfs_folder(wanted, path, 0755);
  if (folder) folder->uid = owner->uid, folder->gid = owner->gid;
}

static int add_defaults(const adding *self, const abx__additions *spec, abx__error *error) {
  static const char *const mount_points[] = {"/dev", "/proc", "/sys", "/run"};
  const abx__stored_user *user = spec->user;
  abx__account account = {user->name, user->home, user->uid, user->gid};
  abx__vfs wanted = {0};
  for (size_t i = 0; i < ABX__COUNT(mount_points); i++)
    abx__vfs_folder(&wanted, mount_points[i], 0755);
  abx__vfs_folder(&wanted, "/tmp", 01777);
  want_folder(&wanted, spec->cwd, user);
  want_folder(&wanted, user->home, user);
  abx__image_add_programs(&wanted);
  int rc = abx__image_add_trust(&wanted, spec->ca_pem, &account, spec->env, error);
  if (rc == 0 && !wanted.bad) add_missing(self, wanted.root, (char[PATH_MAX]){0});
  self->tree->bad |= wanted.bad;
  abx__vfs_free(&wanted);
  return rc;
}

static void extend_bundles(const adding *self, const char *ca_pem, const json_t *env) {
  static const char *const variables[] = {ABX__TRUST_BUNDLE_VARIABLES, ABX__TRUST_CA_VARIABLES};
  for (size_t i = 0; i < ABX__COUNT(variables); i++) {
    const char *path = abx__json_string(env, variables[i]);
    if (path && strcmp(path, ABX__TRUST_BUNDLE) != 0) append(self, path, ca_pem, false);
  }
  abx__buf roots = {.max = MAX_FILE}, java = {0};
  for (const char *const *path = abx__trust_bundles; *path; path++)
    if (append(self, *path, ca_pem, false) && !roots.len)
      abx__image_disk_read(self->disk, *path, &roots);
  if (!roots.len) abx__trust_host_roots(&roots);
  abx__buf_printf(&roots, "\n%s", ca_pem);
  abx__trust_java_store(&java, abx__cur_of(roots.data, roots.len));
  java.bad |= roots.bad;
  replace(self, ABX__TRUST_JAVA_STORE, true, &java);
  replace(self, ABX__TRUST_BUNDLE, true, &roots);
}

static void add_names(const adding *self, const abx__additions *spec) {
  abx__buf text = {0};
  abx__buf_printf(&text, "%s\n", spec->hostname);
  replace(self, "/etc/hostname", false, &text);
  abx__buf_printf(&text, ABX__HOSTS_FORMAT, spec->hostname);
  replace(self, "/etc/hosts", false, &text);
  if (!spec->resolver) return;
  abx__buf_text(&text, spec->resolver);
  replace(self, "/etc/resolv.conf", false, &text);
}

static void add_agent(const adding *self, const abx__stored_user *user) {
  char line[PATH_MAX];
  self->tree->bad |= abx__path(line, NULL, "agent:x:%u:%u:agent:%s:%s\n", user->uid, user->uid,
                               user->home, user->shell) < 0;
  append(self, "/etc/passwd", line, true);
  abx__path(line, NULL, "agent:x:%u:\n", user->uid);
  append(self, "/etc/group", line, true);
  append(self, "/etc/shadow", "agent:*:::::::\n", false);
  append(self, "/etc/gshadow", "agent:*::\n", false);
  /* This takes effect if the real sudo is installed over ours. */
  abx__buf rule = {0};
  abx__buf_text(&rule, "agent ALL=(ALL:ALL) NOPASSWD: ALL\n");
  replace(self, "/etc/sudoers.d/agentbox", false, &rule);
}

static int add_git_config(const adding *self, const json_t *pairs, abx__error *error) {
  abx__vfs own = {0};
  int rc = abx__image_add_git_config(&own, pairs, error);
  const abx__vfs_entry *file = abx__vfs_child(abx__vfs_child(own.root, "etc"), "gitconfig");
  if (rc == 0) append(self, "/etc/gitconfig", (const char *)file->data, true);
  abx__vfs_free(&own);
  return rc;
}

int abx__stored_add(abx__image_disk *disk, const abx__additions *spec, abx__vfs *tree,
                    abx__error *error) {
  adding self = {disk, tree};
  abx__vfs_folder(tree, "/", 0755);
  ABX__TRY(add_defaults(&self, spec, error));
  if (spec->ca_pem) extend_bundles(&self, spec->ca_pem, spec->env);
  add_names(&self, spec);
  if (spec->user->is_added) add_agent(&self, spec->user);
  ABX__TRY(add_git_config(&self, spec->git_config, error));
  if (!tree->bad) return 0;
  return abx__fail(error, ABX_ELIMIT,
                   "cannot add the box's files to this image: its accounts, certificates or git "
                   "settings are over %d MiB, or its working folder lies in a file",
                   MAX_FILE >> 20);
}
