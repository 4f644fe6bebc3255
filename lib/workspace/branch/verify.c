/* Checks the format of git commits and trees. */
#include "workspace/branch/verify.h"

#include <stdlib.h>
#include <strings.h>

#include "core/text.h"
#include "workspace/path/paths.h"

enum { MAX_PARSED_SIZE = 64 << 20, MAX_OPEN_BYTES = 256 << 20 };

static bool take_word(abx__cur *cur, const char *word) {
  size_t len = strlen(word);
  return cur->left >= len && memcmp(cur->at, word, len) == 0 && abx__cur_take(cur, len);
}

/* What comes before `end`, which is taken too. */
static abx__cur take_until(abx__cur *cur, char end) {
  const uint8_t *found = memchr(cur->at, end, cur->left);
  abx__cur part = abx__cur_sub(cur, found ? (size_t)(found - cur->at) : SIZE_MAX);
  abx__cur_take(cur, 1);
  return part;
}

static bool only(abx__cur text, const char *bytes) {
  for (size_t i = 0; i < text.left; i++)
    if (!text.at[i] || !strchr(bytes, text.at[i])) return false;
  return !text.bad && text.left;
}

static bool take_link(abx__cur *cur, const char *word, size_t id_size, git_object_t type,
                      abx__buf *links) {
  abx__git_link link = {.type = type};
  if (!abx__oid_take_header(cur, word, id_size, &link.id)) return false;
  abx__buf_add(links, &link, sizeof link);
  return true;
}

/* NAME <EMAIL> SECONDS +HHMM */
static bool take_person(abx__cur *cur, const char *role) {
  if (!take_word(cur, role)) return false;
  abx__cur line = take_until(cur, '\n');
  abx__cur name = take_until(&line, '<'), email = take_until(&line, '>');
  if (line.bad || memchr(name.at, '>', name.left) || memchr(email.at, '<', email.left) ||
      !take_word(&line, " "))
    return false;
  abx__cur seconds = take_until(&line, ' ');
  return only(seconds, "0123456789") && seconds.left < 19 &&
         (take_word(&line, "+") || take_word(&line, "-")) && line.left == 4 &&
         only(line, "0123456789");
}

const char *abx__git_check_commit(abx__cur bytes, size_t id_size, abx__buf *links) {
  if (memchr(bytes.at, '\0', bytes.left)) return "it has a NUL byte";
  if (!take_link(&bytes, "tree ", id_size, GIT_OBJECT_TREE, links)) return "it names no tree";
  while (take_link(&bytes, "parent ", id_size, GIT_OBJECT_COMMIT, links)) continue;
  if (take_word(&bytes, "parent ")) return "a parent is malformed";
  if (!take_person(&bytes, "author ") || !take_person(&bytes, "committer "))
    return "its author or committer is malformed";
  while (bytes.left && *bytes.at != '\n') {
    if (take_word(&bytes, "tree ") || take_word(&bytes, "parent ") || take_word(&bytes, "author "))
      return "a header is out of place";
    if (take_until(&bytes, '\n').bad) return "its headers do not end";
  }
  return NULL;
}

typedef struct tree_entry {
  const char *name;
  size_t len;
  bool is_tree;
} tree_entry;

static bool in_order(const tree_entry *a, const tree_entry *b) {
  return abx__tree_order(a->name, a->len, a->is_tree, b->name, b->len, b->is_tree) < 0;
}

static int compare_names(const void *a, const void *b) {
  return strcmp(((const tree_entry *)a)->name, ((const tree_entry *)b)->name);
}

