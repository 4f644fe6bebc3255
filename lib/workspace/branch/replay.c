/* Rebases a guest's commits onto the user's history. A commit that stands on a made-up one is
 * replayed on the user's commit for which that was made: it gets that tree with its own differences
 * from the made-up tree, so what was left out stays as it was. The same commits always give the
 * same ids. A commit also gets a new id if an earlier export has signed its parent. */
#include <stdlib.h>

#include "core/text.h"
#include "workspace/branch/branch.h"

/* What a commit of the box's is on the host. */
typedef struct placed {
  abx__oid id;
  abx__oid made_up,
      real; /* the newest made-up commit beneath it, and the user's for that; or zero */
} placed;

typedef struct replayer {
  abx__branch *branch;
  abx__incoming *from;
  abx__buf placed;     /* beside from->guest_commits */
  json_t *positions;   /* in that, by the box's id */
  abx__buf updates[2]; /* of abx__tree_entry: removals, and then the rest */
} replayer;

static int add_update(replayer *self, const char *name, const abx__tree_entry *entry) {
  abx__buf *list = &self->updates[entry != NULL];
  char *path = abx__format("%s%s", self->from->prefix, name);
  abx__tree_entry update = entry ? *entry : (abx__tree_entry){0};
  update.name = path;
  if (path) abx__buf_add(list, &update, sizeof update);
  if (path && !list->bad)
    return abx__check_totals(&self->branch->spec.limits, list->len / sizeof update, 0, "",
                             self->branch->error);
  free(path);
  return abx__fail_memory(self->branch->error);
}

static int note_change(void *user, const char *name, const abx__tree_entry *before,
                       const abx__tree_entry *after) {
  if (before && (!after || before->type != after->type)) ABX__TRY(add_update(user, name, NULL));
  return after ? add_update(user, name, after) : 0;
}

static int replay_tree(replayer *self, const placed *place, const abx__oid *guest_tree,
                       abx__oid *out) {
  abx__odb *objects = self->from->objects;
  abx__error *error = self->branch->error;
  abx__oid made_up_tree;
  *out = *guest_tree;
  if (abx__oid_is_zero(&place->made_up)) return 0;
  ABX__TRY(abx__commit_tree(objects, &place->made_up, &made_up_tree, error));
  ABX__TRY(abx__commit_tree(objects, &place->real, out, error));
  int rc = abx__branch_diff(self->branch, objects, &made_up_tree, guest_tree, note_change, self);
  for (size_t pass = 0; pass < ABX__COUNT(self->updates); pass++) {
    abx__tree_entry *updates = (void *)self->updates[pass].data;
    size_t count = self->updates[pass].len / sizeof *updates;
    if (rc == 0) rc = abx__git_tree_edit(objects, out, updates, count, error);
    for (size_t i = 0; i < count; i++) free((char *)updates[i].name);
    abx__buf_clear(&self->updates[pass]);
  }
  return rc;
}

static bool find_counterpart(const replayer *self, const abx__oid *id, placed *out) {
  out->made_up = *id;
  if (!abx__id_read(abx__json_string(self->branch->counterparts, ABX__ID_HEX(id)), &out->real))
    return false;
  out->id = out->real;
  return true;
}

static int find_parent(const replayer *self, const abx__oid *id, placed *out) {
  const abx__incoming *from = self->from;
  int64_t position = abx__json_int(self->positions, ABX__ID_HEX(id), -1);
  if (position >= 0 && self->placed.data) {
    *out = ((const placed *)(void *)self->placed.data)[position];
  } else if (!from->is_made_up) {
    *out = (placed){*id};
    abx__id_read(abx__json_string(from->landed, ABX__ID_HEX(id)), &out->id);
  } else if (abx__oid_equal(id, &from->made_up) || abx__oid_equal(id, &from->host_head)) {
    *out = (placed){from->host_head, from->made_up, from->host_head};
  } else {
    return abx__fail(self->branch->error, ABX_ENOTSUP,
                     "the box's commits do not all stand on the one that it started with; rebase "
                     "them onto it");
  }
  return 0;
}

/* In a merge, what was left out comes from the newer of the user's commits. */
static bool is_newer(const replayer *self, const placed *parent, const placed *so_far) {
  return !abx__oid_is_zero(&parent->made_up) &&
         (abx__oid_is_zero(&so_far->made_up) ||
          !abx__odb_leads_to(self->from->objects, &so_far->made_up, &parent->made_up));
}

