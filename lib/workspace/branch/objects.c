/* Passes the guest's git objects through a helper, which checks them before they are
 * parsed here. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/text.h"
#include "os/anonymous_file.h"
#include "workspace/branch/branch.h"
#include "workspace/branch/unpack.h"
#include "workspace/file/beneath.h"

enum {
  OBJECTS_PER_FILE = 4,
  FREE_EXPANSION = 64 << 20, /* so that a small commit of a file of zeros is no bomb */
};

static bool is_hex(const char *text, size_t len) { return strspn(text, "0123456789abcdef") >= len; }

/* The guest's name only says which kind of file it is; the path is built here. */
static bool staged_name(const char *name, size_t hex_size, char out[128]) {
  const char *dash = strrchr(name, '-'), *last = abx__last_name(name);
  if (abx__starts_with(name, "lfs/objects/"))
    return strlen(last) == 64 && is_hex(last, 64) && snprintf(out, 128, "lfs/%s", last);
  if (!abx__starts_with(name, "objects/")) return false;
  name += strlen("objects/");
  if (abx__starts_with(name, "pack/"))
    return dash && is_hex(dash + 1, hex_size) &&
           (!strcmp(dash + 1 + hex_size, ".pack") || !strcmp(dash + 1 + hex_size, ".idx")) &&
           snprintf(out, 128, "raw/pack/pack-%s", dash + 1);
  return strlen(name) == hex_size + 1 && is_hex(name, 2) && name[2] == '/' &&
         is_hex(name + 3, hex_size - 2) && snprintf(out, 128, "raw/%s", name);
}

static const char cannot_store[] = "cannot store the box's commits";

static int stage_file(abx__branch *branch, abx__incoming *from, abx__transfer *guest,
                      abx__cur body) {
  char name[128], path[PATH_MAX];
  bool known = staged_name(abx__cur_string(&body), 2 * from->repository->id_size, name);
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

/* Writes go to a folder of their own, which is made; reads also find what the host has. */
static int open_objects(abx__branch *branch, abx__incoming *from) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, branch->error, "%s/checked", from->folder));
  ABX__TRY(abx__make_folders(path, 0700, branch->error));
  if (!(from->objects = abx__odb_new(from->repository->id_size)))
    return abx__fail_memory(branch->error);
  ABX__TRY(abx__odb_add_folder(from->objects, path, branch->error));
  ABX__TRY(abx__path(path, branch->error, "%s/objects", from->repository->common));
  return abx__odb_add_folder(from->objects, path, branch->error);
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
    ABX__TRY(abx__odb_write(from->objects, type, &content, &(abx__oid){0}, branch->error));
    at = content.offset + content.size;
  }
  return 0;
}

static int import_made_up(abx__branch *branch, abx__incoming *from) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, branch->error, "%s/made-up-%s", branch->spec.store,
                     ABX__ID_HEX(&from->made_up)));
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return abx__fail_errno(branch->error, "cannot open %s", ABX__SHOWN(path));
  int rc = import_records(branch, from, fd, UINT64_MAX);
  close(fd);
  return rc;
}

static int note_commit(void *user, const abx__oid *id, git_object_t type, abx__cur bytes,
                       abx__error *error) {
  (void)bytes;
  abx__buf *commits = user;
  if (type == GIT_OBJECT_COMMIT) abx__buf_add(commits, id, sizeof *id);
  return commits->bad ? abx__fail_memory(error) : 0;
}

static int note_promised(abx__branch *branch, abx__incoming *from, const abx__oid *id) {
  abx__git_tree tree;
  int rc = abx__git_tree_read(from->host_objects, id, &tree, branch->error);
  for (size_t i = 0; rc >= 0 && i < tree.count; i++) {
    const abx__tree_entry *entry = &tree.entries[i];
    if (entry->type == GIT_OBJECT_TREE)
      rc = note_promised(branch, from, &entry->id);
    else if (entry->type == GIT_OBJECT_BLOB && !abx__odb_has(from->host_objects, &entry->id))
      rc = abx__oid_add(&from->promised, &entry->id.key, branch->error);
  }
  abx__git_tree_free(&tree);
  return rc < 0 ? rc : 0;
}

/* The guest's trees still name the files that a sparse, partial clone has never fetched. */
static int find_promised(abx__branch *branch, abx__incoming *from) {
  char *promisor = abx__repository_promisor(from->repository);
  abx__oid tree;
  bool may_lack =
      promisor && abx__commit_tree(from->host_objects, &from->host_head, &tree, NULL) == 0;
  free(promisor);
  return may_lack ? note_promised(branch, from, &tree) : 0;
}

int abx__branch_take_objects(abx__branch *branch, abx__incoming *from, abx__transfer *guest) {
  ABX__TRY(open_objects(branch, from));
  ABX__TRY(find_promised(branch, from));
  if (from->is_made_up) ABX__TRY(import_made_up(branch, from));
  ABX__TRY(stage(branch, from, guest));

  char objects[PATH_MAX];
  ABX__TRY(abx__path(objects, branch->error, "%s/objects", from->repository->common));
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
