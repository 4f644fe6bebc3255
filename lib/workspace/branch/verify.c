/* Checks the format of git commits and trees. */
#include "workspace/branch/verify.h"

#include <stdlib.h>
#include <strings.h>

#include "core/text.h"
#include "workspace/path/paths.h"

enum { HEX_SIZE = 2 * ABX__OID_SIZE, MAX_PARSED_SIZE = 64 << 20, MAX_OPEN_BYTES = 256 << 20 };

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

static bool take_link(abx__cur *cur, git_object_t type, abx__buf *links) {
  abx__cur hex = take_until(cur, '\n');
  abx__git_link link = {.type = type};
  if (hex.left != HEX_SIZE || !only(hex, "0123456789abcdef")) return false;
  abx__unhex(link.id.id, (const char *)hex.at, ABX__OID_SIZE);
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

const char *abx__git_check_commit(abx__cur bytes, abx__buf *links) {
  if (memchr(bytes.at, '\0', bytes.left)) return "it has a NUL byte";
  if (!take_word(&bytes, "tree ") || !take_link(&bytes, GIT_OBJECT_TREE, links))
    return "it names no tree";
  while (take_word(&bytes, "parent "))
    if (!take_link(&bytes, GIT_OBJECT_COMMIT, links)) return "a parent is malformed";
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

/* Git sorts a folder as if its name ended with a slash. */
static bool in_order(const tree_entry *a, const tree_entry *b) {
  size_t len = ABX__MIN(a->len, b->len);
  int order = memcmp(a->name, b->name, len);
  int left = a->len == len && a->is_tree ? '/' : (uint8_t)a->name[len];
  int right = b->len == len && b->is_tree ? '/' : (uint8_t)b->name[len];
  return order ? order < 0 : left < right;
}

static int compare_names(const void *a, const void *b) {
  return strcmp(((const tree_entry *)a)->name, ((const tree_entry *)b)->name);
}

static const char *take_entry(abx__cur *bytes, tree_entry *entry, abx__buf *links) {
  bool is_tree = take_word(bytes, "40000 "), is_module = !is_tree && take_word(bytes, "160000 ");
  bool is_link = !is_tree && !is_module && take_word(bytes, "120000 ");
  if (!is_tree && !is_module && !is_link && !take_word(bytes, "100644 ") &&
      !take_word(bytes, "100755 "))
    return "an entry has a mode that git does not use";
  abx__cur name = take_until(bytes, '\0');
  const uint8_t *id = abx__cur_take(bytes, ABX__OID_SIZE);
  if (!id) return "it is cut short";
  *entry = (tree_entry){(const char *)name.at, name.left, is_tree};
  if (strchr(entry->name, '/') || !abx__is_plain_path(entry->name))
    return "an entry's name is no plain name";
  if (abx__is_git_name(entry->name, entry->len)) return "it has an entry called .git";
  if (is_link && strcasecmp(entry->name, ".gitmodules") == 0) return ".gitmodules is a link";
  abx__git_link link = {.type = is_tree ? GIT_OBJECT_TREE : GIT_OBJECT_BLOB};
  memcpy(link.id.id, id, ABX__OID_SIZE);
  if (!is_module) abx__buf_add(links, &link, sizeof link);
  return NULL;
}

const char *abx__git_check_tree(abx__cur bytes, abx__buf *links) {
  abx__buf list = {0};
  const char *problem = NULL;
  for (tree_entry entry, previous = {0}; !problem && bytes.left; previous = entry) {
    if ((problem = take_entry(&bytes, &entry, links))) break;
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
  abx__oid_set met; /* each state is the object's type */
  abx__buf stack;
  uint64_t objects, bytes;
  abx__error *error;
} walking;

static int refuse(walking *self, const abx__git_link *link, const char *problem) {
  char hex[ABX__OID_HEX_SIZE];
  return abx__fail(self->error, ABX_EGUEST, "the box's git %s %s cannot be taken: %s",
                   git_object_type2string(link->type), git_oid_tostr(hex, sizeof hex, &link->id),
                   problem);
}

static int read_object(walking *self, const abx__git_link *link, git_odb_object **out) {
  git_oid id;
  if (git_odb_read(out, self->walk->objects, &link->id) != 0)
    return refuse(self, link, "it is missing or damaged");
  if (git_odb_object_type(*out) == link->type &&
      git_odb_hash(&id, git_odb_object_data(*out), git_odb_object_size(*out), link->type) == 0 &&
      git_oid_equal(&id, &link->id))
    return 0;
  git_odb_object_free(*out);
  return refuse(self, link, "its content does not match its id");
}

static abx__cur bytes_of(git_odb_object *object) {
  return abx__cur_of(git_odb_object_data(object), git_odb_object_size(object));
}

/* Returns 1 if the object is new and within the limits, 0 if the host has it, or an error. */
static int admit(walking *self, const abx__git_link *link) {
  const abx__git_walk *walk = self->walk;
  size_t size;
  git_object_t type;
  if (walk->stop && link->type == GIT_OBJECT_COMMIT && git_oid_equal(walk->stop, &link->id))
    return 0;
  if (walk->promised && link->type == GIT_OBJECT_BLOB && abx__oid_find(walk->promised, &link->id))
    return 0;
  bool old = !abx__oid_find(walk->unsure, &link->id) &&
             git_odb_exists_ext(walk->host, &link->id, GIT_ODB_LOOKUP_NO_REFRESH);
  if (git_odb_read_header(&size, &type, old ? walk->host : walk->objects, &link->id) != 0)
    return refuse(self, link, "it is missing or damaged");
  if (type != link->type) return refuse(self, link, "it is another kind of object");
  if (old) return 0;
  if (++self->objects > walk->max_objects)
    return abx__fail(self->error, ABX_ELIMIT,
                     "the commits have more than %llu new objects; raise workspace.limits.files",
                     (unsigned long long)walk->max_objects);
  if (size > walk->max_bytes - self->bytes)
    return abx__fail(self->error, ABX_ELIMIT,
                     "the commits unpack to %s or more, and the limit is %s; raise "
                     "workspace.limits.expansion or workspace.limits.size",
                     ABX__SIZE_TEXT(self->bytes + ABX__MIN(size, UINT64_MAX - self->bytes)),
                     ABX__SIZE_TEXT(walk->max_bytes));
  self->bytes += size;
  return type != GIT_OBJECT_BLOB && size > MAX_PARSED_SIZE ? refuse(self, link, "it is too large")
                                                           : 1;
}

static int open_object(walking *self, const abx__git_link *link) {
  const abx__oid_slot *met = abx__oid_find(&self->met, &link->id);
  if (met) return met->state == link->type ? 0 : refuse(self, link, "it is another kind of object");
  ABX__TRY(abx__oid_add(&self->met, &link->id, self->error));
  abx__oid_find(&self->met, &link->id)->state = (uint8_t)link->type;
  int rc = admit(self, link);
  if (rc <= 0) return rc;
  abx__buf_add(&self->stack, &(step){*link, true}, sizeof(step));
  if (link->type == GIT_OBJECT_BLOB) return 0;

  git_odb_object *object;
  abx__buf links = {0};
  ABX__TRY(read_object(self, link, &object));
  const char *problem = link->type == GIT_OBJECT_TREE
                            ? abx__git_check_tree(bytes_of(object), &links)
                            : abx__git_check_commit(bytes_of(object), &links);
  git_odb_object_free(object);
  /* Backwards, so that a commit's tree is done with before its parents are opened. */
  const abx__git_link *each = (void *)links.data;
  for (size_t i = links.len / sizeof *each; !problem && i--;)
    abx__buf_add(&self->stack, &(step){each[i], false}, sizeof(step));
  self->stack.bad |= links.bad;
  abx__buf_free(&links);
  return problem ? refuse(self, link, problem) : 0;
}

static int hand_over(walking *self, const abx__git_link *link) {
  git_odb_object *object;
  ABX__TRY(read_object(self, link, &object));
  int rc = self->walk->take(self->walk->user, &link->id, link->type, bytes_of(object), self->error);
  git_odb_object_free(object);
  return rc;
}

int abx__git_walk_new(const abx__git_walk *walk, const git_oid *tip, abx__error *error) {
  walking self = {.walk = walk, .stack.max = MAX_OPEN_BYTES, .error = error};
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