static const char *take_entry(abx__cur *bytes, size_t id_size, tree_entry *entry, abx__buf *links) {
  bool is_tree = take_word(bytes, "40000 "), is_module = !is_tree && take_word(bytes, "160000 ");
  bool is_link = !is_tree && !is_module && take_word(bytes, "120000 ");
  if (!is_tree && !is_module && !is_link && !take_word(bytes, "100644 ") &&
      !take_word(bytes, "100755 "))
    return "an entry has a mode that git does not use";
  abx__cur name = take_until(bytes, '\0');
  const uint8_t *id = abx__cur_take(bytes, id_size);
  if (!id) return "it is cut short";
  *entry = (tree_entry){(const char *)name.at, name.left, is_tree};
  if (strchr(entry->name, '/') || !abx__is_plain_path(entry->name))
    return "an entry's name is no plain name";
  if (abx__is_git_name(entry->name, entry->len)) return "it has an entry called .git";
  if (is_link && strcasecmp(entry->name, ".gitmodules") == 0) return ".gitmodules is a link";
  abx__git_link link = {.type = is_tree ? GIT_OBJECT_TREE : GIT_OBJECT_BLOB};
  link.id = abx__oid_of(id, id_size);
  if (!is_module) abx__buf_add(links, &link, sizeof link);
  return NULL;
}

const char *abx__git_check_tree(abx__cur bytes, size_t id_size, abx__buf *links) {
  abx__buf list = {0};
  const char *problem = NULL;
  for (tree_entry entry, previous = {0}; !problem && bytes.left; previous = entry) {
    if ((problem = take_entry(&bytes, id_size, &entry, links))) break;
    if (previous.name && !in_order(&previous, &entry)) problem = "its entries are out of order";
    abx__buf_add(&list, &entry, sizeof entry);
  }
  tree_entry *entries = (void *)list.data;
  size_t count = problem ? 0 : list.len / sizeof *entries;
  if (count) qsort(entries, count, sizeof *entries, compare_names);
  for (size_t i = 1; i < count; i++)
    if (compare_names(&entries[i - 1], &entries[i]) == 0) problem = "it has one name twice";
  links->bad |= list.bad;
  abx__buf_free(&list);
  return problem;
}

/* ---- The walk -------------------------------------------------------------------------------- */

/* An object goes on the stack twice: to be opened, and beneath its links to be handed over. */
typedef struct step {
  abx__git_link link;
  bool opened;
} step;

typedef struct walking {
  const abx__git_walk *walk;
  size_t id_size;
  abx__oid_set met; /* each state is the object's type */
  abx__buf stack;
  uint64_t objects, bytes;
  abx__error *error;
} walking;

static int refuse(walking *self, const abx__git_link *link, const char *problem) {
  return abx__fail(self->error, ABX_EGUEST, "the box's git %s %s cannot be taken: %s",
                   abx__object_type_name(link->type), ABX__OID_TEXT(&link->id, self->id_size),
                   problem);
}

static int fail_size(walking *self) {
  return abx__fail(self->error, ABX_ELIMIT,
                   "the commits unpack to more than the limit of %s; raise "
                   "workspace.limits.expansion or workspace.limits.size",
                   ABX__SIZE_TEXT(self->walk->max_bytes));
}

/* With `charges`, its size counts against the limit. Free `out` even after a failure. */
static int read_object(walking *self, const abx__git_link *link, bool charges, abx__buf *out) {
  uint64_t left = charges ? self->walk->max_bytes - self->bytes : UINT64_MAX;
  bool is_capped = link->type != GIT_OBJECT_BLOB && left > MAX_PARSED_SIZE;
  *out = (abx__buf){.max = is_capped ? MAX_PARSED_SIZE : left ? (size_t)left : 1};
  int type = abx__odb_read(self->walk->objects, &link->id, out, self->error);
  if (type == ABX_ELIMIT && is_capped) return refuse(self, link, "it is too large");
  if (type == ABX_ELIMIT || out->len > left) return fail_size(self);
  if (type == ABX_ENOMEM) return type;
  if (charges) self->bytes += out->len;
  abx__oid id;
  if (type == link->type)
    ABX__TRY(abx__oid_hash_bytes(self->id_size, link->type, out, &id, self->error));
  return type == link->type && abx__oid_equal(&id, &link->id)
             ? 0
             : refuse(self, link, "it is missing or damaged");
}

