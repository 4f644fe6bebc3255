/* Finds the changes and commits of a box that have not been exported. */
#include "workspace/branch/unsaved.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/text.h"
#include "wire/transfer.h"
#include "workspace/branch/committed.h"
#include "workspace/branch/counterparts.h"
#include "workspace/branch/target.h"
#include "workspace/diff/listing.h"
#include "workspace/file/beneath.h"
#include "workspace/git/repository.h"
#include "workspace/sets/store.h"

enum { MAX_ADVISED_WORD = 100, MAX_LISTED_REFS = 50 };

json_t *abx__copied_repository(const json_t *facts, const char *path) {
  size_t i;
  json_t *each;
  json_array_foreach(json_object_get(facts, "repositories"), i, each) {
    if (strcmp(abx__json_string_or_empty(each, "path"), path) == 0) return each;
  }
  return NULL;
}

int abx__copied_top(const json_t *copied, const char *root, char out[PATH_MAX], abx__error *error) {
  const char *path = abx__json_string_or_empty(copied, "path");
  ABX__TRY(abx__path(out, error, "%s%s%s", root, *path ? "/" : "", path));
  for (const char *at = abx__json_string_or_empty(copied, "prefix"); (at = strchr(at, '/')); at++)
    if (strrchr(out, '/')) *strrchr(out, '/') = '\0';
  return 0;
}

/* A loose ref comes after the packed one that it replaces. */
static const json_t *find_ref(const json_t *refs, const char *repository, const char *prefix,
                              const char *name) {
  for (size_t i = json_array_size(refs); i--;) {
    const json_t *ref = json_array_get(refs, i);
    const char *found = abx__json_string_or_empty(ref, "ref");
    if (abx__starts_with(found, prefix) && strcmp(found + strlen(prefix), name) == 0 &&
        strcmp(abx__json_string_or_empty(ref, "repository"), repository) == 0)
      return ref;
  }
  return NULL;
}

static const json_t *resolve(const abx__changeset *set, const char *repository, const char *name) {
  const json_t *ref = find_ref(set->refs, repository, "", name);
  if (!ref) ref = find_ref(set->refs, repository, "refs/", name);
  if (!ref) ref = find_ref(set->refs, repository, "refs/heads/", name);
  const char *id = abx__json_string_or_empty(ref, "id");
  return abx__starts_with(id, "ref: ") ? find_ref(set->refs, repository, "", id + 5) : ref;
}

const char *abx__guest_ref(const abx__changeset *set, const char *repository, const char *name) {
  return abx__json_string(resolve(set, repository, name), "id");
}

const char *abx__guest_ref_name(const abx__changeset *set, const char *repository,
                                const char *name) {
  return abx__json_string(resolve(set, repository, name), "ref");
}

/* A file that the user has made the same by other means is not lost. */
static bool host_has(int root, const abx__change *change) {
  abx__opened opened = {0};
  struct stat status;
  bool same =
      !change->after.mode
          ? fstatat(root, change->path, &status, AT_SYMLINK_NOFOLLOW) != 0 && errno == ENOENT
          : abx__open_content(root, change->path, &opened, NULL) == 0 &&
                abx__content_same(&opened.content, &change->after, NULL) == 1;
  abx__opened_close(&opened);
  return same;
}

static bool set_has(const abx__changeset *set, const abx__change *change) {
  const abx__change *own = set ? abx__changeset_find(set, change->path) : NULL;
  return own && abx__content_same(&own->after, &change->after, NULL) == 1;
}

