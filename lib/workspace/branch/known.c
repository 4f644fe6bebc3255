/* Tells the commits that the user has chosen to work on from those that their repository merely
 * holds. A box can push a commit and wait for a fetch, and a clone has a stranger's side branches,
 * so being in the object store does not make a commit reviewed. */
#include "core/text.h"
#include "workspace/branch/branch.h"
#include "workspace/git/program.h"
#include "workspace/git/refs.h"

static const char heads[] = "refs/heads/", remotes[] = "refs/remotes/";

/* The arguments of `git rev-list`, each with its NUL. Refs go in as ids, since git would take a
 * fetched tag in place of a ref that is missing. */
typedef struct query {
  abx__branch *branch;
  const abx__repository *repository;
  json_t *refs;
  abx__buf words;
} query;

static void add_word(query *self, const char *word) {
  abx__buf_add(&self->words, word, strlen(word) + 1);
}

static void add_id(query *self, const char *hex) {
  abx__oid id;
  if (abx__oid_parse(hex, self->repository->id_size, &id)) add_word(self, ABX__ID_HEX(&id));
}

static void add_ref(query *self, const char *name) {
  abx__oid id;
  if (abx__refs_resolve(self->repository, self->refs, name, &id)) add_word(self, ABX__ID_HEX(&id));
}

/* A fetch can bring a branch that is called HEAD, but only the user's git makes a symbolic ref. */
static void add_branches(query *self) {
  const char *name;
  json_t *value;
  json_object_foreach(self->refs, name, value) {
    bool is_default = abx__starts_with(name, remotes) && abx__ends_with(name, "/HEAD") &&
                      abx__starts_with(json_string_value(value), "ref: ");
    if (is_default || (abx__starts_with(name, heads) &&
                       !abx__target_is_from_old_export(self->repository, name + strlen(heads))))
      add_ref(self, name);
  }
}

/* Passes `add` the rest of each line of git's output that begins with `start`. */
static int add_lines(query *self, const char *const *args, const char *start,
                     void (*add)(query *, const char *)) {
  abx__buf said = {0};
  int rc = abx__git_run(self->branch->job, self->repository->top, args, &said, self->branch->error);
  char *rest, *line = rc == 0 && said.len ? strtok_r((char *)said.data, "\n", &rest) : NULL;
  for (; line; line = strtok_r(NULL, "\n", &rest))
    if (abx__starts_with(line, start)) add(self, line + strlen(start));
  abx__buf_free(&said);
  return rc;
}

static int add_known(query *self, const json_t *copied) {
  static const char *const upstreams[] = {"for-each-ref", "--format=%(upstream)", heads, NULL};
  static const char *const work_trees[] = {"worktree", "list", "--porcelain", NULL};
  abx__branch *branch = self->branch;
  ABX__TRY(abx__refs_read(self->repository, branch->job, &self->refs, branch->error));
  add_branches(self);
  add_ref(self, "HEAD");
  add_id(self, abx__json_string(copied, "head"));
  /* A box without the history has been sent only branches that the user was on. */
  const char *made_up;
  json_t *real, *sent = json_object_get(copied, "made_up") ? branch->counterparts : NULL;
  json_object_foreach(sent, made_up, real) add_id(self, json_string_value(real));
  ABX__TRY(add_lines(self, upstreams, "", add_ref));
  return add_lines(self, work_trees, "HEAD ", add_id);
}

static int run(query *self, abx__buf *out) {
  abx__buf args = {0}, said = {0};
  for (size_t at = 0; at < self->words.len; at += strlen((char *)self->words.data + at) + 1)
    abx__buf_add(&args, (const void *)&(const char *){(char *)self->words.data + at},
                 sizeof(char *));
  abx__buf_add(&args, (const void *)&(const char *){NULL}, sizeof(char *));
  abx__error *error = self->branch->error;
  int rc = args.bad || self->words.bad
               ? abx__fail_memory(error)
               : abx__git_run(self->branch->job, self->repository->top,
                              (const char *const *)(void *)args.data, &said, error);
  size_t size = self->repository->id_size;
  for (size_t at = 0; rc == 0 && at < said.len; at += 2 * size + 1) {
    abx__oid id;
    if (abx__oid_parse((char *)said.data + at, size, &id))
      abx__buf_add(out, &id, sizeof id);
    else
      rc = abx__fail(error, ABX_EPROTO, "git gave a malformed id");
  }
  abx__buf_free(&args);
  abx__buf_free(&said);
  return rc == 0 && out->bad ? abx__fail_memory(error) : rc;
}

