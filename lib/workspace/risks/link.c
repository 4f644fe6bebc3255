/* Works out where a symbolic link may point. The user can take any part of a set, so a name on the
 * way may turn out to be the set's link, the host's link or a plain folder, and the walk tries each
 * of them. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "workspace/file/beneath.h"
#include "workspace/path/paths.h"
#include "workspace/risks/risks.h"

enum { MAX_HOPS = 40 };

typedef struct walk {
  int root;
  abx__file *const *links;
  size_t count;
  int hops;
  const char *reason;
  abx__error *error;
} walk;

static int follow(walk *state, const char *link, const char *target, const char *rest);

static int follow_content(walk *state, const char *link, const abx__content *content,
                          const char *rest) {
  abx__buf target = {0};
  int rc = abx__content_head(content, PATH_MAX, &target, state->error);
  if (rc == 0) rc = follow(state, link, (const char *)target.data, rest);
  abx__buf_free(&target);
  return rc;
}

static int try_links_at(walk *state, const char *path, const char *rest) {
  size_t low = 0;
  for (size_t high = state->count; low < high;) {
    size_t middle = low + (high - low) / 2;
    if (strcmp(state->links[middle]->path, path) < 0)
      low = middle + 1;
    else
      high = middle;
  }
  for (; !state->reason && low < state->count && !strcmp(state->links[low]->path, path); low++)
    ABX__TRY(follow_content(state, path, &state->links[low]->after, rest));

  char target[PATH_MAX];
  int folder = abx__open_folder(state->root, path, abx__parent_len(path));
  ssize_t len =
      folder < 0 ? -1 : readlinkat(folder, abx__last_name(path), target, sizeof target - 1);
  abx__close(&folder);
  if (len < 0 || state->reason) return 0;
  target[len] = 0;
  return follow(state, path, target, rest);
}

/* Walks `route` from the folder `path`, which it changes. Going up out of a named folder is flagged
 * as it is: a later export could make that name a link, and so move where this one leads. */
static int descend(walk *state, char path[PATH_MAX], const char *route) {
  bool named = false;
  for (size_t len; *route && !state->reason; route += len + (route[len] == '/')) {
    len = strcspn(route, "/");
    size_t used = strlen(path);
    if (len == 0 || (len == 1 && *route == '.')) continue;
    if (len == 2 && !strncmp(route, "..", 2)) {
      if (used == 0) state->reason = "a link that points outside the workspace";
      if (used && named)
        state->reason = "a link that can point outside the workspace by way of another";
      path[abx__parent_len(path)] = 0;
    } else if (abx__is_git_name(route, len)) {
      state->reason = "a link that points into .git";
    } else if (used + len + 2 > PATH_MAX) {
      state->reason = "a link that cannot be followed to its end";
    } else {
      snprintf(path + used, PATH_MAX - used, "%s%.*s", used ? "/" : "", (int)len, route);
      named = true;
      ABX__TRY(try_links_at(state, path, route + len));
    }
  }
  return 0;
}

static int follow(walk *state, const char *link, const char *target, const char *rest) {
  if (*target == '/') state->reason = "a link that points outside the workspace";
  if (++state->hops > MAX_HOPS) state->reason = "a link that cannot be followed to its end";
  if (state->reason) return 0;

  size_t size = strlen(target) + strlen(rest) + 1;
  char *path = malloc(PATH_MAX + size);
  if (!path) return abx__fail_memory(state->error);
  snprintf(path, PATH_MAX, "%.*s", (int)abx__parent_len(link), link);
  snprintf(path + PATH_MAX, size, "%s%s", target, rest);
  int rc = descend(state, path, path + PATH_MAX);
  free(path);
  return rc;
}

int abx__link_risk(int root, abx__file *const *sorted, size_t count, const abx__file *link,
                   const char **reason, abx__error *error) {
  walk state = {.root = root, .links = sorted, .count = count, .error = error};
  int rc = follow_content(&state, link->path, &link->after, "");
  *reason = state.reason;
  return rc;
}