/* Appends the lines of the commit's parents. Returns 1 if one has another id now, 0 or an error. */
static int add_parents(replayer *self, const abx__commit *commit, placed *place, abx__buf *lines) {
  size_t count = commit->parent_count;
  bool moved = false;
  for (size_t i = 0; i < count || (i == 0 && self->from->is_made_up); i++) {
    const abx__oid *id = count ? &commit->parents[i] : &self->from->made_up;
    placed parent = {0};
    ABX__TRY(find_parent(self, id, &parent));
    if (is_newer(self, &parent, place)) *place = parent;
    moved |= !abx__oid_equal(id, &parent.id) || !abx__oid_is_zero(&parent.made_up);
    abx__buf_printf(lines, "parent %s\n", ABX__ID_HEX(&parent.id));
  }
  return moved;
}

/* A signature would no longer hold, so only these headers are kept. */
static void add_headers(const abx__commit *commit, abx__buf *text) {
  for (const char *line = commit->headers; *line && *line != '\n';) {
    size_t len = strcspn(line, "\n");
    if (abx__starts_with(line, "author ") || abx__starts_with(line, "committer ") ||
        abx__starts_with(line, "encoding "))
      abx__buf_printf(text, "%.*s\n", (int)len, line);
    line += len + (line[len] != '\0');
  }
}

static int rewrite(replayer *self, const abx__commit *commit, const abx__buf *parents,
                   placed *place) {
  abx__oid tree;
  ABX__TRY(replay_tree(self, place, &commit->tree, &tree));
  abx__buf text = {0};
  abx__buf_printf(&text, "tree %s\n", ABX__ID_HEX(&tree));
  abx__buf_add(&text, parents->data, parents->len);
  add_headers(commit, &text);
  abx__buf_printf(&text, "\n%s", commit->message);
  abx__content content = abx__content_of_bytes(0, text.data, text.len);
  abx__error *error = self->branch->error;
  int rc = text.bad || parents->bad ? abx__fail_memory(error)
                                    : abx__odb_write(self->from->objects, GIT_OBJECT_COMMIT,
                                                     &content, &place->id, error);
  abx__buf_free(&text);
  return rc;
}

static int replay_commit(replayer *self, const abx__oid *id, placed *place) {
  abx__incoming *from = self->from;
  abx__commit commit;
  abx__buf parents = {0};
  int rc = abx__commit_read(from->objects, id, &commit, self->branch->error);
  *place = (placed){0};
  if (rc == 0) rc = add_parents(self, &commit, place, &parents);
  place->id = *id;
  bool landed = abx__id_read(abx__json_string(from->landed, ABX__ID_HEX(id)), &place->id);
  if (rc > 0 && !landed) rc = rewrite(self, &commit, &parents, place);
  abx__commit_free(&commit);
  abx__buf_free(&parents);
  if (rc < 0 || landed) return rc < 0 ? rc : 0;
  if (abx__oid_find(&from->unsure, &place->id.key) ||
      !abx__odb_has(from->host_objects, &place->id)) {
    abx__buf_add(&from->commits, &place->id, sizeof *id);
    abx__buf_add(&from->sources, id, sizeof *id);
  }
  return json_object_set_new(from->landed, ABX__ID_HEX(id), abx__id_text(&place->id))
             ? abx__fail_memory(self->branch->error)
             : 0;
}

static int replay_all(replayer *self) {
  abx__incoming *from = self->from;
  const abx__oid *ids = (void *)from->guest_commits.data;
  for (size_t i = 0; i < from->guest_commits.len / sizeof *ids; i++) {
    placed place;
    if (!find_counterpart(self, &ids[i], &place)) ABX__TRY(replay_commit(self, &ids[i], &place));
    from->tip = place.id;
    abx__buf_add(&self->placed, &place, sizeof place);
    if (self->placed.bad || from->commits.bad || from->sources.bad ||
        json_object_set_new(self->positions, ABX__ID_HEX(&ids[i]), json_integer((json_int_t)i)))
      return abx__fail_memory(self->branch->error);
  }
  return 0;
}

int abx__branch_replay(abx__branch *branch, abx__incoming *from) {
  replayer self = {.branch = branch, .from = from, .positions = json_object()};
  int rc = replay_all(&self);
  json_decref(self.positions);
  abx__buf_free(&self.placed);
  abx__buf_free(&self.updates[0]);
  abx__buf_free(&self.updates[1]);
  return rc;
}
