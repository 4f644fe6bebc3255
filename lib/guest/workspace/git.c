/* Reads a repository's refs and new objects as plain files, since a rescue VM has no git. */
#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "guest/workspace/workspace.h"

enum { ID_SIZE = 40 /* in hex, or more under SHA-256 */ };

typedef struct repository {
  guest_workspace *workspace;
  char path[2 * PATH_MAX];
  size_t name_at; /* where the path within .git starts */
  abx__error *error;
  const char *pattern; /* NULL, or it visits the files that match, also if they are copies */
  abx__buf tips;       /* see guest_commits_add() */
} repository;

static void start(repository *self, const char *folder, const char *name) {
  self->name_at =
      (size_t)snprintf(self->path, sizeof self->path, "%s%s.git/", folder, *folder ? "/" : "");
  snprintf(self->path + self->name_at, sizeof self->path - self->name_at, "%s", name);
}

/* Calls `visit` for each file at or beneath self->path that the guest has written. */
static int each_new_file(repository *self, int (*visit)(repository *self)) {
  struct stat status;
  int root = self->workspace->root;
  if (fstatat(root, self->path, &status, AT_SYMLINK_NOFOLLOW) != 0) return 0;
  if (self->pattern && !S_ISDIR(status.st_mode))
    return fnmatch(self->pattern, self->path, 0) ? 0 : visit(self);
  if (S_ISREG(status.st_mode))
    return guest_workspace_is_copy(self->workspace, &status) ? 0 : visit(self);
  DIR *folder = fdopendir(openat(root, self->path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
  if (!folder) return 0;
  int rc = 0;
  size_t len = strlen(self->path);
  for (struct dirent *entry; rc >= 0 && (entry = readdir(folder));) {
    if (entry->d_name[0] == '.') continue;
    snprintf(self->path + len, sizeof self->path - len, "/%s", entry->d_name);
    rc = each_new_file(self, visit);
  }
  closedir(folder);
  return rc;
}

static void send_ref(repository *self, const char *name, const char *id) {
  abx__buf *record = abx__transfer_begin(&self->workspace->channel, ABX__FILES_REF);
  abx__buf_string(record, name);
  abx__buf_string(record, id);
  abx__transfer_end(&self->workspace->channel);
  if (!abx__starts_with(name, "refs/remotes/") && !abx__starts_with(name, "refs/tags/"))
    guest_commits_add(&self->tips, id);
}

/* A loose ref's one line is an id or "ref: NAME"; a line of packed-refs is "ID NAME". */
static int send_refs(repository *self) {
  FILE *file = fdopen(openat(self->workspace->root, self->path, O_RDONLY | O_NONBLOCK), "r");
  if (!file) return 0;
  const char *name = self->path + self->name_at;
  bool packed = strcmp(name, "packed-refs") == 0;
  for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
    line[strcspn(line, "\n")] = '\0';
    char *space = strchr(line, ' ');
    if (!packed) {
      if (!abx__ends_with(name, ".lock")) send_ref(self, name, line);
      break;
    }
    if (!space || space - line < ID_SIZE) continue;
    *space = '\0';
    send_ref(self, space + 1, line);
  }
  fclose(file);
  return 0;
}

/* A linked worktree's HEAD may be all that holds its commits. */
static int send_worktree_head(repository *self) {
  return fnmatch("worktrees/*/HEAD", self->path + self->name_at, FNM_PATHNAME) ? 0
                                                                               : send_refs(self);
}

void guest_workspace_refs(guest_workspace *workspace, const char *folder) {
  repository self = {.workspace = workspace};
  abx__buf_string(abx__transfer_begin(&workspace->channel, ABX__FILES_REPOSITORY), folder);
  abx__transfer_end(&workspace->channel);
  /* In this order, since a later record of a name replaces an earlier one. */
  start(&self, folder, "packed-refs");
  each_new_file(&self, send_refs);
  start(&self, folder, "refs");
  each_new_file(&self, send_refs);
  start(&self, folder, "worktrees");
  each_new_file(&self, send_worktree_head);
  start(&self, folder, "HEAD");
  send_refs(&self);
  guest_commits_send(workspace, folder, &self.tips);
  abx__buf_free(&self.tips);
}

static int send_file(repository *self) {
  return guest_workspace_send(self->workspace, self->path, self->path, self->error);
}

int guest_workspace_get(guest_workspace *workspace, abx__cur request, abx__error *error) {
  repository self = {.workspace = workspace, .error = error};
  snprintf(self.path, PATH_MAX, "%s", abx__cur_string(&request));
  self.pattern = abx__cur_string(&request);
  int rc = each_new_file(&self, send_file);
  return rc < 0 ? rc : 0;
}

static int send_object(repository *self) {
  const char *name = self->path + self->name_at;
  bool wanted = abx__starts_with(name, "objects/pack/")
                    ? abx__ends_with(name, ".pack") || abx__ends_with(name, ".idx")
                    : abx__starts_with(name, "lfs/") || strlen(name) > strlen("objects/") + ID_SIZE;
  return wanted ? guest_workspace_send(self->workspace, self->path, name, self->error) : 0;
}

int guest_workspace_objects(guest_workspace *workspace, const char *folder, abx__error *error) {
  repository self = {.workspace = workspace, .error = error};
  start(&self, folder, "objects");
  int rc = each_new_file(&self, send_object);
  start(&self, folder, "lfs/objects");
  if (rc >= 0) rc = each_new_file(&self, send_object);
  return rc < 0 ? rc : 0;
}
