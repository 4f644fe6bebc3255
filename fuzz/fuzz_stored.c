/* Fuzzes the readers of stored state that is damaged: a box's record, store, change set and names,
 * the journal of an export, a login, trust, saved rules, an image's records and a template.
 *
 * The input is edits to sound files, so it stays of use when a format changes: a file u8, a kind
 * u8, a position u16, a length u8 and bytes. Then all is read, exported, undone and pruned.
 *
 * Each failure has a printable reason, a set that loads keeps the promises of
 * workspace/sets/changeset.h, and nothing changes outside the workspace and the state, or in .git,
 * or that no export touched. */
#include "fuzz.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "box/record.h"
#include "core/tree.h"
#include "image/store.h"
#include "login/login.h"
#include "net/names.h"
#include "policy/user/saved_rules.h"
#include "policy/user/trust.h"
#include "support/host_tree.h"
#include "support/store_rig.h"
#include "tls/ca.h"
#include "vm/template.h"
#include "workspace/diff/patch.h"
#include "workspace/path/paths.h"
#include "workspace/sets/store.h"

enum { MAX_FILES = 40, MAX_EDITS = 8, TEMPLATE_MEMORY = 4096 };
enum { OVERWRITE, INSERT, CUT, DELETE, REPLACE_VALUE, DROP_VALUE, INTERRUPT_EXPORT, KINDS };

typedef struct file {
  char *path;
  abx__buf sound, now;
  struct stat status;
  bool deleted;
} file;

static file files[MAX_FILES];
static size_t file_count;
static char top[PATH_MAX], set_id[ABX__SET_ID_SIZE], record_folder[PATH_MAX];
static store_rig rig;
static host_tree tree;
static abx_ctx ctx = {.folders = {tree.data, tree.data, tree.data, tree.data}};
static abx__error error;

#define state_path(name) scratch_path("top/data/" name)
#define succeeds(call) worked(call, &error)

/* ---- Sound state ---- */

static void make_export(void) {
  abx__changeset *set;
  store_rig_start(&rig, top);
  require(abx__path(record_folder, NULL, "%s/disk", rig.store) == 0 && remove(record_folder) == 0);
  snprintf(tree.root, sizeof tree.root, "%.100s", rig.root);
  snprintf(tree.data, sizeof tree.data, "%.100s/data", top);
  require(abx__make_folders(tree.data, 0700, NULL) == 0);
  store_rig_file(&rig, "a", 0100644, "one\nand more\n");
  store_rig_gone(&rig, "dir/b");
  store_rig_file(&rig, "link", 0120777, "a");
  store_rig_file(&rig, "new/c", 0100755, "three\n");
  require(store_rig_freeze(&rig, &set) == 0);
  require(host_export_changes(&tree, set->changes, 2, &error) == 2);
  memcpy(set_id, set->id, sizeof set_id);
  abx__changeset_free(set);
}

static void save(const char *path, json_t *map) {
  require(abx__json_save(path, map, 1, false, NULL) == 0);
  json_decref(map);
}

static void make_records(void) {
  abx__ca *ca = abx__ca_new();
  abx__names *names;
  uint32_t address;
  json_t *result, *rule = json_pack("{ss}", "rule", "a.test");
  save(state_path("box.json"), json_pack("{ss ss}", "id", "0123456789abcdef", "name", "b"));
  save(state_path("state.json"), json_pack("{ss ss}", "state", "stopped", "ended", "stopped"));
  save(state_path("login.json"), json_pack("{ss ss}", "access_token", "made-up", "scope", "all"));
  save(state_path("http.json"), json_pack("{so}", "ca", abx__ca_save(ca)));
  require(abx__names_open(state_path("names"), &names, NULL) == 0);
  require(abx__names_assign(names, "a.test", &address, NULL) == 0);
  require(abx__trust_record(&ctx.folders, scratch_path("mine"), false, NULL, &result, NULL) == 0);
  require(abx__saved_rules_add(NULL, &ctx.folders, tree.root, false, true, rule, NULL) == 0);
  json_decref(result);
  json_decref(rule);
  abx__names_free(names);
  abx__ca_free(ca);
}

