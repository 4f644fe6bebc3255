/* Finds the objects that a box gets, and makes up a commit where the real ones would give away what
 * was left out. */
#include <stdio.h>

#include "core/text.h"
#include "workspace/copy_in/git_copy.h"
#include "workspace/path/paths.h"

static int fail_reading(abx__git_copy *copy, int result) {
  return result == GIT_ENOTFOUND ? 0
                                 : abx__git_check(result, "cannot read the history", copy->error);
}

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

int abx__git_want_blob(abx__git_copy *copy, const git_oid *id) {
  return abx__oid_add(&copy->wanted, id, copy->error);
}

static int want_old_file(abx__git_copy *copy, const char *name, const git_oid *id) {
  int is_new = abx__git_want_blob(copy, id);
  if (is_new > 0 && abx__git_is_withheld(copy, name, false)) copy->met_withheld = true;
  return is_new < 0 ? is_new : abx__git_note_tokens(copy, name, id);
}

/* Returns 1 if the object is new and is to be looked into, else 0 or an error. */
static int enter(abx__git_copy *copy, const git_oid *id) {
  abx__job *job = copy->copier->spec->job;
  if (abx__job_cancelled(job)) return abx__fail(copy->error, ABX_ECANCELED, "cancelled");
  int is_new = abx__oid_add(&copy->wanted, id, copy->error);
  if (is_new > 0) abx__job_progress(job, "reading the history", ++copy->searched, 0, "objects");
  return is_new;
}

/* `name` holds the tree's own name and a slash in its first `len` bytes. */
static int want_tree(abx__git_copy *copy, const git_oid *id, char name[PATH_MAX], size_t len) {
  git_tree *tree;
  int rc = enter(copy, id);
  if (rc <= 0) return rc;
  if ((rc = git_tree_lookup(&tree, copy->from->git, id)) < 0) return fail_reading(copy, rc);
  for (size_t i = 0; rc >= 0 && i < git_tree_entrycount(tree); i++) {
    const git_tree_entry *entry = git_tree_entry_byindex(tree, i);
    const git_oid *inner = git_tree_entry_id(entry);
    git_object_t type = git_tree_entry_type(entry);
    /* A file such as .npmrc may have been met already, under the name that it was given later. */
    bool may_be_renamed = type == GIT_OBJECT_BLOB && git_tree_entry_name(entry)[0] == '.';
    if (type == GIT_OBJECT_COMMIT || (!may_be_renamed && abx__oid_find(&copy->wanted, inner)))
      continue;
    size_t end =
        len + (size_t)snprintf(name + len, PATH_MAX - len, "%s%s", git_tree_entry_name(entry),
                               type == GIT_OBJECT_TREE ? "/" : "");
    if (end >= PATH_MAX)
      rc = abx__fail(copy->error, ABX_ELIMIT, "a path in the history is too long");
    else if (type == GIT_OBJECT_TREE)
      rc = want_tree(copy, inner, name, end);
    else
      rc = want_old_file(copy, name, inner);
  }
  git_tree_free(tree);
  return rc < 0 ? rc : 0;
}

/* Appends to `queue` the commits and tags that this one leads to. */
static int want_one(abx__git_copy *copy, const git_oid *id, abx__buf *queue) {
  char name[PATH_MAX];
  git_object *object;
  if (abx__oid_find(&copy->wanted, id)) return 0;
  int rc = git_object_lookup(&object, copy->from->git, id, GIT_OBJECT_ANY);
  if (rc < 0) return fail_reading(copy, rc);
  git_object_t type = git_object_type(object);
  rc = type == GIT_OBJECT_TREE ? want_tree(copy, id, name, 0) : enter(copy, id);
  if (rc > 0 && type == GIT_OBJECT_TAG)
    abx__buf_add(queue, git_tag_target_id((git_tag *)object), sizeof(git_oid));
  if (rc > 0 && type == GIT_OBJECT_COMMIT) {
    git_commit *commit = (git_commit *)object;
    for (unsigned i = 0; i < git_commit_parentcount(commit); i++)
      abx__buf_add(queue, git_commit_parent_id(commit, i), sizeof(git_oid));
    rc = want_tree(copy, git_commit_tree_id(commit), name, 0);
  }
  git_object_free(object);
  return rc < 0 ? rc : 0;
}

int abx__git_want(abx__git_copy *copy, const git_oid *id) {
  abx__buf queue = {0};
  int rc = 0;
  for (abx__buf_add(&queue, id, sizeof *id); rc == 0 && queue.len && !queue.bad;) {
    git_oid next;
    memcpy(&next, queue.data, sizeof next);
    abx__buf_consume(&queue, sizeof next);
    rc = want_one(copy, &next, &queue);
  }
  if (rc == 0 && queue.bad) rc = abx__fail_memory(copy->error);
  abx__buf_free(&queue);
  return rc;
}

