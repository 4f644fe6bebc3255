/* Puts another state in a box's place. One rename, to incoming/, decides it; whoever holds the box
 * next can do the rest, so that a box never has the layer of one state and the workspace of
 * another. */
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "box/parts/image.h"
#include "box/snapshot/state.h"
#include "core/text.h"

static int move(const char *from, const char *to, abx__error *error) {
  if (rename(from, to) == 0 || errno == ENOENT) return 0;
  return abx__fail_errno(error, "cannot move %s", ABX__SHOWN(from));
}

static int swap_in(const abx_box *box, const char *name, abx__error *error) {
  char next[PATH_MAX], current[PATH_MAX], old[PATH_MAX];
  ABX__TRY(abx__path(next, error, "%s/incoming/%s", box->folder, name));
  ABX__TRY(abx__path(current, error, "%s/%s", box->folder, name));
  ABX__TRY(abx__path(old, error, "%s/incoming/old-%s", box->folder, name));
  if (access(next, F_OK) != 0) return 0;
  ABX__TRY(move(current, old, error));
  return move(next, current, error);
}

static int swap_all(const abx_box *box, abx__error *error) {
  char shown[PATH_MAX];
  ABX__TRY(abx__path(shown, error, "%s/shown.json", box->folder));
  unlink(shown); /* the set that the user saw last is not the box's any more */
  ABX__TRY(swap_in(box, ABX__LAYER_FILE, error));
  ABX__TRY(swap_in(box, ABX__STATE_WORKSPACE, error));
  return swap_in(box, ABX__STATE_RESUME, error);
}

int abx__state_install(const abx_box *box, const char *state, abx__error *error) {
  char incoming[PATH_MAX], resume[PATH_MAX];
  ABX__TRY(abx__path(incoming, error, "%s/incoming", box->folder));
  /* Even an empty one, which displaces the memory of an earlier restore. */
  ABX__TRY(abx__path(resume, error, "%s/" ABX__STATE_RESUME, state));
  ABX__TRY(abx__make_folders(resume, 0700, error));
  if (rename(state, incoming) < 0)
    return abx__fail_errno(error, "cannot move the box's state into %s", ABX__SHOWN(box->folder));
  ABX__TRY(swap_all(box, error));
  return move(incoming, state, error);
}

int abx__state_settle(const abx_box *box, abx__error *error) {
  char incoming[PATH_MAX];
  ABX__TRY(abx__path(incoming, error, "%s/incoming", box->folder));
  if (access(incoming, F_OK) != 0) return 0;
  ABX__TRY(swap_all(box, error));
  return abx__remove_tree(incoming, error);
}