/* Appends the commits that `tips` lead to and that are not known, parents first. */
static int list_unknown(abx__branch *branch, const abx__repository *repository,
                        const json_t *copied, const abx__oid *tips, size_t count, abx__buf *out) {
  static const char start[] = "rev-list\0--ignore-missing\0--topo-order\0--reverse";
  query self = {branch, repository};
  abx__buf_add(&self.words, start, sizeof start);
  for (size_t i = 0; i < count; i++) add_word(&self, ABX__ID_HEX(&tips[i]));
  add_word(&self, "--not");
  int rc = add_known(&self, copied);
  add_word(&self, "--");
  if (rc == 0) rc = run(&self, out);
  json_decref(self.refs);
  abx__buf_free(&self.words);
  return rc;
}

int abx__branch_knows(abx__branch *branch, const abx__repository *repository, const json_t *copied,
                      const abx__oid *commit) {
  abx__buf unknown = {0};
  int rc = list_unknown(branch, repository, copied, commit, 1, &unknown);
  if (rc == 0) rc = unknown.len == 0;
  abx__buf_free(&unknown);
  return rc;
}

/* The usual export stands on the user's HEAD, and needs no git. */
static int add_base(abx__branch *branch, const abx__incoming *from, const abx__oid *id,
                    abx__oid_set *met, abx__buf *bases) {
  if (abx__oid_equal(id, &from->host_head) || abx__oid_equal(id, &from->current_head)) return 0;
  int rc = abx__oid_add(met, &id->key, branch->error);
  if (rc > 0) abx__buf_add(bases, id, sizeof *id);
  return bases->bad ? abx__fail_memory(branch->error) : ABX__MIN(rc, 0);
}

/* Appends the commits of the host's on which the new ones stand, or which is the tip itself. */
static int find_bases(abx__branch *branch, const abx__incoming *from, abx__buf *bases) {
  const abx__oid *ids = (void *)from->commits.data;
  size_t count = from->commits.len / sizeof *ids;
  abx__oid_set met = {0};
  abx__buf parents = {0};
  int rc = 0;
  for (size_t i = 0; rc >= 0 && i < count; i++)
    if ((rc = abx__oid_add(&met, &ids[i].key, branch->error)) >= 0)
      rc = abx__odb_parents(from->objects, &ids[i], &parents, branch->error);
  if (rc >= 0) rc = add_base(branch, from, &from->tip, &met, bases);
  const abx__oid *each = (void *)parents.data;
  for (size_t i = 0; rc == 0 && i < parents.len / sizeof *each; i++)
    rc = add_base(branch, from, &each[i], &met, bases);
  abx__oid_set_free(&met);
  abx__buf_free(&parents);
  return rc;
}

static void put_first(abx__buf *list, const abx__buf *first) {
  abx__buf whole = {0};
  abx__buf_add(&whole, first->data, first->len);
  abx__buf_add(&whole, list->data, list->len);
  abx__buf_free(list);
  *list = whole;
}

int abx__branch_add_fetched(abx__branch *branch, abx__incoming *from) {
  abx__buf bases = {0}, unknown = {0};
  int rc = find_bases(branch, from, &bases);
  if (rc == 0 && bases.len)
    rc = list_unknown(branch, from->repository, from->facts, (void *)bases.data,
                      bases.len / sizeof(abx__oid), &unknown);
  if (rc == 0 && unknown.len) {
    from->fetched = unknown.len / sizeof(abx__oid);
    put_first(&from->commits, &unknown);
    put_first(&from->sources, &unknown);
    if (from->commits.bad || from->sources.bad) rc = abx__fail_memory(branch->error);
  }
  abx__buf_free(&bases);
  abx__buf_free(&unknown);
  return rc;
}