/* Returns 1 if the object is new and within the limits, 0 if the host has it, or an error. */
static int admit(walking *self, const abx__git_link *link) {
  const abx__git_walk *walk = self->walk;
  if (walk->stop && link->type == GIT_OBJECT_COMMIT && abx__oid_equal(walk->stop, &link->id))
    return 0;
  if (walk->promised && link->type == GIT_OBJECT_BLOB &&
      abx__oid_find(walk->promised, &link->id.key))
    return 0;
  bool old = !abx__oid_find(walk->unsure, &link->id.key) && abx__odb_has(walk->host, &link->id);
  int type = abx__odb_type(old ? walk->host : walk->objects, &link->id, self->error);
  if (type < 0) return refuse(self, link, "it is missing or damaged");
  if (type != link->type) return refuse(self, link, "it is another kind of object");
  if (old) return 0;
  if (++self->objects > walk->max_objects)
    return abx__fail(self->error, ABX_ELIMIT,
                     "the commits have more than %llu new objects; raise workspace.limits.files",
                     (unsigned long long)walk->max_objects);
  return 1;
}

static int open_object(walking *self, const abx__git_link *link) {
  const abx__oid_slot *met = abx__oid_find(&self->met, &link->id.key);
  if (met) return met->state == link->type ? 0 : refuse(self, link, "it is another kind of object");
  ABX__TRY(abx__oid_add(&self->met, &link->id.key, self->error));
  abx__oid_find(&self->met, &link->id.key)->state = (uint8_t)link->type;
  int rc = admit(self, link);
  if (rc <= 0) return rc;
  abx__buf_add(&self->stack, &(step){*link, true}, sizeof(step));
  if (link->type == GIT_OBJECT_BLOB) return 0;

  abx__buf object, links = {0};
  rc = read_object(self, link, true, &object);
  const char *problem = NULL;
  if (rc == 0)
    problem = (link->type == GIT_OBJECT_TREE ? abx__git_check_tree : abx__git_check_commit)(
        abx__cur_of(object.data, object.len), self->id_size, &links);
  abx__buf_free(&object);
  /* Backwards, so that a commit's tree is done with before its parents are opened. */
  const abx__git_link *each = (void *)links.data;
  for (size_t i = links.len / sizeof *each; !problem && i--;)
    abx__buf_add(&self->stack, &(step){each[i], false}, sizeof(step));
  self->stack.bad |= links.bad;
  abx__buf_free(&links);
  return problem ? refuse(self, link, problem) : rc;
}

static int hand_over(walking *self, const abx__git_link *link) {
  abx__buf object;
  int rc = read_object(self, link, link->type == GIT_OBJECT_BLOB, &object);
  if (rc == 0)
    rc = self->walk->take(self->walk->user, &link->id, link->type,
                          abx__cur_of(object.data, object.len), self->error);
  abx__buf_free(&object);
  return rc;
}

int abx__git_walk_new(const abx__git_walk *walk, const abx__oid *tip, abx__error *error) {
  walking self = {.walk = walk,
                  .id_size = abx__odb_id_size(walk->host),
                  .stack.max = MAX_OPEN_BYTES,
                  .error = error};
  int rc = open_object(&self, &(abx__git_link){*tip, GIT_OBJECT_COMMIT});
  while (rc >= 0 && self.stack.len && !self.stack.bad) {
    step next;
    self.stack.len -= sizeof next;
    memcpy(&next, self.stack.data + self.stack.len, sizeof next);
    rc = (next.opened ? hand_over : open_object)(&self, &next.link);
  }
  if (rc >= 0 && self.stack.bad) rc = abx__fail_memory(error);
  abx__buf_free(&self.stack);
  abx__oid_set_free(&self.met);
  return rc < 0 ? rc : 0;
}
