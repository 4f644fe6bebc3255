/* Passes the guest's git objects through a helper, which checks them before they are
 * parsed here. */
#include <fcntl.h>
#include <git2/odb_backend.h>
#include <git2/sys/odb_backend.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/text.h"
#include "os/anonymous_file.h"
#include "workspace/branch/branch.h"
#include "workspace/branch/unpack.h"
#include "workspace/file/beneath.h"

enum {
  HEX_SIZE = 2 * ABX__OID_SIZE,
  OBJECTS_PER_FILE = 4,
  FREE_EXPANSION = 64 << 20, /* so that a small commit of a file of zeros is no bomb */
};

static bool is_hex(const char *text, size_t len) { return strspn(text, "0123456789abcdef") >= len; }

/* The guest's name only says which kind of file it is; the path is built here. */
static bool staged_name(const char *name, char out[128]) {
  const char *dash = strrchr(name, '-'), *last = abx__last_name(name);
  if (abx__starts_with(name, "lfs/objects/"))
    return strlen(last) == 64 && is_hex(last, 64) && snprintf(out, 128, "lfs/%s", last);
  if (!abx__starts_with(name, "objects/")) return false;
  name += strlen("objects/");
  if (abx__starts_with(name, "pack/"))
    return dash && is_hex(dash + 1, HEX_SIZE) &&
           (!strcmp(dash + 1 + HEX_SIZE, ".pack") || !strcmp(dash + 1 + HEX_SIZE, ".idx")) &&
           snprintf(out, 128, "raw/pack/pack-%s", dash + 1);
  return strlen(name) == HEX_SIZE + 1 && is_hex(name, 2) && name[2] == '/' &&
         is_hex(name + 3, HEX_SIZE - 2) && snprintf(out, 128, "raw/%s", name);
}

static const char cannot_store[] = "cannot store the box's commits";

static int stage_file(abx__branch *branch, abx__incoming *from, abx__transfer *guest,
                      abx__cur body) {
  char name[128], path[PATH_MAX];
  bool known = staged_name(abx__cur_string(&body), name);
  abx__cur_u32(&body);
  uint64_t size = abx__cur_u64(&body);
  abx__cur_u64(&body);
  if (!abx__cur_done(&body)) return abx__transfer_nonsense(branch->error);
  from->received += ABX__MIN(size, UINT64_MAX - from->received);
  ABX__TRY(abx__check_totals(&branch->spec.limits, 0, from->received, "", branch->error));
  abx__job_progress(branch->job, "reading the commits", from->received, 0, "bytes");
  if (!known) return abx__receive_bytes(branch->job, guest, size, NULL, NULL, branch->error);

  ABX__TRY(
      abx__path(path, branch->error, "%s/%.*s", from->folder, (int)abx__parent_len(name), name));
  ABX__TRY(abx__make_folders(path, 0700, branch->error));
  ABX__TRY(abx__path(path, branch->error, "%s/%s", from->folder, name));
  int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
  if (fd < 0) return abx__fail_errno(branch->error, "cannot store the box's commits");
  abx__file_sink sink = {fd, cannot_store};
  int rc = abx__receive_bytes(branch->job, guest, size, abx__file_sink_write, &sink, branch->error);
  close(fd);
  return rc;
}

static int stage(abx__branch *branch, abx__incoming *from, abx__transfer *guest) {
  abx__buf_string(abx__transfer_begin(guest, ABX__FILES_OBJECTS), from->path);
  abx__transfer_end(guest);
  for (uint64_t files = 1;; files++) {
    abx__cur body;
    int kind = abx__transfer_receive(guest, &body, branch->error);
    if (kind <= ABX__FILES_END) return kind;
    if (kind != ABX__FILES_FILE) return abx__transfer_nonsense(branch->error);
    ABX__TRY(
        abx__check_totals(&branch->spec.limits, files / OBJECTS_PER_FILE, 0, "", branch->error));
    ABX__TRY(stage_file(branch, from, guest, body));
  }
}

abx__git_walk abx__branch_walk(const abx__branch *branch, const abx__incoming *from) {
  const abx__limits *limits = &branch->spec.limits;
  uint64_t expanded;
  if (__builtin_mul_overflow(from->received, limits->expansion, &expanded)) expanded = UINT64_MAX;
  if (expanded < FREE_EXPANSION) expanded = FREE_EXPANSION;
  return (abx__git_walk){.objects = from->objects,
                         .host = from->host_objects,
                         .unsure = &from->unsure,
                         .promised = &from->promised,
                         .stop = from->is_made_up ? &from->made_up : NULL,
                         .max_objects = ABX__MIN(limits->files, UINT32_MAX) * OBJECTS_PER_FILE,
                         .max_bytes = ABX__MIN(expanded, limits->size)};
}

static int fail_git(abx__branch *branch, int result) {
  return abx__git_check(result, "cannot store the box's commits", branch->error);
}

/* Writes go to `folder`, which is made; reads also find what the host has. */
static int open_objects(abx__branch *branch, abx__incoming *from) {
  char path[PATH_MAX];
  git_odb_backend *loose;
  ABX__TRY(abx__path(path, branch->error, "%s/checked", from->folder));
  ABX__TRY(abx__make_folders(path, 0700, branch->error));
  ABX__TRY(fail_git(branch, git_odb_new(&from->objects)));
  ABX__TRY(fail_git(branch, git_odb_backend_loose(&loose, path, 1, 0, 0700, 0600)));
  int rc = git_odb_add_backend(from->objects, loose, 1);
  if (rc < 0) loose->free(loose);
  ABX__TRY(fail_git(branch, rc));
  ABX__TRY(abx__path(path, branch->error, "%sobjects", git_repository_commondir(from->host)));
  ABX__TRY(fail_git(branch, git_odb_add_disk_alternate(from->objects, path)));
  return fail_git(branch, git_repository_wrap_odb(&from->view, from->objects));
}