/* A rename counts once, as in `diff`. */
static int mention_files(const char *store, const json_t *facts, const char *root,
                         const abx__changeset *set, const abx__changeset *kept, abx__job *job,
                         abx__mentions *lost, abx__error *error) {
  abx__change *unsaved = calloc(set->count + 1, sizeof *unsaved);
  if (!unsaved) return abx__fail_memory(error);
  size_t count = 0;
  int fd = open(root, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  for (size_t i = 0; i < set->count; i++)
    if (!set_has(kept, &set->changes[i]) && (fd < 0 || !host_has(fd, &set->changes[i])))
      unsaved[count++] = set->changes[i];
  abx__close(&fd);
  json_t *counterparts = NULL;
  if (count && abx__counterparts_load(store, &counterparts, NULL) == 0)
    count = abx__drop_committed(facts, counterparts, set, unsaved, count);
  json_decref(counterparts);
  abx__listing listing;
  int rc = abx__listing_make(unsaved, count, &listing, error);
  if (rc == 0) rc = abx__listing_pair_renames(&listing, job, error);
  for (size_t i = 0; rc == 0 && i < listing.count; i++) abx__mention(lost, listing.files[i].path);
  abx__listing_free(&listing);
  free(unsaved);
  return rc;
}

/* Of one repository's refs, from `first` up to `end`. */
typedef struct ref_check {
  const json_t *refs, *copied, *counterparts, *commits;
  size_t first, end;
  json_t *latest, *pushed; /* by name; by id, with those that are kept otherwise */
  abx__odb *odb;
  bool opened;
} ref_check;

static bool is_saved(ref_check *check, const char *name, const char *id) {
  abx__oid oid;
  if (abx__starts_with(id, "ref: ") || json_object_get(check->pushed, id)) return true;
  /* Its ref tells only of the newest entry, but beneath one of the user's all are theirs. */
  if (strcmp(name, "refs/stash") == 0)
    return json_object_get(json_object_get(check->copied, "stash"), id) != NULL;
  if (strcmp(id, abx__json_string_or_empty(check->copied, "made_up")) == 0 ||
      json_object_get(json_object_get(check->copied, "exported"), id) ||
      json_object_get(check->counterparts, id))
    return true;
  if (json_object_get(json_object_get(check->copied, "landing"), id)) return false;
  if (!check->opened) check->odb = abx__repository_objects(check->copied);
  check->opened = true;
  return check->odb && abx__id_read(id, &oid) && abx__odb_has(check->odb, &oid);
}

static bool is_from_host(const char *name) {
  return abx__starts_with(name, "refs/remotes/" ABX__HOST_REMOTE "/") ||
         abx__starts_with(name, "refs/remotes/" ABX__OTHER_HOST_REMOTE "/");
}

/* Goes through the commits by their parents, nearest first. */
static json_t *with_commits(ref_check *check, json_t *ref) {
  json_t *copy = json_copy(ref), *list = json_array(), *met = json_object();
  json_t *queue = json_pack("[O]", json_object_get(ref, "id"));
  bool more = false;
  for (size_t i = 0; i < json_array_size(queue); i++) {
    const char *id = json_string_value(json_array_get(queue, i));
    if (!id || json_object_get(met, id) || (i > 0 && is_saved(check, "", id))) continue;
    json_object_set_nocheck(met, id, json_true());
    const json_t *commit = json_object_get(check->commits, id);
    if (!commit || json_array_size(list) == ABX__MAX_LISTED_COMMITS) {
      more = true;
      continue;
    }
    json_array_append_new(
        list, json_pack("{ss sO*}", "id", id, "subject", json_object_get(commit, "subject")));
    json_array_extend(queue, json_object_get(commit, "parents"));
  }
  json_decref(queue);
  json_decref(met);
  json_object_set_new(copy, "commits", list);
  json_object_set_new(copy, "more", json_boolean(more));
  return copy;
}

static int add_unsaved(ref_check *check, json_t *unsaved) {
  int failed = 0;
  for (size_t i = check->first; i < check->end; i++) {
    json_t *ref = json_array_get(check->refs, i);
    const char *name = abx__json_string_or_empty(ref, "ref");
    if (is_from_host(name)) continue;
    failed |= json_object_set_nocheck(check->latest, name, ref);
    if (abx__starts_with(name, "refs/remotes/"))
      failed |=
          json_object_set_nocheck(check->pushed, abx__json_string_or_empty(ref, "id"), json_true());
  }
  const char *name;
  json_t *ref;
  json_object_foreach(check->latest, name, ref) {
    if (is_saved(check, name, abx__json_string_or_empty(ref, "id"))) continue;
    failed |= json_array_size(unsaved) < MAX_LISTED_REFS
                  ? json_array_append_new(unsaved, with_commits(check, ref))
                  : json_array_append_new(unsaved, json_copy(ref));
  }
  return failed;
}

/* A ref that is listed twice is loose as well as packed, and only the later id is reachable. */
static void add_kept_ids(json_t *ids, const json_t *kept, const char *folder) {
  json_t *by_name = json_object(), *ref;
  const char *name;
  for (size_t i = 0; i < json_array_size(kept); i++) {
    ref = json_array_get(kept, i);
    if (strcmp(abx__json_string_or_empty(ref, "repository"), folder) == 0)
      json_object_set_nocheck(by_name, abx__json_string_or_empty(ref, "ref"), ref);
  }
  json_object_foreach(by_name, name, ref)
      json_object_set_nocheck(ids, abx__json_string_or_empty(ref, "id"), json_true());
  json_decref(by_name);
}

json_t *abx__unsaved_refs(const char *store, const json_t *facts, const abx__changeset *set,
                          const abx__changeset *kept) {
  const json_t *refs = set->refs;
  json_t *unsaved = json_array(), *counterparts = NULL;
  int failed = json_array_size(refs) && abx__counterparts_load(store, &counterparts, NULL) < 0;
  for (size_t first = 0, end; !failed && first < json_array_size(refs); first = end) {
    const char *folder = abx__json_string_or_empty(json_array_get(refs, first), "repository");
    for (end = first; end < json_array_size(refs); end++)
      if (strcmp(abx__json_string_or_empty(json_array_get(refs, end), "repository"), folder) != 0)
        break;
    ref_check check = {refs,          abx__copied_repository(facts, folder),
                       counterparts,  set->commits,
                       first,         end,
                       json_object(), json_object()};
    add_kept_ids(check.pushed, kept ? kept->refs : NULL, folder);
    failed = add_unsaved(&check, unsaved);
    abx__odb_free(check.odb);
    json_decref(check.latest);
    json_decref(check.pushed);
  }
  json_decref(counterparts);
  if (failed) json_decref(unsaved);
  return failed ? NULL : unsaved;
}

void abx__mention_ref(abx__mentions *mentions, const json_t *ref) {
  const char *name = abx__json_string_or_empty(ref, "ref");
  const char *folder = abx__json_string_or_empty(ref, "repository");
  char shown[PATH_MAX];
  bool is_branch = abx__starts_with(name, "refs/heads/");
  if (is_branch) name += strlen("refs/heads/");
  if (!is_branch && strcmp(name, "refs/stash") == 0) name = "the stash";
  snprintf(shown, sizeof shown, "%s%s%s%s", is_branch ? "branch " : "", name, *folder ? " in " : "",
           folder);
  abx__mention(mentions, shown);
}

/* The user may paste a guest's word into a shell, so one that needs quoting is not given. */
static const char *plain_word_or(const char *word, const char *otherwise) {
  static const char plain[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._/-";
  size_t len = strspn(word, plain);
  return len && len <= MAX_ADVISED_WORD && !word[len] && *word != '-' ? word : otherwise;
}

/* The branch that the ref last went to, or else a name that says where it came from. */
static void add_branch_name(const json_t *copied, const json_t *ref, const char *box,
                            const char *word, abx__buf *out) {
  const char *name, *last = NULL;
  json_t *made;
  json_object_foreach(json_object_get(copied, "branches"), name, made) {
    if (json_equal(json_object_get(made, "ref"), json_object_get(ref, "ref")))
      last = plain_word_or(name, last);
  }
  if (last)
    abx__buf_text(out, last);
  else if (abx__ends_with(word, "HEAD"))
    abx__buf_printf(out, "agentbox/%s/detached-%.7s", box,
                    plain_word_or(abx__json_string_or_empty(ref, "id"), "HEAD"));
  else
    abx__buf_printf(out, "agentbox/%s/%s", box, word);
}

bool abx__advise_on_ref(const json_t *facts, json_t *ref, const char *box, abx__buf *out) {
  const char *name = abx__json_string_or_empty(ref, "ref");
  const char *folder = abx__json_string_or_empty(ref, "repository");
  const char *place = *folder ? plain_word_or(folder, "DIR") : "";
  if (strcmp(name, "refs/stash") == 0) {
    abx__buf_printf(out, "agentbox exec %s -- git %s%s%sstash pop", box, *place ? "-C " : "", place,
                    *place ? " " : "");
    return true;
  }
  const json_t *copied = abx__copied_repository(facts, folder);
  bool is_branch = abx__starts_with(name, "refs/heads/");
  if (!copied || (!is_branch && abx__starts_with(name, "refs/"))) return false;
  const char *word = plain_word_or(is_branch ? name + strlen("refs/heads/") : name, "REF");
  abx__buf_printf(out, "agentbox export %s --branch ", box);
  size_t start = out->len;
  add_branch_name(copied, ref, box, word, out);
  if (!out->bad) abx__json_set_text(ref, "branch", (char *)out->data + start);
  abx__buf_printf(out, " --ref %s%s%s", word, *place ? " --repository " : "", place);
  return true;
}

int abx__check_saved(const char *store, const char *root, const char *box,
                     const abx__changeset *set, const abx__changeset *kept, abx__job *job,
                     abx__error *error) {
  json_t *facts;
  ABX__TRY(abx__store_load_facts(store, &facts, error));
  abx__mentions files = {0}, commits = {0};
  abx__buf text = {0}, advice = {0};
  int rc = mention_files(store, facts, root, set, kept, job, &files, error);
  json_t *refs = abx__unsaved_refs(store, facts, set, kept);
  for (size_t i = 0; i < json_array_size(refs); i++) {
    abx__mention_ref(&commits, json_array_get(refs, i));
    if (!advice.len) abx__advise_on_ref(facts, json_array_get(refs, i), box, &advice);
  }
  if (files.count)
    abx__buf_printf(&text, "%zu changed file%s (%s)", files.count, files.count == 1 ? "" : "s",
                    abx__mentions_text(&files));
  if (commits.count)
    abx__buf_printf(&text, "%scommits (%s)", files.count ? " and " : "",
                    abx__mentions_text(&commits));
  if (files.count) abx__buf_printf(&text, ". Take the files with 'agentbox export %s'", box);
  if (advice.len)
    abx__buf_printf(&text, "%s commits with '%s'", files.count ? " and" : ". Take",
                    (const char *)advice.data);
  if (rc == 0 && !refs) rc = abx__fail_memory(error);
  if (rc == 0 && (files.count || commits.count))
    rc = abx__fail(error, ABX_EUNSAVED,
                   "the box has work that has not been exported: %s. To discard it, use rm --force",
                   text.data ? (const char *)text.data : "");
  json_decref(refs);
  abx__buf_free(&advice);
  abx__buf_free(&text);
  abx__buf_free(&files.text);
  abx__buf_free(&commits.text);
  json_decref(facts);
  return rc;
}
