/* Finds the changes and commits of a box that have not been exported. */
#include "workspace/branch/unsaved.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/text.h"
#include "workspace/diff/listing.h"
#include "workspace/file/beneath.h"
#include "workspace/git/repository.h"
#include "workspace/sets/store.h"

enum { MAX_ADVISED_WORD = 100 };

json_t *abx__copied_repository(const json_t *facts, const char *path) {
  size_t i;
  json_t *each;
  json_array_foreach(json_object_get(facts, "repositories"), i, each) {
    if (strcmp(abx__json_string_or_empty(each, "path"), path) == 0) return each;
  }
  return NULL;
}

/* A loose ref comes after the packed one that it replaces. */
static const char *find_ref(const json_t *refs, const char *repository, const char *prefix,
                            const char *name) {
  for (size_t i = json_array_size(refs); i--;) {
    const json_t *ref = json_array_get(refs, i);
    const char *found = abx__json_string_or_empty(ref, "ref");
    if (abx__starts_with(found, prefix) && strcmp(found + strlen(prefix), name) == 0 &&
        strcmp(abx__json_string_or_empty(ref, "repository"), repository) == 0)
      return abx__json_string_or_empty(ref, "id");
  }
  return NULL;
}

const char *abx__guest_ref(const abx__changeset *set, const char *repository, const char *name) {
  const char *id = find_ref(set->refs, repository, "", name);
  if (!id) id = find_ref(set->refs, repository, "refs/", name);
  if (!id) id = find_ref(set->refs, repository, "refs/heads/", name);
  if (id && abx__starts_with(id, "ref: ")) id = find_ref(set->refs, repository, "", id + 5);
  return id;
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
static int mention_files(const char *root, const abx__changeset *set, const abx__changeset *kept,
                         abx__job *job, abx__mentions *lost, abx__error *error) {
  abx__change *unsaved = calloc(set->count + 1, sizeof *unsaved);
  if (!unsaved) return abx__fail_memory(error);
  size_t count = 0;
  int fd = open(root, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  for (size_t i = 0; i < set->count; i++)
    if (!set_has(kept, &set->changes[i]) && (fd < 0 || !host_has(fd, &set->changes[i])))
      unsaved[count++] = set->changes[i];
  abx__close(&fd);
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
  const json_t *refs, *copied;
  size_t first, end;
  json_t *latest, *pushed; /* by name; by id, with those that are kept otherwise */
  git_odb *odb;
  bool opened;
} ref_check;

static bool is_saved(ref_check *check, const char *name, const char *id) {
  git_oid oid;
  if (abx__starts_with(id, "ref: ") || json_object_get(check->pushed, id)) return true;
  /* Its ref tells only of the newest entry. */
  if (strcmp(name, "refs/stash") == 0) return false;
  if (strcmp(id, abx__json_string_or_empty(check->copied, "made_up")) == 0 ||
      json_object_get(json_object_get(check->copied, "exported"), id))
    return true;
  if (json_object_get(json_object_get(check->copied, "landing"), id)) return false;
  if (!check->opened) check->odb = abx__repository_objects(check->copied);
  check->opened = true;
  return check->odb && strlen(id) == ABX__OID_HEX_SIZE - 1 && git_oid_fromstr(&oid, id) == 0 &&
         git_odb_exists_ext(check->odb, &oid, GIT_ODB_LOOKUP_NO_REFRESH);
}

static const char *id_of(const ref_check *check, const char *name) {
  return abx__json_string_or_empty(json_object_get(check->latest, name), "id");
}

static int add_unsaved(ref_check *check, bool with_head, json_t *unsaved) {
  int failed = 0;
  for (size_t i = check->first; i < check->end; i++) {
    json_t *ref = json_array_get(check->refs, i);
    failed |= json_object_set_nocheck(check->latest, abx__json_string_or_empty(ref, "ref"), ref);
    if (abx__starts_with(abx__json_string_or_empty(ref, "ref"), "refs/remotes/"))
      failed |=
          json_object_set_nocheck(check->pushed, abx__json_string_or_empty(ref, "id"), json_true());
  }
  const char *name, *head = id_of(check, "HEAD");
  if (abx__starts_with(head, "ref: ")) head = id_of(check, head + strlen("ref: "));
  json_t *ref;
  json_object_foreach(check->latest, name, ref) {
    const char *id = abx__json_string_or_empty(ref, "id");
    if ((with_head || strcmp(id, head) != 0) && !is_saved(check, name, id))
      failed |= json_array_append(unsaved, ref);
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

json_t *abx__unsaved_refs(const json_t *facts, const abx__changeset *set,
                          const abx__changeset *kept, bool with_head) {
  const json_t *refs = set->refs;
  json_t *unsaved = json_array();
  int failed = 0;
  for (size_t first = 0, end; !failed && first < json_array_size(refs); first = end) {
    const char *folder = abx__json_string_or_empty(json_array_get(refs, first), "repository");
    for (end = first; end < json_array_size(refs); end++)
      if (strcmp(abx__json_string_or_empty(json_array_get(refs, end), "repository"), folder) != 0)
        break;
    ref_check check = {
        refs, abx__copied_repository(facts, folder), first, end, json_object(), json_object()};
    add_kept_ids(check.pushed, kept ? kept->refs : NULL, folder);
    failed = add_unsaved(&check, with_head, unsaved);
    git_odb_free(check.odb);
    json_decref(check.latest);
    json_decref(check.pushed);
  }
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

bool abx__advise_on_ref(const json_t *facts, const json_t *ref, const char *box, abx__buf *out) {
  const char *name = abx__json_string_or_empty(ref, "ref");
  const char *folder = abx__json_string_or_empty(ref, "repository");
  const char *place = *folder ? plain_word_or(folder, "DIR") : "";
  if (strcmp(name, "refs/stash") == 0) {
    abx__buf_printf(out, "agentbox exec %s -- git %s%s%sstash pop", box, *place ? "-C " : "", place,
                    *place ? " " : "");
    return true;
  }
  bool is_branch = abx__starts_with(name, "refs/heads/");
  if (!abx__copied_repository(facts, folder) || (!is_branch && abx__starts_with(name, "refs/")))
    return false;
  if (is_branch) name += strlen("refs/heads/");
  abx__buf_printf(out, "agentbox export %s --branch NEW --ref %s%s%s", box,
                  plain_word_or(name, "REF"), *place ? " --repository " : "", place);
  return true;
}

int abx__check_saved(const char *store, const char *root, const char *box,
                     const abx__changeset *set, const abx__changeset *kept, abx__job *job,
                     abx__error *error) {
  json_t *facts;
  ABX__TRY(abx__store_load_facts(store, &facts, error));
  abx__mentions files = {0}, commits = {0};
  abx__buf text = {0}, advice = {0};
  int rc = mention_files(root, set, kept, job, &files, error);
  json_t *refs = abx__unsaved_refs(facts, set, kept, true);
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
