/* Finds the objects that a box gets, and makes up a commit where the real ones would give away what
 * was left out. */
#include <stdio.h>

#include "core/text.h"
#include "workspace/copy_in/git_copy.h"
#include "workspace/credentials/credentials.h"
#include "workspace/path/paths.h"

const char *abx__git_workspace_path(const abx__git_copy *copy, const char *name,
                                    char out[PATH_MAX]) {
  const abx__repository *from = copy->from;
  if (!abx__starts_with(name, from->prefix)) return NULL;
  name += strlen(from->prefix);
  if (!*from->path) return name;
  return abx__path(out, NULL, "%s/%s", from->path, name) < 0 ? NULL : out;
}

bool abx__git_is_withheld(const abx__git_copy *copy, const char *name, bool is_folder) {
  char buffer[PATH_MAX];
  const abx__ignores *rules = &copy->copier->scan.rules;
  const char *path = abx__git_workspace_path(copy, name, buffer);
  return !path || (rules->by_kind[ABX__RULES_EXCLUDE] &&
                   abx__ignores_judge(rules, path, is_folder) == ABX__EXCLUDED);
}

bool abx__git_is_wanted(const abx__git_copy *copy, const abx__oid *id) {
  return abx__oid_find(&copy->wanted, &id->key) != NULL;
}

int abx__git_want_blob(abx__git_copy *copy, const abx__oid *id) {
  return abx__oid_add(&copy->wanted, &id->key, copy->error);
}

/* ---- Searching ------------------------------------------------------------------------------- */

typedef struct search {
  abx__git_copy *copy;
  abx__oid_set *found; /* the copy's `wanted`, or for an offer a set of its own */
  bool refused;
  abx__buf queue; /* of abx__oid: commits and tags that are yet to be read */
  char name[PATH_MAX];
} search;

static bool is_offer(const search *self) { return self->found != &self->copy->wanted; }

/* Returns 1 if the object is new and is to be looked into, else 0 or an error. */
static int enter(search *self, const abx__oid *id) {
  abx__git_copy *copy = self->copy;
  abx__job *job = copy->copier->spec->job;
  if (abx__job_cancelled(job)) return abx__fail(copy->error, ABX_ECANCELED, "cancelled");
  if (is_offer(self) && abx__git_is_wanted(copy, id)) return 0;
  self->refused |= abx__oid_find(&copy->refused, &id->key) != NULL;
  int is_new = self->refused ? 0 : abx__oid_add(self->found, &id->key, copy->error);
  if (is_new > 0) abx__job_progress(job, "reading the history", ++copy->searched, 0, "objects");
  return is_new;
}

/* As for a file of the workspace, one that is too large is known only by its name. Returns 1, 0 or
 * an error. */
static int holds_credential(abx__git_copy *copy, const char *name, const abx__oid *id,
                            const abx__index_entry *staged) {
  abx__buf bytes = {.max = ABX__MAX_SEARCHED_FILE}, known = {.max = ABX__MAX_SEARCHED_FILE};
  abx__credential by_name = abx__credential_by_name(name);
  int rc = abx__odb_read(copy->from->odb, id, &bytes, copy->error);
  if (rc >= 0 && by_name == ABX__CREDENTIAL_YES) {
    rc = !staged || !abx__is_harmless_if_tracked(name, bytes.data, bytes.len);
  } else if (rc >= 0) {
    rc = by_name && !staged && abx__holds_private_key(bytes.data, bytes.len);
    if (!rc && (rc = abx__holds_credential(bytes.data, bytes.len)) && staged &&
        abx__git_is_wanted(copy, &staged->id) &&
        abx__odb_read(copy->from->odb, &staged->id, &known, NULL) >= 0)
      rc = abx__holds_new_credential(bytes.data, bytes.len, abx__cur_of(known.data, known.len));
  }
  abx__buf_free(&bytes);
  abx__buf_free(&known);
  return rc == ABX_ENOENT ? 0 : rc == ABX_ELIMIT ? by_name != ABX__CREDENTIAL_NO : rc;
}

/* A note is named after the id of the object that it is about. */
static bool is_note(const abx__git_copy *copy, const char *name) {
  size_t digits = 0;
  for (; *name && strchr("0123456789abcdef/", *name); name++) digits += *name != '/';
  return !*name && digits == 2 * copy->id_size;
}

static int check_offered_file(search *self, const abx__oid *id) {
  abx__git_copy *copy = self->copy;
  char buffer[PATH_MAX];
  const char *name = self->name, *path = abx__git_workspace_path(copy, name, buffer);
  if (abx__git_is_wanted(copy, id)) return 0;
  abx__standing standing = !path ? ABX__EXCLUDED
                           : !*name || is_note(copy, name)
                               ? ABX__PLAIN
                               : abx__ignores_judge(&copy->copier->scan.rules, path, false);
  const abx__index_entry *staged = abx__repository_entry(copy->from, name);
  int is_new = abx__oid_add(self->found, &id->key, copy->error), rc = 0;
  if (is_new < 0) return is_new;
  if (standing == ABX__EXCLUDED ||
      (standing == ABX__IGNORED && !abx__repository_tracks(copy->from, path, false)))
    rc = 1;
  else if (standing != ABX__INCLUDED && (is_new || abx__credential_by_name(name)))
    rc = holds_credential(copy, name, id, staged);
  self->refused |= rc > 0;
  return rc;
}