static void make_image_and_template(void) {
  abx__image_store store;
  abx__blob_writer writer;
  char digest[ABX__DIGEST_SIZE];
  require(abx__images_open(&ctx, NULL, &store, NULL) == 0 &&
          abx__blob_begin(&store, &writer, NULL) == 0 &&
          abx__blob_finish(&store, &writer, NULL, digest, NULL) == 0);
  json_t *config = json_object(), *layers = json_pack("[s]", digest), *image;
  require(abx__images_put(&store, config, layers, false, &image, NULL) == 0 &&
          abx__images_name(&store, "kept", image, NULL) == 0);
  abx__images_close(&store);
  json_decref(config);
  json_decref(layers);
  json_decref(image);

  int memory = memfd_create("memory", MFD_CLOEXEC);
  abx__saved saved = {.devices = {.data = (uint8_t *)"devices", .len = 7}};
  require(abx__make_folders(state_path("templates"), 0700, NULL) == 0);
  require(abx__template_store(tree.data, state_path("templates/template-0"), memory,
                              TEMPLATE_MEMORY, &saved, NULL) == 0);
  close(memory);
}

static int remember(void *user, const char *path, bool is_folder, abx__error *why) {
  (void)user;
  if (is_folder && abx__ends_with(path, ".export"))
    return abx__path(record_folder, why, "%s/%s", top, path);
  if (is_folder || abx__ends_with(path, "lock")) return 0;
  require(file_count < MAX_FILES);
  file *next = &files[file_count++];
  next->path = abx__format("%s/%s", top, path);
  require(stat(next->path, &next->status) == 0);
  return abx__read_file(next->path, &next->sound, why);
}

static int compare_paths(const void *a, const void *b) {
  return strcmp(((const file *)a)->path, ((const file *)b)->path);
}

static void set_up(void) {
  scratch_path_into(top, "top");
  require(abx__write_file(scratch_path("mine"), "return {}", 9, false, NULL) == 0);
  make_export();
  make_records();
  make_image_and_template();
  require(abx__tree_walk(top, remember, NULL, NULL) == 0);
  qsort(files, file_count, sizeof *files, compare_paths);
}

/* ---- Damage ---- */

/* Replaces the value numbered `*left`, or with NULL drops it. */
static void replace_value(json_t *parent, int *left, json_t *value) {
  const char *key;
  json_t *child;
  size_t i;
  json_object_foreach(parent, key, child) {
    if ((*left)-- == 0) value ? json_object_set(parent, key, value) : json_object_del(parent, key);
    if (*left < 0) return;
    replace_value(child, left, value);
  }
  json_array_foreach(parent, i, child) {
    if ((*left)-- == 0) value ? json_array_set(parent, i, value) : json_array_remove(parent, i);
    if (*left < 0) return;
    replace_value(child, left, value);
  }
}

static void edit_json(abx__buf *text, int number, bool drops, abx__cur bytes) {
  json_t *whole = abx__json_parse(text->data, text->len, NULL);
  json_t *value = abx__json_parse(bytes.at, bytes.left, NULL);
  if (!value) value = abx__json_bytes(bytes.at, bytes.left);
  replace_value(whole, &number, drops ? NULL : value);
  if (whole) abx__buf_clear(text);
  if (whole) abx__json_dump(text, whole, true);
  json_decref(whole);
  json_decref(value);
}

static void edit(file *target, unsigned kind, size_t position, abx__cur bytes) {
  abx__buf *now = &target->now, tail = {0};
  size_t at = position % (now->len + 1);
  target->deleted |= kind == DELETE;
  if (kind == REPLACE_VALUE || kind == DROP_VALUE)
    edit_json(now, (uint8_t)position % 64, kind == DROP_VALUE, bytes);
  if (kind > CUT) return;
  size_t resume =
      kind == CUT ? now->len : ABX__MIN(at + (kind == INSERT ? 0 : bytes.left), now->len);
  abx__buf_add(&tail, now->data + resume, now->len - resume);
  now->len = at;
  abx__buf_add(now, bytes.at, bytes.left);
  abx__buf_add(now, tail.data, tail.len);
  abx__buf_free(&tail);
}

static void write_damaged_state(abx__cur edits) {
  static const char *const stages[] = {"staging", "swapping", "finishing"};
  const char *stage = NULL;
  for (file *each = files; each < files + file_count; each++) {
    abx__buf_clear(&each->now);
    abx__buf_add(&each->now, each->sound.data, each->sound.len);
    each->deleted = false;
  }
  for (int i = 0; i < MAX_EDITS; i++) {
    file *target = &files[abx__cur_u8(&edits) % file_count];
    unsigned kind = abx__cur_u8(&edits) % KINDS;
    size_t position = abx__cur_u16(&edits);
    abx__cur bytes = abx__cur_sub(&edits, abx__cur_u8(&edits));
    if (!edits.bad && kind == INTERRUPT_EXPORT) stage = stages[position % ABX__COUNT(stages)];
    if (!edits.bad) edit(target, kind, position, bytes);
  }
  require(abx__remove_tree(top, NULL) == 0);
  for (const file *each = files; each < files + file_count; each++) {
    if (each->deleted) continue;
    host_put(top, each->path + strlen(top) + 1, each->status.st_mode, each->now.data,
             each->now.len);
    utimensat(AT_FDCWD, each->path, (struct timespec[]){each->status.st_atim, each->status.st_mtim},
              0);
  }
  char *renamed = stage ? abx__format("%s/../%s", record_folder, stage) : NULL;
  if (renamed) rename(record_folder, renamed);
  free(renamed);
}

