/* Makes the bare repository through which commits go into a box, and runs git in it. */
#include "workspace/send/shadow.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/hash.h"
#include "core/text.h"
#include "loop/child.h"
#include "os/anonymous_file.h"
#include "workspace/git/pack.h"

enum { MAX_NESTED_TAGS = 16 };

static int write_text(const abx__shadow *self, const char *name, const void *data, size_t len) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, self->error, "%s/%s", self->folder, name));
  return abx__write_file(path, data, len, false, self->error);
}

static int make_folder(const abx__shadow *self, const char *name) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, self->error, "%s/%s", self->folder, name));
  return abx__make_folders(path, 0700, self->error);
}

static void add_new_lines(const char *path, abx__buf *out) {
  abx__buf lines = {0};
  abx__read_file(path, &lines, NULL);
  char *rest, *line = lines.len ? strtok_r((char *)lines.data, "\n", &rest) : NULL;
  for (; line; line = strtok_r(NULL, "\n", &rest))
    if (!out->len || !strstr((char *)out->data, line)) abx__buf_printf(out, "%s\n", line);
  abx__buf_free(&lines);
}

/* The history ends wherever it has ever ended for this box. So what the user fetches from beneath
 * that counts as new, and is checked. `at_copy` is the file that says where it ended at first. */
static int copy_shallow(const abx__shadow *self, const char *at_copy) {
  char own[PATH_MAX], users[PATH_MAX];
  ABX__TRY(abx__path(own, self->error, "%s/shallow", self->folder));
  ABX__TRY(abx__path(users, self->error, "%s/shallow", self->repository->common));
  abx__buf ids = {0};
  add_new_lines(at_copy, &ids);
  add_new_lines(own, &ids);
  add_new_lines(users, &ids);
  int rc = ids.bad   ? abx__fail_memory(self->error)
           : ids.len ? write_text(self, "shallow", ids.data, ids.len)
                     : 0;
  abx__buf_free(&ids);
  return rc;
}

/* The user's repository may have moved, so this is done each time. */
static int lay_out(const abx__shadow *self) {
  static const char head[] = "ref: refs/heads/main\n";
  const char *config = abx__bare_config(self->repository->id_size);
  char objects[PATH_MAX];
  ABX__TRY(make_folder(self, "refs"));
  ABX__TRY(make_folder(self, "objects/info"));
  ABX__TRY(make_folder(self, "objects/pack"));
  ABX__TRY(write_text(self, "HEAD", head, strlen(head)));
  ABX__TRY(write_text(self, "config", config, strlen(config)));
  ABX__TRY(abx__path(objects, self->error, "%s/objects\n", self->repository->common));
  return write_text(self, "objects/info/alternates", objects, strlen(objects));
}

const char *abx__bare_config(size_t id_size) {
  return id_size == ABX__OID_SIZE ? "[core]\n\tbare = true\n"
                                  : "[core]\n\tbare = true\n\trepositoryformatversion = 1\n"
                                    "[extensions]\n\tobjectformat = sha256\n";
}

/* The file has records of a u8 type, a u64 size and the bytes. */
static int pack_records(const abx__shadow *self, abx__cur records, abx__git_pack *pack) {
  while (records.left) {
    abx__oid id;
    git_object_t type = (git_object_t)abx__cur_u8(&records);
    abx__cur bytes = abx__cur_sub(&records, abx__cur_u64(&records));
    abx__content content = abx__content_of_bytes(0, bytes.at, bytes.left);
    if (records.bad) return abx__fail(self->error, ABX_EPROTO, "the box's first commit is damaged");
    ABX__TRY(abx__oid_hash(pack->id_size, type, &content, &id, self->error));
    ABX__TRY(abx__git_pack_add(pack, &id, type, bytes.at, bytes.left, self->error));
  }
  return 0;
}

static int import_made_up(abx__shadow *self, const char *store, const char *made_up) {
  char path[PATH_MAX], name[PATH_MAX];
  abx__git_pack pack = {.id_size = self->repository->id_size};
  abx__buf records = {0}, index = {0};
  abx__oid sum;
  ABX__TRY(abx__path(path, self->error, "%s/made-up-%s", store, made_up));
  ABX__TRY(abx__path(pack.path, self->error, "%s/draft", self->folder));
  ABX__TRY(abx__path(name, self->error, "objects/pack/pack-%s.idx", made_up));
  int rc = abx__read_file(path, &records, self->error);
  if (rc == 0) rc = pack_records(self, abx__cur_of(records.data, records.len), &pack);
  if (rc == 0) rc = abx__git_pack_finish(&pack, &index, &sum, self->error);
  if (rc == 0)
    rc = abx__path(path, self->error, "%s/objects/pack/pack-%s.pack", self->folder, made_up);
  if (rc == 0 && rename(pack.path, path) != 0)
    rc = abx__fail_errno(self->error, "cannot make %s", ABX__SHOWN(path));
  if (rc == 0) rc = write_text(self, name, index.data, index.len);
  abx__git_pack_free(&pack);
  abx__buf_free(&records);
  abx__buf_free(&index);
  return rc;
}