static int want_old_file(abx__git_copy *copy, const char *name, const abx__oid *id) {
  int is_new = abx__git_want_blob(copy, id);
  if (is_new > 0 && abx__git_is_withheld(copy, name, false)) copy->met_withheld = true;
  return is_new < 0 ? is_new : abx__git_note_tokens(copy, name, id);
}

static int visit_tree(search *self, const abx__oid *id, size_t len);

/* self->name holds the tree's own name and a slash in its first `len` bytes. */
static int visit_entries(search *self, const abx__buf *bytes, size_t len) {
  abx__git_copy *copy = self->copy;
  abx__cur tree = abx__cur_of(bytes->data, bytes->len);
  for (abx__tree_entry entry; !self->refused && abx__tree_next(&tree, copy->id_size, &entry);) {
    bool is_tree = entry.type == GIT_OBJECT_TREE;
    /* A file such as .npmrc may have been met already, under the name that it was given later. */
    bool may_be_renamed = !is_tree && entry.name[0] == '.';
    if (entry.type == GIT_OBJECT_COMMIT || (!may_be_renamed && abx__git_is_wanted(copy, &entry.id)))
      continue;
    size_t end = len + (size_t)snprintf(self->name + len, PATH_MAX - len, "%s%s", entry.name,
                                        is_tree ? "/" : "");
    if (end >= PATH_MAX)
      return abx__fail(copy->error, ABX_ELIMIT, "a path in the history is too long");
    ABX__TRY(is_tree          ? visit_tree(self, &entry.id, end)
             : is_offer(self) ? check_offered_file(self, &entry.id)
                              : want_old_file(copy, self->name, &entry.id));
  }
  return tree.bad ? abx__fail(copy->error, ABX_EPROTO, "a tree in the history is damaged") : 0;
}

static int visit_tree(search *self, const abx__oid *id, size_t len) {
  int rc = enter(self, id);
  if (rc <= 0) return rc;
  abx__buf bytes = {0};
  rc = abx__odb_read(self->copy->from->odb, id, &bytes, self->copy->error);
  rc = rc == GIT_OBJECT_TREE ? visit_entries(self, &bytes, len) : rc == ABX_ENOENT ? 0 : rc;
  abx__buf_free(&bytes);
  return rc < 0 ? rc : 0;
}

/* Queues the commits and tags that this object leads to. */
static int visit_object(search *self, const abx__oid *id, abx__buf *bytes) {
  abx__git_copy *copy = self->copy;
  if (abx__git_is_wanted(copy, id) || abx__oid_find(self->found, &id->key)) return 0;
  int type = abx__odb_read(copy->from->odb, id, bytes, copy->error);
  if (type < 0) return type == ABX_ENOENT ? 0 : type;
  *self->name = '\0';
  if (type == GIT_OBJECT_TREE) return visit_tree(self, id, 0);
  if (type == GIT_OBJECT_BLOB && is_offer(self)) return check_offered_file(self, id);
  int rc = enter(self, id);
  if (rc <= 0 || type == GIT_OBJECT_BLOB) return rc;
  abx__cur text = abx__cur_of(bytes->data, bytes->len);
  abx__oid tree, next;
  bool has_tree = abx__oid_take_header(&text, "tree ", copy->id_size, &tree);
  while (abx__oid_take_header(&text, has_tree ? "parent " : "object ", copy->id_size, &next))
    abx__buf_add(&self->queue, &next, sizeof next);
  return has_tree ? visit_tree(self, &tree, 0) : 0;
}

static int search_from(search *self, const abx__oid *id) {
  abx__buf *queue = &self->queue, bytes = {0};
  int rc = 0;
  abx__buf_add(queue, id, sizeof *id);
  while (rc >= 0 && queue->len && !queue->bad && !self->refused) {
    abx__oid next = abx__oid_of(queue->data, sizeof next);
    abx__buf_consume(queue, sizeof next);
    rc = visit_object(self, &next, &bytes);
  }
  if (rc >= 0 && queue->bad) rc = abx__fail_memory(self->copy->error);
  abx__buf_free(queue);
  abx__buf_free(&bytes);
  return rc < 0 ? rc : 0;
}

int abx__git_want(abx__git_copy *copy, const abx__oid *id) {
  return abx__git_is_wanted(copy, id) ? 0 : search_from(&(search){copy, &copy->wanted}, id);
}

int abx__git_offer(abx__git_copy *copy, const abx__oid *id) {
  if (abx__git_is_wanted(copy, id)) return 1;
  abx__oid_set found = {0};
  search self = {copy, &found};
  int rc = search_from(&self, id);
  /* Git leaves damaged objects behind where no branch reaches, and works on. */
  self.refused |= rc == ABX_EPROTO;
  if (self.refused) rc = abx__oid_add(&copy->refused, &id->key, copy->error);
  for (size_t i = 0; rc >= 0 && !self.refused && i < found.capacity; i++)
    if (found.slots[i].state) rc = abx__oid_add(&copy->wanted, &found.slots[i].id, copy->error);
  abx__oid_set_free(&found);
  return rc < 0 ? rc : abx__git_is_wanted(copy, id);
}