/* ---- Reading ---- */

static void check_set(const abx__changeset *set) {
  abx__listing listing;
  abx__patch_writer writer = {.fd = memfd_create("patch", MFD_CLOEXEC)};
  for (const abx__change *change = set->changes; change < set->changes + set->count; change++) {
    require(abx__is_plain_path(change->path) && !abx__has_git_part(change->path));
    require(abx__changeset_find(set, change->path) == change);
    require(change->after.mode == abx__mode_of(change->after.mode));
  }
  require(abx__listing_make(set->changes, set->count, &listing, NULL) == 0);
  for (size_t i = 0; i < listing.count; i++)
    succeeds(abx__patch_add(&writer, &listing.files[i], &error));
  abx__patch_end(&writer, NULL);
  close(writer.fd);
  abx__listing_free(&listing);
  succeeds(host_export_changes(&tree, set->changes, set->count, &error));
}

static void read_workspace(void) {
  abx__changeset *set;
  if (succeeds(abx__changeset_load(rig.store, set_id, &set, &error))) check_set(set);
  abx__changeset_free(set);
  store_rig_file(&rig, "a", 0100644, "other\n");
  worked(store_rig_freeze(&rig, &set), &rig.error);
  abx__changeset_free(set);
  for (int i = 0; i < 2; i++) succeeds(host_undo(&tree, true, &error));
}

/* Takes `*result`. */
static void check_result(int rc, json_t **result) {
  require(!succeeds(rc) || *result);
  if (rc >= 0) json_decref(*result);
  *result = NULL;
}

static void read_records(void) {
  json_t *result = NULL;
  abx__names *names;
  uint32_t address;
  check_result(abx__record_describe(&ctx, tree.data, true, &result, &error), &result);
  check_result(abx__login_load(state_path("login.json"), "l", &result, &error), &result);
  check_result(abx__saved_rules_load(&ctx.folders, tree.root, &result, &error), &result);
  check_result(abx__trust_compare(&ctx.folders, scratch_path("mine"), false, &result, &error),
               &result);
  if (succeeds(abx__json_load(state_path("http.json"), 1, &result, &error)))
    abx__ca_free(abx__ca_load(json_object_get(result, "ca")));
  json_decref(result);
  if (!succeeds(abx__names_open(state_path("names"), &names, &error))) return;
  require(abx__names_assign(names, "b.test", &address, NULL) == 0);
  require(strcmp(abx__names_find(names, address), "b.test") == 0);
  abx__names_free(names);
}

static int find_no_pins(void *user, json_t *pinned, abx__error *why) {
  return (void)user, (void)pinned, (void)why, 0;
}

static void read_image_and_template(void) {
  abx__image_store store;
  json_t *image, *list = NULL;
  uint64_t freed = 0;
  require(abx__images_open(&ctx, NULL, &store, NULL) == 0);
  bool found = succeeds(abx__images_find(&store, "kept", &image, &error));
  check_result(abx__images_list(&store, &list, &error), &list);
  succeeds(
      abx__images_prune(&store, &(abx__image_pruning){.find_pins = find_no_pins}, &freed, &error));
  json_decref(image);
  require((abx__images_find(&store, "kept", &image, &error) == 0) == found);
  json_decref(image);
  abx__images_close(&store);

  abx__template template = {0};
  if (abx__template_open(state_path("templates/template-0"), TEMPLATE_MEMORY, &template, NULL) == 1)
    require(holds(&template.saved.devices, "devices", 7));
  abx__template_close(&template);
}

static int require_known(void *user, int folder, const char *name) {
  (void)folder;
  require(strstr(user, name));
  return 0;
}

static void require_only(const char *path, const char *names) {
  int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  abx__each_name(folder, require_known, (void *)names);
  close(folder);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  if (!file_count) set_up();
  write_damaged_state(abx__cur_of(data, len));
  host_write(&tree, ".git/config", "mine");
  host_write(&tree, "untouched by any export", "mine");
  read_workspace();
  read_records();
  read_image_and_template();
  assert_host_file(&tree, ".git/config", "mine");
  assert_host_file(&tree, "untouched by any export", "mine");
  require_only(scratch_path("top/project/.git"), "config");
  require_only(top, "project store data");
  require_only(scratch_folder(), "top mine");
  return 0;
}