int abx__shadow_open(abx__shadow *shadow, const char *store, const char *made_up) {
  char hash[ABX__HASH_HEX_SIZE], objects[PATH_MAX], shallow[PATH_MAX];
  const abx__repository *repository = shadow->repository;
  abx__hash_hex(repository->path, strlen(repository->path), hash);
  ABX__TRY(abx__path(shadow->folder, shadow->error, "%s/git-%.32s", store, hash));
  ABX__TRY(lay_out(shadow));
  ABX__TRY(abx__path(shallow, shadow->error, "%s/shallow-%s", store, hash));
  ABX__TRY(copy_shallow(shadow, shallow));
  if (!(shadow->odb = abx__odb_new(repository->id_size))) return abx__fail_memory(shadow->error);
  ABX__TRY(abx__path(objects, shadow->error, "%s/objects", shadow->folder));
  ABX__TRY(abx__odb_add_folder(shadow->odb, objects, shadow->error));
  return made_up && !abx__shadow_has(shadow, made_up) ? import_made_up(shadow, store, made_up) : 0;
}

void abx__shadow_close(abx__shadow *shadow) {
  abx__odb_free(shadow->odb);
  shadow->odb = NULL;
}

int abx__shadow_run(abx__shadow *shadow, const char *const *args, const abx__buf *input,
                    abx__buf *out) {
  static const char *const env[] = {"PATH=/usr/bin:/bin", "GIT_DIR=.", "GIT_CONFIG_NOSYSTEM=1",
                                    "GIT_NO_REPLACE_OBJECTS=1", NULL};
  abx__buf argv = {0};
  abx__buf_add(&argv, (const void *)&(const char *){"git"}, sizeof *args);
  do abx__buf_add(&argv, (const void *)args, sizeof *args);
  while (*args++);
  int fd = input ? abx__scratch_file(shadow->folder, shadow->error) : -1;
  int rc = input && fd < 0                     ? fd
           : argv.bad || (input && input->bad) ? abx__fail_memory(shadow->error)
                                               : 0;
  if (rc == 0 && input &&
      (abx__write_all(fd, input->data, input->len) < 0 || lseek(fd, 0, SEEK_SET)))
    rc = abx__fail_errno(shadow->error, "cannot write to %s", ABX__SHOWN(shadow->folder));
  abx__child_spec spec = {(const char *const *)(void *)argv.data, env, shadow->folder, &fd, 1};
  if (rc == 0) rc = abx__child_run(shadow->job, &spec, 0, out, shadow->error);
  if (fd >= 0) close(fd);
  abx__buf_free(&argv);
  return rc;
}

static bool parse(const abx__shadow *self, const char *text, abx__oid *out) {
  size_t size = self->repository->id_size;
  return abx__oid_parse(text, size, out) && !text[2 * size];
}

bool abx__shadow_has(abx__shadow *shadow, const char *id) {
  abx__oid oid;
  return parse(shadow, id, &oid) && abx__odb_has(shadow->odb, &oid);
}

int abx__shadow_read(abx__shadow *shadow, const char *id, abx__buf *out) {
  abx__oid oid;
  return parse(shadow, id, &oid) ? abx__odb_read(shadow->odb, &oid, out, shadow->error)
                                 : abx__fail(shadow->error, ABX_ENOENT, "git gave a malformed id");
}

bool abx__shadow_peel(abx__shadow *shadow, const char *id, char out[ABX__ID_TEXT_SIZE]) {
  size_t size = shadow->repository->id_size;
  abx__buf bytes = {0};
  abx__oid oid;
  int type = parse(shadow, id, &oid) ? abx__odb_read(shadow->odb, &oid, &bytes, NULL) : 0;
  for (int depth = 0; type == GIT_OBJECT_TAG && depth < MAX_NESTED_TAGS; depth++) {
    abx__cur text = abx__cur_of(bytes.data, bytes.len);
    type = abx__oid_take_header(&text, "object ", size, &oid)
               ? abx__odb_read(shadow->odb, &oid, &bytes, NULL)
               : 0;
  }
  abx__buf_free(&bytes);
  return type == GIT_OBJECT_COMMIT && abx__oid_text(out, &oid, size);
}

bool abx__shadow_leads_to(abx__shadow *shadow, const char *commit, const char *ancestor) {
  if (!abx__shadow_has(shadow, commit) || !abx__shadow_has(shadow, ancestor)) return false;
  const char *args[] = {"merge-base", "--is-ancestor", ancestor, commit, NULL};
  return strcmp(commit, ancestor) == 0 || abx__shadow_run(shadow, args, NULL, NULL) == 0;
}

int abx__shadow_diff(abx__shadow *shadow, const char *from, const char *to, abx__tree_diff *out) {
  size_t size = shadow->repository->id_size;
  abx__oid nothing;
  *out = (abx__tree_diff){0};
  if (from && to && strcmp(from, to) == 0) return 0;
  ABX__TRY(abx__oid_hash_bytes(size, GIT_OBJECT_TREE, &(abx__buf){0}, &nothing, shadow->error));
  const char *empty = ABX__OID_TEXT(&nothing, size);
  const char *args[] = {"diff-tree", "-r", "-t", "-z", from ? from : empty, to ? to : empty, NULL};
  ABX__TRY(abx__shadow_run(shadow, args, NULL, &out->text));
  abx__tree_change change;
  for (size_t at = 0; abx__tree_change_take(&out->text, &at, &change);)
    abx__buf_add(&out->memory, &change, sizeof change);
  if (out->memory.bad) return abx__fail_memory(shadow->error);
  out->items = (void *)out->memory.data;
  out->count = out->memory.len / sizeof change;
  if (out->count) qsort(out->items, out->count, sizeof change, abx__tree_change_order);
  return 0;
}

void abx__tree_diff_free(abx__tree_diff *diff) {
  abx__buf_free(&diff->text);
  abx__buf_free(&diff->memory);
  *diff = (abx__tree_diff){0};
}
