/* Gives a box the objects of the user's new commits, the remote `host`, and those changes of the
 * user's refs that overwrite nothing of the box's. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/text.h"
#include "workspace/send/sending.h"

static const char heads[] = "refs/heads/";

const char *abx__sending_box_branch(const abx__sending *self) {
  const char *head = abx__json_string_or_empty(self->box_refs, "HEAD");
  return abx__starts_with(head, "ref: ") ? head + strlen("ref: ") : "";
}

/* A pack may hold the user's commits too: refresh sends them so, and `git gc` mixes both kinds. */
bool abx__sending_is_boxs_own(abx__sending *self, const abx__changeset *set, const char *id) {
  const json_t *listed = id ? json_object_get(set->commits, id) : NULL;
  if (abx__json_bool(listed, "packed") && abx__shadow_has(&self->shadow, id)) listed = NULL;
  return id && (listed || json_object_get(json_object_get(self->copied, "exported"), id) ||
                json_object_get(json_object_get(self->copied, "landing"), id));
}

const char *abx__sending_as_exported(abx__sending *self, const char *id) {
  const char *on_host = id ? abx__json_string(json_object_get(self->copied, "exported"), id) : NULL;
  const char *in_box = abx__sending_in_box(self, on_host);
  return in_box ? in_box : id;
}

/* ---- Objects --------------------------------------------------------------------------------- */

