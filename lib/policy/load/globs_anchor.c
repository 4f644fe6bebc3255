/* Rewrites globs in `exclude` and `risks` that were written as paths of the host or of the
 * guest. */
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "core/fs.h"
#include "core/glob.h"
#include "core/text.h"
#include "policy/load/globs.h"
#include "wire/root.h"

typedef struct anchoring {
  const char *key, *root, *at, *user_home;
  struct stat root_status;
  abx__error *error;
} anchoring;

/* What follows the part of `path` that is the workspace, under any of its names; or NULL. */
static const char *past_workspace(const anchoring *self, const char *path) {
  char head[PATH_MAX];
  struct stat status;
  for (const char *end = path; *end;) {
    end += 1 + strcspn(end + 1, "/");
    if (abx__path(head, NULL, "%.*s", (int)(end - path), path) < 0) break;
    if (strcmp(head, self->root) == 0) return end;
    if (stat(head, &status) == 0 && status.st_dev == self->root_status.st_dev &&
        status.st_ino == self->root_status.st_ino)
      return end;
  }
  return NULL;
}

/* A leading slash means the top of the workspace. So a glob is taken for a path of the host only if
 * it starts with the same two folders as `folder`. */
static bool starts_like(const char *glob, const char *folder) {
  const char *second = folder && *folder ? strchr(folder + 1, '/') : NULL;
  size_t len = second ? (size_t)(second - folder) + 1 + strcspn(second + 1, "/") : 0;
  return len && strncmp(glob, folder, len) == 0 && (!glob[len] || glob[len] == '/');
}

static const char *past(const char *path, const char *folder) {
  return abx__starts_with(path, folder) && path[strlen(folder)] == '/' ? path + strlen(folder)
                                                                       : NULL;
}

/* Sets `out` to the glob from the top of the workspace, for free(), if that differs. */
static int anchor(const anchoring *self, const char *glob, char **out) {
  bool at_home = abx__starts_with(glob, "~/") && self->user_home;
  *out = NULL;
  if (*glob != '/' && !at_home) return 0;
  char *path = abx__format("%s%s", at_home ? self->user_home : "", glob + at_home);
  if (!path) return abx__fail_memory(self->error);
  const char *rest = past_workspace(self, path);
  bool of_host = at_home || starts_like(path, self->root) || starts_like(path, self->user_home);
  if (!rest) rest = past(path, self->at);
  if (!rest) rest = past(path, ABX__SHORT_WORKSPACE);
  int rc = 0;
  if (rest && rest[0] && rest[1])
    rc = (*out = strdup(rest)) ? 0 : abx__fail_memory(self->error);
  else if (of_host)
    rc = abx__fail(self->error, ABX_EPOLICY,
                   "%s: \"%s\" names nothing within the workspace %s; write it from the top of "
                   "the workspace, as in \"/data\"",
                   self->key, ABX__SHOWN(glob), ABX__SHOWN(self->root));
  free(path);
  return rc;
}

/* The same for a glob whose leading folders include a link: only what that leads to is ever met. */
static int follow_links(const anchoring *self, const char *glob, char **out) {
  char head[PATH_MAX], real[PATH_MAX], root[PATH_MAX];
  *out = NULL;
  glob += *glob == '/';
  const char *rest = abx__glob_folders_end(glob);
  if (!rest || abx__path(head, NULL, "%s/%.*s", self->root, (int)(rest - glob), glob) < 0 ||
      !realpath(head, real) || !realpath(self->root, root) || !abx__path_within(real, root))
    return 0;
  const char *folder = real + (root[1] ? strlen(root) : 0);
  if (!*folder && !rest[1]) return 0;
  if (*folder && strcmp(folder, head + strlen(self->root)) == 0) return 0;
  abx__buf text = {0};
  for (; *folder; folder++) {
    if (strchr("\\*?[ ", *folder)) abx__buf_u8(&text, '\\');
    abx__buf_u8(&text, (uint8_t)(*folder == '\n' ? '?' : *folder));
  }
  abx__buf_text(&text, rest);
  return (*out = abx__buf_detach(&text)) ? 0 : abx__fail_memory(self->error);
}

typedef int respelling(const anchoring *self, const char *glob, char **out);

/* Each stays as it was written too: with the workspace /app, "/app/data" has both meanings. */
static int anchor_excluded(const anchoring *self, respelling *respell, json_t *list) {
  const char *first = json_string_value(json_array_get(list, 0));
  if (first && *first == '!')
    return abx__fail(
        self->error, ABX_EPOLICY,
        "%s: \"%s\" is an exception to nothing; for all but that, put \"/*\" before it", self->key,
        ABX__SHOWN(first));
  for (size_t i = 0; i < json_array_size(list); i++) {
    char *anchored;
    ABX__TRY(respell(self, json_string_value(json_array_get(list, i)), &anchored));
    int rc = anchored ? json_array_insert_new(list, ++i, abx__json_text(anchored)) : 0;
    free(anchored);
    if (rc < 0) return abx__fail_memory(self->error);
  }
  return 0;
}

static int anchor_risks(const anchoring *self, respelling *respell, json_t *risks, json_t *added) {
  const char *glob;
  json_t *reason;
  json_object_foreach(risks, glob, reason) {
    char *anchored;
    ABX__TRY(respell(self, glob, &anchored));
    int rc = anchored ? json_object_set_nocheck(added, anchored, reason) : 0;
    free(anchored);
    if (rc < 0) return abx__fail_memory(self->error);
  }
  return json_object_update(risks, added) < 0 ? abx__fail_memory(self->error) : 0;
}

int abx__anchor_globs(json_t *settings, const char *user_home, abx__error *error) {
  json_t *workspace = json_object_get(settings, "workspace");
  if (!workspace) return 0;
  anchoring self = {"workspace.exclude", abx__json_string(workspace, "path"),
                    abx__json_string(workspace, "at"), user_home, .error = error};
  if (stat(self.root, &self.root_status) < 0) self.root_status = (struct stat){0};
  json_t *exclude = json_object_get(workspace, "exclude"),
         *risks = json_object_get(settings, "risks");
  ABX__TRY(anchor_excluded(&self, anchor, exclude));
  ABX__TRY(anchor_excluded(&self, follow_links, exclude));
  self.key = "risks";
  json_t *added = json_object();
  int rc = anchor_risks(&self, anchor, risks, added);
  if (rc == 0) rc = anchor_risks(&self, follow_links, risks, added);
  json_decref(added);
  return rc;
}