static int write_to_stream(void *stream, const void *data, size_t len, abx__error *error) {
  return abx__git_check(git_odb_stream_write(stream, data, len), "cannot store an object", error);
}

/* The file has the records of unpack.h. Each id is computed here. */
static int import_records(abx__branch *branch, abx__incoming *from, int fd, uint64_t max_count) {
  uint64_t end = (uint64_t)lseek(fd, 0, SEEK_END);
  for (uint64_t at = 0, count = 0; at < end; count++) {
    uint8_t bytes[ABX__RECORD_HEAD];
    abx__cur head = abx__cur_of(
        bytes,
        pread(fd, bytes, ABX__RECORD_HEAD, (off_t)at) == ABX__RECORD_HEAD ? ABX__RECORD_HEAD : 0);
    git_object_t type = (git_object_t)abx__cur_u8(&head);
    abx__content content = abx__content_of_fd(0, fd, at + ABX__RECORD_HEAD, abx__cur_u64(&head));
    if (head.bad || type < GIT_OBJECT_COMMIT || type > GIT_OBJECT_BLOB || count >= max_count ||
        content.size > end - content.offset)
      return abx__fail(branch->error, ABX_EPROTO, "the checked commits are damaged");
    git_odb_stream *stream;
    git_oid id;
    ABX__TRY(fail_git(branch, git_odb_open_wstream(&stream, from->objects, content.size, type)));
    int rc = abx__content_stream(&content, write_to_stream, stream, branch->error);
    if (rc == 0) rc = fail_git(branch, git_odb_stream_finalize_write(&id, stream));
    git_odb_stream_free(stream);
    if (rc < 0) return rc;
    at = content.offset + content.size;
  }
  return 0;
}

static int import_made_up(abx__branch *branch, abx__incoming *from) {
  char path[PATH_MAX], hex[ABX__OID_HEX_SIZE];
  ABX__TRY(abx__path(path, branch->error, "%s/made-up-%s", branch->spec.store,
                     git_oid_tostr(hex, sizeof hex, &from->made_up)));
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return abx__fail_errno(branch->error, "cannot open %s", ABX__SHOWN(path));
  int rc = import_records(branch, from, fd, UINT64_MAX);
  close(fd);
  return rc;
}

static int note_commit(void *user, const git_oid *id, git_object_t type, abx__cur bytes,
                       abx__error *error) {
  (void)bytes;
  abx__buf *commits = user;
  if (type == GIT_OBJECT_COMMIT) abx__buf_add(commits, id, sizeof *id);
  return commits->bad ? abx__fail_memory(error) : 0;
}

static int note_promised(const char *folder, const git_tree_entry *entry, void *user) {
  (void)folder;
  abx__incoming *from = user;
  const git_oid *id = git_tree_entry_id(entry);
  if (git_tree_entry_type(entry) != GIT_OBJECT_BLOB ||
      git_odb_exists_ext(from->host_objects, id, GIT_ODB_LOOKUP_NO_REFRESH))
    return 0;
  return abx__oid_add(&from->promised, id, NULL) < 0 ? GIT_EUSER : 0;
}

/* The guest's trees still name the files that a sparse, partial clone has never fetched. */
static int find_promised(abx__branch *branch, abx__incoming *from) {
  char *promisor = abx__repository_promisor(from->repository);
  git_commit *start = NULL;
  git_tree *tree = NULL;
  int rc = 0;
  if (promisor && git_commit_lookup(&start, from->host, &from->host_head) == 0 &&
      git_commit_tree(&tree, start) == 0)
    rc = git_tree_walk(tree, GIT_TREEWALK_PRE, note_promised, from);
  git_tree_free(tree);
  git_commit_free(start);
  free(promisor);
  return abx__git_check(rc, "cannot read your repository", branch->error);
}

int abx__branch_take_objects(abx__branch *branch, abx__incoming *from, abx__transfer *guest) {
  ABX__TRY(open_objects(branch, from));
  ABX__TRY(find_promised(branch, from));
  if (from->is_made_up) ABX__TRY(import_made_up(branch, from));
  ABX__TRY(stage(branch, from, guest));

  char objects[PATH_MAX];
  ABX__TRY(abx__path(objects, branch->error, "%sobjects", git_repository_commondir(from->host)));
  abx__git_walk walk = abx__branch_walk(branch, from);
  abx__unpack_spec spec = {.walk = &walk,
                           .tip = &from->tip,
                           .folder = from->folder,
                           .host_objects = objects,
                           .outside = from->repository->outside,
                           .out = abx__scratch_file(from->folder, branch->error)};
  if (spec.out < 0) return spec.out;
  int rc = abx__unpack_run(branch->job, &spec, branch->error);
  if (rc == 0) rc = import_records(branch, from, spec.out, walk.max_objects);
  close(spec.out);
  if (rc < 0) return rc;

  walk.take = note_commit;
  walk.user = &from->guest_commits;
  return abx__git_walk_new(&walk, &from->tip, branch->error);
}