static int put_pack_file(abx__sending *self, const char *sum, const char *ending) {
  char path[PATH_MAX], name[PATH_MAX];
  abx__error *error = self->sender->error;
  ABX__TRY(abx__path(path, error, "%s/out/pack-%s.%s", self->shadow.folder, sum, ending));
  ABX__TRY(abx__path(name, error, "objects/pack/pack-%s.%s", sum, ending));
  int fd = open(path, O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
  if (fd < 0) return abx__fail_errno(error, "cannot read %s", ABX__SHOWN(path));
  abx__content content =
      abx__content_of_fd(ABX__MODE_FILE, fd, 0, (uint64_t)lseek(fd, 0, SEEK_END));
  int rc = abx__sending_put(self, name, &content);
  close(fd);
  return rc;
}

/* Git finds a pack by its index, so that comes last. An empty .promisor file lets the pack of a
 * partial clone refer to objects that are missing. */
static int put_pack(abx__sending *self, const abx__buf *objects) {
  static const char *const args[] = {"pack-objects", "-q", "--delta-base-offset", "out/pack", NULL};
  char folder[PATH_MAX];
  abx__error *error = self->sender->error;
  ABX__TRY(abx__path(folder, error, "%s/out", self->shadow.folder));
  ABX__TRY(abx__make_folders(folder, 0700, error));
  abx__buf said = {0};
  char *promisor = abx__repository_promisor(self->repository);
  int rc = abx__shadow_run(&self->shadow, args, objects, &said);
  char *sum = said.len ? (char *)said.data : (char[]){""};
  sum[strcspn(sum, "\n")] = '\0';
  if (rc == 0) rc = put_pack_file(self, sum, "pack");
  if (rc == 0 && promisor) rc = put_pack_file(self, sum, "promisor");
  if (rc == 0) rc = put_pack_file(self, sum, "idx");
  abx__remove_tree(folder, NULL);
  free(promisor);
  abx__buf_free(&said);
  return rc;
}

/* Appends the box's list of commits without parents, and those of `objects` that the host's has. */
static void list_shallow(const abx__sending *self, const abx__buf *objects, abx__buf *out) {
  char path[PATH_MAX], *rest;
  abx__buf ids = {0};
  abx__cur known = abx__sending_box_file(self, "shallow");
  abx__buf_add(out, known.at, known.left);
  if (objects->len && abx__path(path, NULL, "%s/shallow", self->shadow.folder) == 0)
    abx__read_file(path, &ids, NULL);
  char *id = ids.len ? strtok_r((char *)ids.data, "\n", &rest) : NULL;
  for (; id; id = strtok_r(NULL, "\n", &rest))
    if (strstr((char *)objects->data, id) && !memmem(known.at, known.left, id, strlen(id)))
      abx__buf_printf(out, "%s\n", id);
  abx__buf_free(&ids);
}

/* All that the wanted ids lead to has been checked, so what the box claims to have can only lessen
 * what it gets. `wanted` has a ref's new id under its name. */
static int send_objects(abx__sending *self, json_t *wanted, abx__buf *shallow) {
  static const char *const args[] = {"rev-list",         "--objects", "--missing=allow-any",
                                     "--ignore-missing", "--stdin",   NULL};
  abx__buf input = {0}, objects = {0};
  const char *name;
  json_t *value;
  json_object_foreach(wanted, name, value)
      abx__buf_printf(&input, "%s\n", json_string_value(value));
  json_object_foreach(self->box_refs, name, value) {
    if (!abx__starts_with(json_string_value(value), "ref: "))
      abx__buf_printf(&input, "^%s\n", json_string_value(value));
  }
  if (*self->common) abx__buf_printf(&input, "^%s\n", self->common);
  int rc = abx__shadow_run(&self->shadow, args, &input, &objects);
  /* Only a commit's line has no name. */
  size_t len = 2 * self->repository->id_size;
  while ((self->new_commits + 1) * (len + 1) <= objects.len &&
         objects.data[self->new_commits * (len + 1) + len] == '\n')
    self->new_commits++;
  if (rc == 0 && objects.len) rc = put_pack(self, &objects);
  list_shallow(self, &objects, shallow);
  abx__buf_free(&input);
  abx__buf_free(&objects);
  return rc;
}

/* ---- The remote ------------------------------------------------------------------------------ */

static int put_text(abx__sending *self, const char *name, const char *text) {
  abx__content content = abx__content_of_bytes(ABX__MODE_FILE, text, strlen(text));
  return abx__sending_put(self, name, &content);
}

/* A bare repository that borrows the box's objects, so that `git pull host main` works. */
static int put_remote(abx__sending *self, bool is_new) {
  if (is_new) {
    ABX__TRY(put_text(self, "host.git/config", abx__bare_config(self->repository->id_size)));
    ABX__TRY(put_text(self, "host.git/objects/info/alternates", "../../objects\n"));
    ABX__TRY(put_text(self, "host.git/refs/.keep", ""));
  }
  abx__buf packed = {0}, head = {0};
  const char *name, *tip = abx__sending_in_box(self, abx__json_string(self->refs, "HEAD"));
  json_t *value;
  json_object_foreach(self->refs, name, value) {
    const char *id = abx__sending_in_box(self, json_string_value(value));
    if (id && abx__starts_with(name, heads)) abx__buf_printf(&packed, "%s %s\n", id, name);
  }
  abx__buf_add(&packed, "", 0);
  abx__buf_printf(&head, "%s%s\n", *self->branch ? "ref: " : "",
                  *self->branch || !tip ? self->branch : tip);
  int rc = packed.bad || head.bad
               ? abx__fail_memory(self->sender->error)
               : put_text(self, "host.git/packed-refs", packed.len ? (char *)packed.data : "");
  if (rc == 0) rc = put_text(self, "host.git/HEAD", (char *)head.data);
  abx__buf_free(&packed);
  abx__buf_free(&head);
  return rc;
}

static abx__cur bytes_of(const json_t *text) {
  return abx__cur_of(json_string_value(text), json_string_length(text));
}

static int update_config(abx__sending *self, bool is_first) {
  abx__buf text = {0};
  self->new_settings = abx__box_config_edit(abx__sending_box_file(self, "config"),
                                            bytes_of(json_object_get(self->state, "remotes")),
                                            bytes_of(self->remotes), &text);
  if (is_first)
    abx__buf_printf(
        &text,
        "\n[remote \"%s\"]\n\turl = .git/host.git\n\tfetch = +refs/heads/*:refs/remotes/%s/*\n"
        "\tpushurl = only-agentbox-export-reaches-the-host\n",
        self->remote, self->remote);
  int rc = text.bad ? abx__fail_memory(self->sender->error) : 0;
  if (rc == 0 && (is_first || self->new_settings))
    rc = abx__sending_update(self, "config", ABX__UPDATE_WRITE, text.data, text.len);
  abx__buf_free(&text);
  return rc;
}

/* ---- Refs ------------------------------------------------------------------------------------ */

typedef struct plan {
  abx__sending *sending;
  const abx__changeset *set;
  json_t *moves, *deletions; /* by the box's names: the new id; true */
  json_t *before;            /* by the same names, for the reflog: the user's last id */
  bool is_first, failed;
} plan;

static const char *box_id(const abx__sending *self, const char *name) {
  return abx__json_string(self->box_refs, name);
}

static void plan_move(plan *self, const char *name, const char *id) {
  if (abx__same_id(box_id(self->sending, name), id)) return;
  self->failed |= id ? json_object_set_new_nocheck(self->moves, name, json_string(id))
                     : json_object_set_nocheck(self->deletions, name, json_true());
}

static bool may_follow(const plan *self, const char *name, const char *old, const char *id) {
  abx__sending *sending = self->sending;
  const char *now = box_id(sending, name);
  if (!strcmp(name, abx__sending_box_branch(sending)) || abx__same_id(now, id) ||
      abx__box_branch_is_in_use(sending->box_files, name))
    return false;
  /* The box needs no second name for commits that it exported. */
  if (!now)
    return !old &&
           !(abx__starts_with(name, heads) &&
             json_object_get(json_object_get(sending->copied, "branches"), name + strlen(heads)));
  bool is_own = abx__sending_is_boxs_own(sending, self->set, now);
  if (!is_own && abx__same_id(now, old)) return true;
  if (abx__starts_with(name, "refs/tags/")) return false;
  if (!is_own && abx__starts_with(name, "refs/remotes/") && abx__shadow_has(&sending->shadow, now))
    return true;
  return abx__shadow_leads_to(&sending->shadow, id, abx__sending_as_exported(sending, now));
}

static void plan_ref(plan *self, const char *name) {
  abx__sending *sending = self->sending;
  char tracking[PATH_MAX];
  const char *was = abx__json_string(json_object_get(sending->state, "refs"), name);
  const char *is = abx__json_string(sending->refs, name);
  const char *old = abx__sending_in_box(sending, was), *id = abx__sending_in_box(sending, is);
  bool changed = !abx__same_id(was, is), is_head = !strcmp(name, "HEAD");
  if (!changed && !self->is_first) return;
  if ((is_head || abx__starts_with(name, heads)) &&
      abx__path(tracking, NULL, "refs/remotes/%s/%s", sending->remote,
                is_head ? name : name + strlen(heads)) == 0) {
    plan_move(self, tracking, id);
    if (old) self->failed |= json_object_set_new_nocheck(self->before, tracking, json_string(old));
  }
  if (is_head || !changed) return;
  sending->new_refs += !abx__same_id(old, id);
  if (may_follow(self, name, old, id)) plan_move(self, name, id);
}

/* Git cannot have both the refs `a` and `a/b`. */
static void drop_clashes(plan *self) {
  char folder[PATH_MAX];
  const char *name;
  json_t *value, *folders = json_object();
  void *next;
  json_object_foreach(self->sending->box_refs, name, value) {
    if (abx__path(folder, NULL, "%s", name) < 0) continue;
    for (char *slash; (slash = strrchr(folder, '/'));) {
      *slash = '\0';
      self->failed |= json_object_set_nocheck(folders, folder, json_true());
    }
  }
  json_object_foreach_safe(self->moves, next, name, value) {
    bool clashes = json_object_get(folders, name) || abx__path(folder, NULL, "%s", name) < 0;
    for (char *slash; !clashes && (slash = strrchr(folder, '/'));) {
      *slash = '\0';
      clashes = box_id(self->sending, folder) != NULL;
    }
    if (clashes) json_object_del(self->moves, name);
  }
  json_decref(folders);
}

/* Returns as abx__sending_commit(). */
static int delete_refs(abx__sending *self, json_t *deletions) {
  char log[PATH_MAX];
  const char *name;
  json_t *value;
  json_object_foreach(deletions, name, value) {
    ABX__TRY(abx__path(log, self->sender->error, "logs/%s", name));
    ABX__TRY(abx__sending_get(self, log, "*"));
  }
  abx__buf packed = {0};
  abx__box_refs_drop(abx__sending_box_file(self, "packed-refs"), deletions, &packed);
  int rc = packed.bad ? abx__fail_memory(self->sender->error)
                      : abx__sending_update(self, "packed-refs", ABX__UPDATE_WRITE, packed.data,
                                            packed.len);
  abx__buf_free(&packed);
  ABX__TRY(rc);
  json_object_foreach(deletions, name, value) {
    ABX__TRY(abx__path(log, self->sender->error, "logs/%s", name));
    ABX__TRY(abx__sending_update(self, name, ABX__UPDATE_DELETE, NULL, 0));
    ABX__TRY(abx__sending_update(self, log, ABX__UPDATE_DELETE, NULL, 0));
  }
  if ((rc = abx__sending_commit(self)) <= 0) return rc;
  /* Only these may differ from what the plan was made for. */
  json_t *planned = json_incref(self->box_refs);
  json_object_foreach(deletions, name, value) json_object_del(planned, name);
  rc = abx__sending_read_box(self);
  if (rc == 0) rc = json_equal(planned, self->box_refs);
  json_decref(planned);
  return rc;
}

static int move_refs(plan *self, const abx__buf *shallow) {
  abx__sending *sending = self->sending;
  const char *name;
  json_t *value;
  ABX__TRY(abx__sending_update(sending, "HEAD", ABX__UPDATE_CHECK, NULL, 0));
  ABX__TRY(abx__sending_update(sending, "packed-refs", ABX__UPDATE_CHECK, NULL, 0));
  if (shallow->len > abx__sending_box_file(sending, "shallow").left)
    ABX__TRY(
        abx__sending_update(sending, "shallow", ABX__UPDATE_WRITE, shallow->data, shallow->len));
  ABX__TRY(update_config(sending, self->is_first));
  json_object_foreach(self->moves, name, value) {
    const char *old = box_id(sending, name);
    if (!old || abx__starts_with(old, "ref: ")) old = abx__json_string(self->before, name);
    ABX__TRY(abx__sending_update_ref(sending, name, old, json_string_value(value)));
  }
  return abx__sending_commit(sending);
}

static int carry_out(plan *self) {
  abx__sending *sending = self->sending;
  abx__buf shallow = {0};
  int rc = json_object_size(self->moves) ? send_objects(sending, self->moves, &shallow) : 0;
  if (rc == 0) rc = put_remote(sending, self->is_first);
  if (rc == 0) rc = json_object_size(self->deletions) ? delete_refs(sending, self->deletions) : 1;
  drop_clashes(self);
  if (rc > 0)
    rc = self->failed || shallow.bad ? abx__fail_memory(sending->sender->error)
                                     : move_refs(self, &shallow);
  abx__buf_free(&shallow);
  sending->refs_moved = rc > 0;
  return rc < 0 ? rc : 0;
}

int abx__sending_refs(abx__sending *sending, const abx__changeset *set) {
  static const char url[] = "url = .git/host.git\n";
  json_t *sent = json_object_get(sending->state, "refs"), *value;
  sending->refs_moved = !abx__sending_has_news(sending);
  if (sending->refs_moved) return 0;
  abx__cur config = abx__sending_box_file(sending, "config");
  plan self = {sending,       set,           json_object(),
               json_object(), json_object(), !memmem(config.at, config.left, url, strlen(url))};
  const char *name;
  json_object_foreach(sending->refs, name, value) plan_ref(&self, name);
  json_object_foreach(sent, name, value) {
    if (!json_object_get(sending->refs, name)) plan_ref(&self, name);
  }
  int rc = self.failed ? abx__fail_memory(sending->sender->error) : carry_out(&self);
  json_decref(self.moves);
  json_decref(self.deletions);
  json_decref(self.before);
  return rc;
}