/* Frees `bytes`. The user's repository is never written to. */
static int add_object(abx__git_copy *copy, git_object_t type, abx__buf *bytes, git_oid *id) {
  abx__buf_add(bytes, "", 0);
  int rc = bytes->bad ? abx__fail_memory(copy->error)
                      : fail_reading(copy, git_odb_hash(id, bytes->data, bytes->len, type));
  if (rc == 0 && (rc = abx__oid_add(&copy->wanted, id, copy->error)) > 0) {
    abx__oid_find(&copy->wanted, id)->state = ABX__OID_PACKED;
    rc = abx__git_pack_add(&copy->pack, id, type, bytes->data, bytes->len, copy->error);
  }
  if (rc == 0 && !git_odb_exists_ext(copy->odb, id, GIT_ODB_LOOKUP_NO_REFRESH)) {
    abx__buf_u8(&copy->made_up_objects, (uint8_t)type);
    abx__buf_u64(&copy->made_up_objects, bytes->len);
    abx__buf_add(&copy->made_up_objects, bytes->data, bytes->len);
  }
  abx__buf_free(bytes);
  return rc;
}

/* Replaces `id` with that of the tree less what is left out. Returns how many entries are left. */
static int filter_tree(abx__git_copy *copy, git_oid *id, char name[PATH_MAX], size_t len) {
  git_tree *tree;
  ABX__TRY(
      abx__git_check(git_tree_lookup(&tree, copy->from->git, id), "cannot read HEAD", copy->error));
  abx__buf bytes = {0};
  int rc = 0, kept = 0;
  for (size_t i = 0; rc >= 0 && i < git_tree_entrycount(tree); i++) {
    const git_tree_entry *entry = git_tree_entry_byindex(tree, i);
    git_object_t type = git_tree_entry_type(entry);
    git_oid inner = *git_tree_entry_id(entry);
    size_t end =
        len + (size_t)snprintf(name + len, PATH_MAX - len, "%s", git_tree_entry_name(entry));
    if (end + 1 >= PATH_MAX || abx__git_is_withheld(copy, name, type != GIT_OBJECT_BLOB)) continue;
    if (type == GIT_OBJECT_TREE) {
      name[end] = '/';
      if ((rc = filter_tree(copy, &inner, name, end + 1)) == 0) continue;
    } else if (type == GIT_OBJECT_BLOB) {
      if ((rc = abx__git_admits_blob(copy, name, &inner)) <= 0) continue;
      rc = abx__git_want_blob(copy, &inner);
    }
    abx__buf_printf(&bytes, "%o %s", (unsigned)git_tree_entry_filemode(entry),
                    git_tree_entry_name(entry));
    abx__buf_u8(&bytes, 0);
    abx__buf_add(&bytes, inner.id, ABX__OID_SIZE);
    kept++;
  }
  git_tree_free(tree);
  if (rc >= 0) rc = add_object(copy, GIT_OBJECT_TREE, &bytes, id);
  abx__buf_free(&bytes);
  return rc < 0 ? rc : kept;
}

static int make_up_tree(abx__git_copy *copy, git_oid *id) {
  char name[PATH_MAX], hex[ABX__OID_HEX_SIZE];
  git_object *tree = NULL;
  const char *prefix = copy->from->prefix;
  int len = (int)strlen(prefix);
  ABX__TRY(abx__path(name, copy->error, "%s:%.*s", git_oid_tostr(hex, sizeof hex, &copy->host_head),
                     len - (len > 0), prefix));
  bool found = git_revparse_single(&tree, copy->from->git, name) == 0 &&
               git_object_type(tree) == GIT_OBJECT_TREE;
  if (found) *id = *git_object_id(tree);
  git_object_free(tree);
  if (!found) return add_object(copy, GIT_OBJECT_TREE, &(abx__buf){0}, id);
  memcpy(name, prefix, (size_t)len + 1);
  return filter_tree(copy, id, name, (size_t)len);
}

int abx__git_make_up_head(abx__git_copy *copy) {
  char hex[ABX__OID_HEX_SIZE];
  git_oid tree;
  ABX__TRY(make_up_tree(copy, &tree));
  abx__buf text = {0};
  abx__buf_printf(&text, "tree %s\n", git_oid_tostr(hex, sizeof hex, &tree));
  if (copy->with_history)
    abx__buf_printf(&text, "parent %s\n", git_oid_tostr(hex, sizeof hex, &copy->host_head));
  for (int i = 0; i < 2; i++)
    abx__buf_printf(&text, "%s agentbox <agentbox@localhost> %lld +0000\n",
                    i ? "committer" : "author", (long long)copy->copier->attributes.ctime.tv_sec);
  abx__buf_text(&text, "\nThe project as it was copied into this box\n");
  ABX__TRY(add_object(copy, GIT_OBJECT_COMMIT, &text, &copy->head));

  /* The guest's commits will refer to these, and the user's repository lacks them. */
  char path[PATH_MAX];
  const abx__buf *objects = &copy->made_up_objects;
  ABX__TRY(abx__path(path, copy->error, "%s/made-up-%s", copy->copier->draft,
                     git_oid_tostr(hex, sizeof hex, &copy->head)));
  return objects->bad ? abx__fail_memory(copy->error)
                      : abx__write_file(path, objects->data, objects->len, false, copy->error);
}