/* ---- The made-up commit ---------------------------------------------------------------------- */

/* Frees `bytes`. The user's repository is never written to. */
static int add_object(abx__git_copy *copy, git_object_t type, abx__buf *bytes, abx__oid *id) {
  abx__buf_add(bytes, "", 0);
  int rc = abx__oid_hash_bytes(copy->id_size, type, bytes, id, copy->error);
  if (rc == 0 && (rc = abx__oid_add(&copy->wanted, &id->key, copy->error)) > 0) {
    abx__oid_find(&copy->wanted, &id->key)->state = ABX__OID_PACKED;
    rc = abx__git_pack_add(&copy->pack, id, type, bytes->data, bytes->len, copy->error);
  }
  if (rc == 0 && !abx__odb_has(copy->from->odb, id)) {
    abx__buf_u8(&copy->made_up_objects, (uint8_t)type);
    abx__buf_u64(&copy->made_up_objects, bytes->len);
    abx__buf_add(&copy->made_up_objects, bytes->data, bytes->len);
  }
  abx__buf_free(bytes);
  return rc;
}

/* Replaces `id` with that of the tree less what is left out. Returns how many entries are left. */
static int filter_tree(abx__git_copy *copy, abx__oid *id, char name[PATH_MAX], size_t len) {
  abx__buf whole = {0}, bytes = {0};
  int rc = abx__odb_read(copy->from->odb, id, &whole, copy->error), kept = 0;
  abx__cur tree = abx__cur_of(whole.data, whole.len);
  for (abx__tree_entry entry; rc >= 0 && abx__tree_next(&tree, copy->id_size, &entry);) {
    size_t end = len + (size_t)snprintf(name + len, PATH_MAX - len, "%s", entry.name);
    if (end + 1 >= PATH_MAX || abx__git_is_withheld(copy, name, entry.type != GIT_OBJECT_BLOB))
      continue;
    if (entry.type == GIT_OBJECT_TREE) {
      name[end] = '/';
      if ((rc = filter_tree(copy, &entry.id, name, end + 1)) == 0) continue;
    } else if (entry.type == GIT_OBJECT_BLOB) {
      if ((rc = abx__git_admits_blob(copy, name, &entry.id)) <= 0) continue;
      rc = abx__git_want_blob(copy, &entry.id);
    }
    abx__tree_add(&bytes, copy->id_size, entry.mode, entry.name, strlen(entry.name), &entry.id);
    kept++;
  }
  if (rc >= 0 && tree.bad) rc = abx__fail(copy->error, ABX_EPROTO, "a tree of HEAD is damaged");
  if (rc >= 0) rc = add_object(copy, GIT_OBJECT_TREE, &bytes, id);
  abx__buf_free(&whole);
  abx__buf_free(&bytes);
  return rc < 0 ? rc : kept;
}

static int make_up_tree(abx__git_copy *copy, abx__oid *id) {
  char name[PATH_MAX];
  abx__tree_entry entry;
  ABX__TRY(abx__path(name, copy->error, "%s", copy->from->prefix));
  int found = abx__odb_find_path(copy->from->odb, &copy->host_head, name, &entry, copy->error);
  if (found < 0) return found;
  if (!found || entry.type != GIT_OBJECT_TREE)
    return add_object(copy, GIT_OBJECT_TREE, &(abx__buf){0}, id);
  *id = entry.id;
  return filter_tree(copy, id, name, strlen(name));
}

int abx__git_make_up_head(abx__git_copy *copy) {
  abx__oid tree;
  ABX__TRY(make_up_tree(copy, &tree));
  abx__buf text = {0};
  abx__buf_printf(&text, "tree %s\n", ABX__OID_TEXT(&tree, copy->id_size));
  if (copy->with_history)
    abx__buf_printf(&text, "parent %s\n", ABX__OID_TEXT(&copy->host_head, copy->id_size));
  for (int i = 0; i < 2; i++)
    abx__buf_printf(&text, "%s agentbox <agentbox@localhost> %lld +0000\n",
                    i ? "committer" : "author", (long long)copy->copier->attributes.ctime.tv_sec);
  abx__buf_text(&text, "\nThe project as it was copied into this box\n");
  ABX__TRY(add_object(copy, GIT_OBJECT_COMMIT, &text, &copy->head));

  /* The guest's commits will refer to these, and the user's repository lacks them. */
  char path[PATH_MAX];
  const abx__buf *objects = &copy->made_up_objects;
  ABX__TRY(abx__path(path, copy->error, "%s/made-up-%s", copy->copier->draft,
                     ABX__OID_TEXT(&copy->head, copy->id_size)));
  return objects->bad ? abx__fail_memory(copy->error)
                      : abx__write_file(path, objects->data, objects->len, false, copy->error);
}
