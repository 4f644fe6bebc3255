/* Picks the image, makes the layer above it, and sets up the user and the environment. */
#include "box/parts/image.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "box/parts/host_tools.h"
#include "box/parts/parts.h"
#include "core/fs.h"
#include "core/text.h"
#include "ext4/ext4.h"
#include "policy/load/devcontainer.h"
#include "wire/root.h"

int abx__box_layer_disk(const abx_box *box, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/" ABX__LAYER_FILE, box->folder));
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

int abx__make_layer(const char *path, uint64_t size, abx__error *error) {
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
  ABX__TRY(abx__path(path, error, "%s/" ABX__LAYER_FILE, box->folder));
  bool is_new = access(path, F_OK) != 0;
  if (is_new) ABX__TRY(abx__make_layer(path, box->settings.disk, error));
  int index = abx__plan_disk(&box->plan, path, false, NULL, error);
  /* A `setup` may yet put a cached layer in its place. */
  if (index == 0)
    box->plan.disks[0].blank = is_new && box->image->built_in && box->purpose != ABX__FOR_SETUP;
  return index;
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

/* `own` is a stored image's PATH, or NULL. */
static json_t *search_path_of(const abx_box *box, const char *own) {
  static const char *const usual[] = {"/usr/local/sbin", "/usr/local/bin", "/usr/sbin",
                                      "/usr/bin",        "/sbin",          "/bin"};
  const abx__image *image = box->image->built_in;
  bool has_host_tools = image && image->has_host_tools;
  abx__buf text = {0};
  char folder[PATH_MAX];
  abx__strings tools = box->settings.tools;
  for (size_t i = 0; i < tools.count; i++) {
    const char *tool = tools.items[i];
    if (add_host_entries(&text, tool) || strchr(tool, ':')) continue;
    if (abx__path(folder, NULL, "%s/bin", tool) == 0 && access(folder, X_OK) == 0)
      add_entry(&text, folder);
  }
  if (image && abx__path(folder, NULL, "%s/.local/bin", box->image->account.home) == 0)
    add_entry(&text, folder);
  const json_t *found = json_object_get(abx__host_tools_of(box), "path");
  for (size_t i = 0; i < json_array_size(found); i++)
    add_entry(&text, json_string_value(json_array_get(found, i)));
  if (has_host_tools) add_host_entries(&text, "/usr/local");
  if (own) abx__buf_printf(&text, "%s%s", text.len ? ":" : "", own);
  for (size_t i = 0; !own && i < ABX__COUNT(usual); i++) add_entry(&text, usual[i]);
  if (has_host_tools) add_host_entries(&text, "/usr");
  json_t *result = text.bad ? NULL : abx__json_bytes(text.data, text.len);
  abx__buf_free(&text);
  return result;
}

/* These look in the home, which is another in the guest, unless a variable says where they are. */
static int add_version_managers(const abx_box *box) {
  static const struct {
    const char *usual, *root, *version;
  } managers[] = {{"/.nvm", "NVM_DIR"}, {"/.pyenv", "PYENV_ROOT", "PYENV_VERSION"}};
  abx__strings tools = box->settings.tools;
  int failed = 0;
  for (size_t i = 0; i < tools.count; i++) {
    const char *tool = tools.items[i];
    for (size_t j = 0; j < ABX__COUNT(managers); j++) {
      const char *root = getenv(managers[j].root);
      const char *version = managers[j].version ? getenv(managers[j].version) : NULL;
      if (!root || !*root) root = abx__ends_with(tool, managers[j].usual) ? tool : NULL;
      if (!root || !abx__path_within(root, tool)) continue;
      failed |= json_object_set_new(box->plan.env, managers[j].root, abx__json_text(root));
      if (version)
        failed |= json_object_set_new(box->plan.env, managers[j].version, abx__json_text(version));
    }
  }
  return failed;
}

static int add_image_variables(json_t *env, const json_t *list) {
  int failed = 0;
  for (size_t i = 0; i < json_array_size(list); i++) {
    const char *entry = json_string_value(json_array_get(list, i));
    size_t len = entry ? strcspn(entry, "=") : 0;
    if (len == 0 || !entry[len] || !abx__utf8_valid(entry, len)) continue;
    char *name = strndup(entry, len);
    failed |= json_object_set_new(env, name, abx__json_text(entry + len + 1));
    free(name);
  }
  return failed;
}

static int add_devcontainer_variables(const abx_box *box) {
  const abx__devcontainer_settings *devcontainer = &box->settings.devcontainer;
  const char *workspace = box->settings.workspace.at;
  json_t *env = box->plan.env;
  int failed = 0;
  for (size_t i = 0; i < devcontainer->env.count; i++) {
    const char *name = devcontainer->env.items[i].name;
    const char *text = devcontainer->env.items[i].text;
    if (text)
      failed |= json_object_set_new(
          env, name, abx__devcontainer_expand(text, env, workspace ? workspace : box->plan.cwd));
    else
      json_object_del(env, name);
  }
  return failed;
}

static int inherit(json_t *env, const char *const *names, size_t count) {
  int failed = 0;
  for (size_t i = 0; i < count; i++) {
    const char *value = getenv(names[i]);
    if (value) failed |= json_object_set_new(env, names[i], abx__json_text(value));
  }
  return failed;
}

/* Only the host's own software comes with the host's locales. */
static int add_locale(json_t *env, const abx__image *built_in) {
  static const char *const names[] = {
      "LANG",        "LANGUAGE",   "LC_ALL",       "LC_CTYPE",       "LC_COLLATE",
      "LC_MESSAGES", "LC_NUMERIC", "LC_TIME",      "LC_MONETARY",    "LC_PAPER",
      "LC_NAME",     "LC_ADDRESS", "LC_TELEPHONE", "LC_MEASUREMENT", "LC_IDENTIFICATION"};
  if (!built_in) return 0;
  return built_in->has_host_tools ? inherit(env, names, ABX__COUNT(names))
                                  : json_object_set_new(env, "LANG", json_string("C.UTF-8"));
}

static int set_environment(abx_box *box, const json_t *config, const char *shell,
                           abx__error *error) {
  static const char *const inherited[] = {"TERM", "COLORTERM", "NO_COLOR", "TZ"};
  json_t *env = box->plan.env;
  int failed = *shell ? json_object_set_new(env, "SHELL", abx__json_text(shell)) : 0;
  failed |= inherit(env, inherited, ABX__COUNT(inherited));
  failed |= add_locale(env, box->image->built_in);
  if (box->image->built_in)
    failed |= json_object_set_new(env, "XDG_RUNTIME_DIR",
                                  json_sprintf("/run/user/%u", box->image->account.uid));
  failed |= add_image_variables(env, json_object_get(config, "Env"));
  failed |= json_object_set_new(env, "PATH", search_path_of(box, abx__json_string(env, "PATH")));
  failed |= add_version_managers(box);
  json_t *of_tools = json_object_get(abx__host_tools_of(box), "env");
  if (of_tools) failed |= json_object_update(env, of_tools);
  failed |= add_devcontainer_variables(box);
  json_t *own = box->settings.env;
  if (own) failed |= json_object_update(env, own);
  return failed ? abx__fail_memory(error) : 0;
}

static json_t *words_of(const json_t *list) {
  json_t *words = json_array();
  for (size_t i = 0; words && i < json_array_size(list); i++) {
    json_t *word = json_array_get(list, i);
    bool clears = json_array_size(list) == 1 && json_string_length(word) == 0;
    if (!json_is_string(word) || clears || json_array_append(words, word) == 0) continue;
    json_decref(words);
    return NULL;
  }
  return words;
}

/* As in Docker, another entry point also drops the image's command. */
static int set_commands(abx_box *box, const json_t *config, const char *shell, abx__error *error) {
  abx__plan *plan = &box->plan;
  const json_t *own = box->settings.entrypoint;
  plan->entrypoint = words_of(own ? own : json_object_get(config, "Entrypoint"));
  plan->command = words_of(own ? NULL : json_object_get(config, "Cmd"));
  plan->shell = *shell ? json_pack("[o]", abx__json_text(shell)) : json_array();
  return plan->entrypoint && plan->command && plan->shell ? 0 : abx__fail_memory(error);
}

static int set_user(abx_box *box, const char *cwd, abx__error *error) {
  const abx__account *account = &box->image->account;
  abx__plan *plan = &box->plan;
  plan->uid = account->uid;
  plan->gid = account->gid;
  plan->user = box->purpose == ABX__FOR_RESCUE ? abx__format("%u:%u", account->uid, account->gid)
                                               : strdup(account->name);
  plan->cwd = strdup(cwd);
  return plan->user && plan->cwd ? 0 : abx__fail_memory(error);
}

static int find_account(abx_box *box, abx__error *error) {
  return abx__account_find(box->settings.user, &box->image->account, error);
}

static int use_built_in(abx_box *box, abx__error *error) {
  const char *shell = box->image->built_in->shell();
  ABX__TRY(find_account(box, error));
  ABX__TRY(set_user(box, box->image->account.home, error));
  ABX__TRY(set_commands(box, NULL, shell, error));
  return set_environment(box, NULL, shell, error);
}

static int use_stored(abx_box *box, abx__error *error) {
  struct abx__image_state *self = box->image;
  abx__stored_user *user = &self->user;
  const json_t *config = json_object_get(json_object_get(self->record, "config"), "config");
  const char *cwd = abx__json_string(config, "WorkingDir");
  abx__image_file found;
  if (!abx__image_disk_find(self->disk, cwd ? cwd : "/", true, &found))
    return abx__fail(error, ABX_EINVAL, "the image's working folder cannot be entered");
  ABX__TRY(abx__path(self->cwd, error, "%s", found.path[0] ? found.path : "/"));
  self->account = (abx__account){user->name, user->home, user->uid, user->gid};
  ABX__TRY(set_user(box, self->cwd, error));
  ABX__TRY(set_commands(box, config, user->shell, error));
  ABX__TRY(set_environment(box, config, user->shell, error));
  /* ~ in the policy means what it means to a command. */
  const char *home = abx__json_string(box->plan.env, "HOME");
  return home && home[0] == '/' ? abx__path(user->home, error, "%s", home) : 0;
}

static int prepare(abx_box *box, abx__job *job, abx__error *error) {
  if (!(box->image = calloc(1, sizeof *box->image))) return abx__fail_memory(error);
  if (box->purpose == ABX__FOR_RESCUE) {
    if (!abx__box_pinned_user(box, &box->image->account)) ABX__TRY(find_account(box, error));
    return set_user(box, "/", error);
  }
  ABX__TRY(abx__box_choose_image(box, job, error));
  ABX__TRY(box->image->built_in ? use_built_in(box, error) : use_stored(box, error));
  ABX__TRY(add_layer(box, error));
  return 0;
}

static void describe(const abx_box *box, json_t *info) {
  if (box->state != ABX__BOX_RUNNING) return;
  json_t *image =
      json_pack("{sO* sO sO}", "id", json_object_get(box->image ? box->image->record : NULL, "id"),
                "entrypoint", box->plan.entrypoint, "command", box->plan.command);
  json_object_set_new(info, "image", image);
}

static void detach(abx_box *box) {
  if (!box->image) return;
  abx__image_disk_close(box->image->disk);
  json_decref(box->image->record);
  free(box->image);
  box->image = NULL;
}

const abx__part abx__image_part = {
    .describe = describe, .purposes = ABX__FOR_ANY, .prepare = prepare, .detach = detach};
