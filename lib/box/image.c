/* Picks the image, makes the layer above it, and sets up the user and the environment. */
#include "box/image.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/ext4.h"
#include "core/fs.h"
#include "core/text.h"
#include "wire/root.h"

#define LAYER_FILE "layer.img"

int abx__box_image(const abx_box *box, const abx__image **image, abx__account *account,
                   abx__error *error) {
  ABX__TRY(abx__account_find(abx__json_string(box->settings, "user"), account, error));
  return image ? abx__image_find(json_object_get(box->settings, "image"), image, error) : 0;
}

int abx__box_layer_disk(const abx_box *box, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/" LAYER_FILE, box->folder));
  for (size_t i = 0; i < box->plan.disk_count; i++)
    if (strcmp(box->plan.disks[i].path, path) == 0) return (int)i;
  return abx__fail(error, ABX_ENOENT, "the box has no system disk");
}

int abx__guest_path(char out[PATH_MAX], const char *path, const char *home, abx__error *error) {
  char whole[PATH_MAX], *rest = whole;
  bool in_home = path[0] == '~' && (path[1] == '/' || !path[1]);
  ABX__TRY(abx__path(whole, error, "%s%s", in_home ? home : "", path + in_home));
  bool valid = whole[0] == '/';
  size_t len = 0;
  for (const char *name; valid && (name = strsep(&rest, "/"));) {
    if (!*name || strcmp(name, ".") == 0) continue;
    valid = strcmp(name, "..") != 0;
    out[len++] = '/';
    len = (size_t)(stpcpy(out + len, name) - out);
  }
  if (valid && len > 0) return 0;
  return abx__fail(error, ABX_EINVAL,
                   "\"%s\" cannot be used in the guest: give a path beneath / or ~, without \"..\"",
                   ABX__SHOWN(path));
}

static int make_layer(const char *path, uint64_t size, abx__error *error) {
  abx__ext4_attributes folder = {.mode = 0755, .mtime.tv_sec = time(NULL)};
  folder.ctime = folder.mtime;
  abx__ext4 *disk = NULL;
  int rc = abx__ext4_create(path, size, &folder, &disk, error);
  if (rc >= 0) rc = abx__ext4_folder(disk, ABX__EXT4_ROOT, ABX__LAYER_UPPER, &folder, NULL, error);
  if (rc >= 0) rc = abx__ext4_folder(disk, ABX__EXT4_ROOT, ABX__LAYER_WORK, &folder, NULL, error);
  if (rc >= 0) rc = abx__ext4_finish(disk, error);
  abx__ext4_free(disk);
  return rc;
}

static int add_layer(abx_box *box, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/" LAYER_FILE, box->folder));
  if (access(path, F_OK) != 0)
    ABX__TRY(make_layer(path, (uint64_t)abx__json_int(box->settings, "disk", 0), error));
  return abx__plan_disk(&box->plan, path, false, NULL, error);
}

static void add_entry(abx__buf *search_path, const char *folder) {
  size_t len = strlen(folder);
  for (const char *at = (const char *)search_path->data; at && *at; at += *at == ':') {
    size_t entry_len = strcspn(at, ":");
    if (entry_len == len && memcmp(at, folder, len) == 0) return;
    at += entry_len;
  }
  abx__buf_printf(search_path, "%s%s", search_path->len ? ":" : "", folder);
}

/* Adds the host's PATH entries beneath `folder`, and says whether there were any. */
static bool add_host_entries(abx__buf *search_path, const char *folder) {
  bool any = false;
  char entry[PATH_MAX];
  for (const char *at = getenv("PATH"); at && *at; at += *at == ':') {
    size_t len = strcspn(at, ":");
    if (abx__path(entry, NULL, "%.*s", (int)len, at) == 0 && abx__path_within(entry, folder)) {
      add_entry(search_path, entry);
      any = true;
    }
    at += len;
  }
  return any;
}

static json_t *search_path_of(const abx_box *box, const abx__image *image, const char *home) {
  static const char *const usual[] = {"/usr/local/sbin", "/usr/local/bin", "/usr/sbin",
                                      "/usr/bin",        "/sbin",          "/bin"};
  abx__buf text = {0};
  char folder[PATH_MAX];
  const json_t *tools = json_object_get(box->settings, "tools");
  for (size_t i = 0; i < json_array_size(tools); i++) {
    const char *tool = json_string_value(json_array_get(tools, i));
    if (add_host_entries(&text, tool) || strchr(tool, ':')) continue;
    if (abx__path(folder, NULL, "%s/bin", tool) == 0 && access(folder, X_OK) == 0)
      add_entry(&text, folder);
  }
  if (abx__path(folder, NULL, "%s/.local/bin", home) == 0) add_entry(&text, folder);
  if (image->has_host_tools) add_host_entries(&text, "/usr/local");
  for (size_t i = 0; i < ABX__COUNT(usual); i++) add_entry(&text, usual[i]);
  if (image->has_host_tools) add_host_entries(&text, "/usr");
  json_t *result = text.bad ? NULL : abx__json_bytes(text.data, text.len);
  abx__buf_free(&text);
  return result;
}

static int set_environment(abx_box *box, const abx__image *image, const char *home,
                           abx__error *error) {
  static const char *const inherited[] = {"TERM", "COLORTERM", "LANG", "TZ"};
  json_t *env = box->plan.env;
  int failed = json_object_set_new(env, "PATH", search_path_of(box, image, home));
  failed |= json_object_set_new(env, "SHELL", json_string(image->shell()));
  for (size_t i = 0; i < ABX__COUNT(inherited); i++) {
    const char *value = getenv(inherited[i]);
    if (value) failed |= json_object_set_new(env, inherited[i], abx__json_text(value));
  }
  json_t *own = json_object_get(box->settings, "env");
  if (own) failed |= json_object_update(env, own);
  return failed ? abx__fail_memory(error) : 0;
}

static int prepare(abx_box *box, abx__job *job, abx__error *error) {
  (void)job;
  const abx__image *image = NULL;
  abx__account account;
  ABX__TRY(abx__box_image(box, box->rescue ? NULL : &image, &account, error));
  abx__plan *plan = &box->plan;
  plan->uid = account.uid;
  plan->gid = account.gid;
  plan->user = box->rescue ? abx__format("%u:%u", account.uid, account.gid) : strdup(account.name);
  plan->cwd = strdup(box->rescue ? "/" : account.home);
  if (!plan->user || !plan->cwd) return abx__fail_memory(error);
  if (box->rescue) return 0;

  json_decref(plan->command);
  if (!(plan->command = json_pack("[s]", image->shell()))) return abx__fail_memory(error);
  ABX__TRY(set_environment(box, image, account.home, error));
  ABX__TRY(add_layer(box, error));
  return 0;
}

const abx__part abx__image_part = {.prepare = prepare};
