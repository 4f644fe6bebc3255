/* Describes the commits of an export, for its result and for review. */
#include <unistd.h>

#include "workspace/branch/branch.h"
#include "workspace/diff/patch.h"

enum { MAX_SUBJECT = 200, MAX_MESSAGE = 16 * 1024 };

static json_t *text_up_to(const void *text, size_t len, size_t max) {
  return abx__json_bytes(len ? text : "", ABX__MIN(len, max));
}

/* Appends the patch of the changes from `first` up to `end`, and notes its size and paths. */
static int add_patch(abx__branch *branch, size_t first, size_t end, int fd, json_t *entry) {
  abx__error *error = branch->error;
  abx__listing listing;
  abx__patch_writer writer = {.fd = fd, .job = branch->job, .brief = true};
  off_t start = lseek(fd, 0, SEEK_CUR);
  int rc = abx__listing_make(branch->changes + first, end - first, &listing, error);
  if (rc == 0) rc = abx__listing_pair_renames(&listing, branch->job, error);
  for (size_t i = 0; rc == 0 && i < listing.count; i++)
    rc = abx__patch_add(&writer, &listing.files[i], error);
  int ended = abx__patch_end(&writer, rc < 0 ? NULL : error);
  abx__listing_free(&listing);
  ABX__TRY(rc < 0 ? rc : ended);
  json_t *paths = json_array();
  int failed =
      json_object_set_new(entry, "paths", paths) ||
      json_object_set_new(entry, "patch_size", json_integer(lseek(fd, 0, SEEK_CUR) - start));
  for (size_t i = first; !failed && i < end; i++)
    failed = json_array_append_new(paths, abx__json_text(branch->changes[i].path));
  return failed ? abx__fail_memory(error) : 0;
}

static json_t *describe_commit(const abx__incoming *from, size_t position, bool in_full) {
  const abx__oid *id = (const abx__oid *)(void *)from->commits.data + position;
  const abx__oid *source = (const abx__oid *)(void *)from->sources.data + position;
  abx__commit commit;
  abx__buf subject = {0};
  json_t *entry = NULL;
  if (abx__commit_read(from->objects, id, &commit, NULL) == 0) {
    abx__cur author = abx__commit_person(&commit, "author ").name;
    abx__commit_subject(&commit, &subject);
    entry =
        json_pack("{so so so so* so*}", "id", abx__id_text(id), "source", abx__id_text(source),
                  "subject", text_up_to(subject.data, subject.len, MAX_SUBJECT), "author",
                  in_full ? text_up_to(author.at, author.left, MAX_SUBJECT) : NULL, "message",
                  in_full ? text_up_to(commit.message, strlen(commit.message), MAX_MESSAGE) : NULL);
  }
  abx__buf_free(&subject);
  abx__commit_free(&commit);
  return entry;
}

static int describe_repository(abx__branch *branch, const abx__incoming *from, int patches,
                               size_t *first_change, json_t *list) {
  json_t *commits = json_array();
  json_t *entry =
      json_pack("{so so so* sb so}", "path", abx__json_text(*from->path ? from->path : "."), "id",
                abx__id_text(&from->tip), "old_id", abx__id_text(&from->before), "replaced",
                abx__branch_replaces(from), "commits", commits);
  if (json_array_append_new(list, entry)) return abx__fail_memory(branch->error);
  const size_t *ends = (void *)from->change_ends.data;
  for (size_t i = 0; i < from->commits.len / sizeof(abx__oid); i++) {
    json_t *commit = describe_commit(from, i, patches >= 0);
    if (json_array_append_new(commits, commit)) return abx__fail_memory(branch->error);
    if (patches >= 0) ABX__TRY(add_patch(branch, *first_change, ends[i], patches, commit));
    *first_change = ends[i];
  }
  return 0;
}

int abx__branch_describe(abx__branch *branch, int patches, json_t **out) {
  json_t *list = json_array();
  size_t first_change = 0, commits = 0;
  bool unsigned_by_signer = false;
  int rc = 0;
  for (size_t i = 0; rc == 0 && i < branch->repository_count; i++) {
    const abx__incoming *from = &branch->repositories[i];
    rc = describe_repository(branch, from, patches, &first_change, list);
    commits += from->commits.len / sizeof(abx__oid);
    unsigned_by_signer |= from->keeps_unsigned;
    unsigned_by_signer |= !branch->spec.signs && from->commits.len && abx__branch_user_signs(from);
  }
  if (rc == 0)
    *out = json_pack("{so sI sO sO sb}", "branch", abx__json_text(branch->spec.name), "commits",
                     (json_int_t)commits, "repositories", list, "held", branch->held, "should_sign",
                     unsigned_by_signer);
  json_decref(list);
  return rc < 0 || *out ? rc : abx__fail_memory(branch->error);
}
