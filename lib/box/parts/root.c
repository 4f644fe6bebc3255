/* Builds the guest's root from the plan, and serves its mounts.
 *
 * The root is an overlay: the box's layer above the image, which one mount server shows; of a
 * stored image, which is a disk, that server shows only what agentbox adds. A second
 * server shows all `mounts` and a third all `tools`, as numbered folders that the guest binds into
 * place. So a box's threads and descriptors do not grow with its mounts. A fourth shows the
 * project's dependencies. */
#include "wire/root.h"
#include "core/shortage.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "box/changes/dependencies.h"
#include "box/changes/workspace.h"
#include "box/parts/host_files.h"
#include "box/parts/host_tools.h"
#include "box/parts/image.h"
#include "box/parts/parts.h"
#include "box/snapshot/resume.h"
#include "core/fs.h"
#include "core/text.h"
#include "mount/server.h"
#include "workspace/credentials/credentials.h"

#define DEPENDENCIES_FOLDER "/.dependencies"
#define RESOLVER "/etc/resolv.conf"

enum { MAX_SHARES = 256, MAX_WARNINGS = 16, STATE_FOLDERS = 3 };
enum { IMAGE, MOUNTS, TOOLS, DEPENDENCIES, SERVERS };

/* The image never expires, since overlayfs cannot take a change beneath it. */
static const struct {
  const char *folder;
  abx__mount_options options;
} kinds[SERVERS] = {
    [IMAGE] = {ABX__IMAGE_FOLDER, {.public_only = true}},
    [MOUNTS] = {"/.mounts",
                {.cache_seconds = 1, .checks_opens = true, .search = ABX__SEARCH_AT_LOOKUP}},
    [TOOLS] = {"/.tools", {.cache_seconds = 60, .search = ABX__SEARCH_AT_READ}},
    [DEPENDENCIES] = {DEPENDENCIES_FOLDER, {.cache_seconds = 60, .search = ABX__SEARCH_AT_LOOKUP}},
};

typedef struct server {
  struct abx__root_state *root;
  abx__vfs tree;
  abx__mount_options options;
  abx__mount_setup setup; /* has no file if it shows nothing */
  abx__mount_server *running;
} server;

/* From `prepare` until the VM and all servers have ended. */
typedef struct abx__root_state {
  abx_box *box;
  server servers[SERVERS];
  char **hidden; /* agentbox's own folders, the secrets' files, and NULL */
  char hostname[64];
  abx__host_files copies;
  abx__dependencies dependencies;
  abx__buf steps;
  size_t layout_len; /* of the steps */
  size_t users, warnings;
} root_state;

/* A disk, or with `disk` -1 a numbered folder of a server. */
typedef struct mount_point {
  char *at;
  int disk;
  size_t kind, share;
  bool read_only, is_copy;
} mount_point;

typedef struct mount_table {
  mount_point points[MAX_SHARES + ABX__MAX_DISKS];
  size_t count, shares;
  const char *home;
} mount_table;

static void release(root_state *root) {
  if (!root || --root->users > 0) return;
  for (size_t i = 0; i < SERVERS; i++) {
    abx__vfs_free(&root->servers[i].tree);
    abx__mount_setup_free(&root->servers[i].setup);
  }
  for (size_t i = 0; root->hidden && root->hidden[i]; i++) free(root->hidden[i]);
  free((void *)root->hidden);
  abx__host_files_free(&root->copies);
  abx__dependencies_free(&root->dependencies);
  abx__buf_free(&root->steps);
  free(root);
}

/* A folder that does not exist yet is resolved as far as it does. */
static char *resolved(const char *path) {
  char head[PATH_MAX], real[PATH_MAX];
  if (abx__path(head, NULL, "%s", path) < 0) return NULL;
  while (!realpath(head, real)) {
    char *slash = strrchr(head, '/');
    if (!slash || slash == head) return strdup(path);
    *slash = '\0';
  }
  return abx__format("%s%s", real, path + strlen(head));
}

static int hide_state(root_state *root, abx__error *error) {
  const abx__folders *folders = &root->box->ctx->folders;
  const char *paths[STATE_FOLDERS] = {folders->config, folders->data, folders->cache};
  abx__strings files = root->box->settings.secret_files;
  size_t count = STATE_FOLDERS + files.count;
  if (!(root->hidden = (char **)calloc(count + 1, sizeof(char *)))) return abx__fail_memory(error);
  for (size_t i = 0; i < count; i++) {
    const char *path = i < STATE_FOLDERS ? paths[i] : files.items[i - STATE_FOLDERS];
    if (!(root->hidden[i] = resolved(path))) return abx__fail_memory(error);
  }
  return 0;
}

static bool has_point(const mount_table *table, const char *path) {
  for (size_t i = 0; i < table->count; i++)
    if (strcmp(table->points[i].at, path) == 0) return true;
  return false;
}

static int add_point(mount_table *table, const char *at, mount_point point, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__guest_path(path, at, table->home, error));
  if (strcmp(path, "/dev") == 0 || abx__path_within(path, "/proc") ||
      abx__path_within(path, "/sys"))
    return abx__fail(error, ABX_EINVAL, "the guest needs its own %s; mount somewhere else",
                     ABX__SHOWN(path));
  if (has_point(table, path))
    return abx__fail(error, ABX_EINVAL,
                     "two of workspace, files, mounts, tools and volumes are at %s; move one",
                     ABX__SHOWN(path));
  if (table->count == ABX__COUNT(table->points))
    return abx__fail(error, ABX_ELIMIT, "the box has too many mounts");
  if (!(point.at = strdup(path))) return abx__fail_memory(error);
  table->points[table->count++] = point;
  return 0;
}

static bool is_withheld(const root_state *root, const char *file) {
  for (size_t i = STATE_FOLDERS; root->hidden[i]; i++)
    if (strcmp(file, root->hidden[i]) == 0) return true;
  return abx__is_hidden_file(AT_FDCWD, file, file);
}

static int add_share(root_state *root, mount_table *table, size_t kind, const char *at,
                     const char *host, abx__error *error) {
  if (table->shares == MAX_SHARES)
    return abx__fail(error, ABX_ELIMIT, "a box has at most %d mounts and tools", MAX_SHARES);
  char name[24];
  snprintf(name, sizeof name, "%zu", table->shares);
  const abx__vfs_entry *vfs_entry = abx__vfs_host(&root->servers[kind].tree, name, host);
  if (!vfs_entry) return abx__fail_errno(error, "cannot mount %s", ABX__SHOWN(host));
  if (vfs_entry->kind != ABX__VFS_FOLDER && is_withheld(root, vfs_entry->host))
    return abx__fail(error, ABX_EPOLICY,
                     "cannot mount %s: it holds a credential; --secret lets a box use one",
                     ABX__SHOWN(host));
  for (size_t i = 0; i < STATE_FOLDERS; i++)
    if (abx__path_within(vfs_entry->host, root->hidden[i]))
      return abx__fail(error, ABX_EPOLICY, "cannot mount %s: it holds agentbox's own state",
                       ABX__SHOWN(host));
  return add_point(table, at, (mount_point){.disk = -1, .kind = kind, .share = table->shares++},
                   error);
}

static int add_shares(root_state *root, mount_table *table, abx__error *error) {
  const abx__settings *settings = &root->box->settings;
  for (size_t i = 0; i < settings->mounts.count; i++) {
    const abx__mount_setting *mount = &settings->mounts.items[i];
    ABX__TRY(add_share(root, table, MOUNTS, mount->at, mount->host, error));
  }
  for (size_t i = 0; i < settings->tools.count; i++) {
    const char *tool = settings->tools.items[i];
    abx__strings earlier = {settings->tools.items, i}; /* two profiles may name the same one */
    if (!abx__strings_contain(earlier, tool))
      ABX__TRY(add_share(root, table, TOOLS, tool, tool, error));
  }
  for (size_t i = 0; i < json_array_size(root->copies.folders); i++)
    ABX__TRY(add_point(table, json_string_value(json_array_get(root->copies.folders, i)),
                       (mount_point){.disk = -1, .kind = TOOLS, .share = i, .is_copy = true},
                       error));
  const json_t *above = root->dependencies.above;
  for (size_t i = 0; i < json_array_size(above); i++) {
    const char *at = json_string_value(json_array_get(above, i));
    mount_point point = {.disk = -1, .kind = DEPENDENCIES, .share = i, .is_copy = true};
    if (!has_point(table, at)) ABX__TRY(add_point(table, at, point, error));
  }
  return 0;
}

static int add_disks(const abx__plan *plan, mount_table *table, abx__error *error) {
  for (size_t i = 0; i < json_array_size(plan->disk_mounts); i++) {
    const json_t *entry = json_array_get(plan->disk_mounts, i);
    mount_point point = {.disk = (int)abx__json_int(entry, "disk", 0),
                         .read_only = abx__json_bool(entry, "read_only")};
    ABX__TRY(add_point(table, abx__json_string(entry, "at"), point, error));
  }
  return 0;
}

/* A folder sorts before what is inside it. */
static int by_path(const void *a, const void *b) {
  return strcmp(((const mount_point *)a)->at, ((const mount_point *)b)->at);
}

static void mount_step(root_state *root, const mount_point *point) {
  abx__buf *steps = &root->steps;
  bool is_layer = point->disk >= 0 && point->disk == abx__workspace_layer_disk(root->box);
  abx__buf_u8(steps, point->is_copy    ? ABX__STEP_COPIED_FOLDER
                     : point->disk < 0 ? ABX__STEP_SHARE
                     : is_layer        ? ABX__STEP_LAYERED_DISK
                                       : ABX__STEP_DISK);
  abx__buf_string(steps, point->at);
  if (point->disk >= 0) {
    abx__buf_u8(steps, (uint8_t)point->disk);
    abx__buf_u8(steps, point->read_only);
    if (is_layer)
      abx__buf_string(steps, root->dependencies.is_within ? DEPENDENCIES_FOLDER
                                 "/" ABX__DEPENDENCIES_WITHIN
                                                          : "/.empty");
    return;
  }
  char source[64];
  snprintf(source, sizeof source, "%s/%s%zu", kinds[point->kind].folder,
           point->kind == DEPENDENCIES ? ABX__DEPENDENCIES_ABOVE "/"
           : point->is_copy            ? ABX__COPIES_FOLDER "/"
                                       : "",
           point->share);
  abx__buf_string(steps, source);
}

static int plan_mounts(root_state *root, const char *home, abx__error *error) {
  mount_table table = {.home = home};
  int rc = add_disks(&root->box->plan, &table, error);
  if (rc == 0 && root->box->purpose != ABX__FOR_RESCUE) rc = add_shares(root, &table, error);
  qsort(table.points, table.count, sizeof *table.points, by_path);
  for (size_t i = 0; i < table.count; i++) {
    mount_step(root, &table.points[i]);
    free(table.points[i].at);
  }
  return rc;
}

/* They come after the mounts, which they then have too, and are no part of the layout. */
static void plan_workspace_names(root_state *root) {
  const abx__workspace_settings *workspace = &root->box->settings.workspace;
  if (!workspace->also_at.items) return;
  abx__buf_u8(&root->steps, ABX__STEP_PARENT);
  abx__buf_string(&root->steps, workspace->at);
  for (size_t i = 0; i < workspace->also_at.count; i++) {
    const char *name = workspace->also_at.items[i];
    abx__buf_u8(&root->steps, ABX__STEP_ALIAS);
    abx__buf_string(&root->steps, name);
    abx__buf_string(&root->steps, workspace->at);
  }
}

static int plan_files(root_state *root, const json_t *files, uint8_t step, const char *home,
                      abx__error *error) {
  for (size_t i = 0; i < json_array_size(files); i++) {
    const json_t *file = json_array_get(files, i), *content = json_object_get(file, "content");
    char path[PATH_MAX];
    ABX__TRY(abx__guest_path(path, abx__json_string(file, "path"), home, error));
    /* It is in the image, and no earlier run can have changed it. */
    if (root->box->plan.disks[0].blank && strcmp(abx__json_string(file, "path"), RESOLVER) == 0)
      continue;
    abx__buf_u8(&root->steps, content ? step : ABX__STEP_NO_FILE);
    abx__buf_string(&root->steps, path);
    if (!content) continue;
    abx__buf_u32(&root->steps, (uint32_t)abx__json_int(file, "mode", 0644) & 0777);
    abx__buf_blob(&root->steps, json_string_value(content), json_string_length(content));
  }
  return 0;
}

/* A box's name may have characters that a host name may not. A captured guest keeps its own. */
static void hostname_of(const abx_box *box, char out[64]) {
  static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
  const char *own = box->resume ? abx__json_string(box->resume->facts, "hostname") : NULL;
  snprintf(out, 64, "%s", own ? own : box->name);
  for (char *c = out; *c; c++)
    if (!strchr(allowed, *c)) *c = '-';
}

/* With this in its image, the guest finds the file up to date, and writes nothing to the layer. */
static const char *resolver_of(const abx_box *box) {
  const char *content = NULL;
  for (size_t i = 0; i < json_array_size(box->plan.files); i++) {
    const json_t *file = json_array_get(box->plan.files, i);
    if (strcmp(abx__json_string(file, "path"), RESOLVER) == 0)
      content = abx__json_string(file, "content");
  }
  return content;
}

static int lay_out_built_in(abx_box *box, abx__vfs *tree, const char *hostname, abx__error *error) {
  const abx__image *image = box->image->built_in;
  const abx__account *account = &box->image->account;
  ABX__TRY(image->fill(tree, box->plan.boot.has_busybox, error));
  const char *search_path = abx__json_string(box->plan.env, "PATH");
  abx__image_add_system(tree, account, image->shell(), hostname, search_path ? search_path : "");
  if (resolver_of(box)) abx__vfs_text(tree, RESOLVER, resolver_of(box));
  ABX__TRY(abx__image_add_git_config(tree, box->plan.git_config, error));
  ABX__TRY(abx__image_add_trust(tree, box->plan.ca_pem, account, box->plan.env, error));
  if (image->complete) ABX__TRY(image->complete(tree, box->ctx->folders.cache, error));
  abx__host_tools_add(box, tree);
  return tree->bad ? abx__fail_memory(error) : 0;
}

static int lay_out_additions(abx_box *box, abx__vfs *tree, const char *hostname,
                             abx__error *error) {
  abx__additions spec = {.user = &box->image->user,
                         .hostname = hostname,
                         .ca_pem = box->plan.ca_pem,
                         .cwd = box->image->cwd,
                         .resolver = resolver_of(box),
                         .git_config = box->plan.git_config,
                         .env = box->plan.env};
  return abx__stored_add(box->image->disk, &spec, tree, error);
}

static int plan_image(root_state *root, abx__error *error) {
  abx_box *box = root->box;
  bool is_stored = !box->image->built_in;
  char *hostname = root->hostname;
  hostname_of(box, hostname);
  ABX__TRY((is_stored ? lay_out_additions : lay_out_built_in)(box, &root->servers[IMAGE].tree,
                                                              hostname, error));
  int layer = abx__box_layer_disk(box, error);
  if (layer < 0) return layer;
  if (is_stored) {
    abx__buf_u8(&root->steps, ABX__STEP_BASE);
    abx__buf_u8(&root->steps, (uint8_t)box->image->disk_index);
  }
  abx__buf_u8(&root->steps, ABX__STEP_LAYERED_ROOT);
  abx__buf_u8(&root->steps, (uint8_t)layer);
  abx__buf_string(&root->steps, kinds[IMAGE].folder);
  abx__buf_u8(&root->steps, ABX__STEP_HOSTNAME);
  abx__buf_string(&root->steps, hostname);
  return 0;
}

static size_t largest_file(const abx_box *box) {
  size_t largest = 0;
  for (size_t i = 0; i < json_array_size(box->plan.files); i++) {
    size_t len = json_string_length(json_object_get(json_array_get(box->plan.files, i), "content"));
    if (len > largest) largest = len;
  }
  return largest;
}

static int write_setups(root_state *root, abx__error *error) {
  for (server *self = root->servers; self < root->servers + SERVERS; self++) {
    if (!(self->options.root = self->tree.root)) continue;
    ABX__TRY(abx__mount_setup_write(&self->options, &self->setup, error));
    abx__vfs_free(&self->tree);
  }
  return 0;
}

static int prepare(abx_box *box, abx__job *job, abx__error *error) {
  const abx__account account = box->image->account;
  root_state *root = box->root = calloc(1, sizeof *root);
  if (!root) return abx__fail_memory(error);
  *root = (root_state){.box = box, .users = 1, .steps.max = ABX__WIRE_MAX_REQUEST - 64};
  for (size_t i = 0; i < SERVERS; i++)
    root->servers[i] = (server){.root = root, .options = kinds[i].options, .setup.fd = -1};
  ABX__TRY(hide_state(root, error));
  for (size_t i = 0; i < SERVERS; i++) {
    server *self = &root->servers[i];
    self->options.hidden = (const char *const *)root->hidden;
    if (i != IMAGE) self->options.uid = account.uid, self->options.gid = account.gid;
  }

  if (box->purpose == ABX__FOR_RESCUE)
    abx__buf_u8(&root->steps, ABX__STEP_EMPTY_ROOT);
  else
    ABX__TRY(plan_image(root, error));
  abx__buf_u8(&root->steps, ABX__STEP_HOME);
  abx__buf_string(&root->steps, account.home);
  abx__buf_u32(&root->steps, account.uid);
  abx__buf_u32(&root->steps, account.gid);
  root->copies = (abx__host_files){{(const char *const *)root->hidden, account.uid, account.gid},
                                   &root->servers[TOOLS].tree};
  if (box->purpose != ABX__FOR_RESCUE)
    ABX__TRY(abx__host_files_read(&root->copies, box, job, error));
  server *lender = &root->servers[DEPENDENCIES];
  if (box->purpose != ABX__FOR_RESCUE)
    ABX__TRY(abx__dependencies_lay_out(&root->dependencies, box, job, &lender->tree,
                                       &lender->options, &root->servers[IMAGE].tree, error));
  ABX__TRY(plan_mounts(root, account.home, error));
  root->layout_len = root->steps.len;
  if (box->purpose != ABX__FOR_RESCUE) plan_workspace_names(root);
  ABX__TRY(plan_files(root, root->copies.files, ABX__STEP_COPIED_FILE, account.home, error));
  if (box->purpose != ABX__FOR_RESCUE)
    ABX__TRY(plan_files(root, box->plan.files, ABX__STEP_FILE, account.home, error));
  if (!root->steps.bad) return write_setups(root, error);
  if (abx__buf_lacked_memory(&root->steps, largest_file(box) + 2 * PATH_MAX))
    return abx__fail_memory(error);
  return abx__fail(error, ABX_ELIMIT, "`files` holds more than %s; use `mounts` for large files",
                   ABX__SIZE_TEXT(ABX__WIRE_MAX_REQUEST));
}

const char *abx__root_hostname(const abx_box *box) { return box->root->hostname; }

abx__cur abx__root_layout(const abx_box *box) {
  return abx__cur_of(box->root->steps.data, box->root->layout_len);
}

void abx__root_save_mounts(abx_box *box, abx__buf *out) {
  for (size_t i = 0; i < SERVERS; i++) {
    const abx__mount_server *running = box->root->servers[i].running;
    abx__cur state = running ? abx__mount_server_state(running) : abx__cur_of(NULL, 0);
    abx__buf_blob(out, state.at, state.left);
  }
}

static void on_restarted(void *user, const abx__error *why) {
  abx__box_notice(((server *)user)->root->box, "files", "%s, and was started again", why->text);
}

static void on_served(void *user, const abx__error *error) {
  server *self = user;
  root_state *root = self->root;
  abx_box *box = root->box;
  self->running = NULL;
  bool vm_is_gone = box->root != root || (error && error->code == ABX_ESTALE);
  if (error && !vm_is_gone) abx__box_fail(box, error);
  release(root);
  abx__box_release(box);
}

static int start_server(server *self, const char *folder, abx__cur state, abx__error *error) {
  if (self->setup.fd < 0) return 0;
  abx_box *box = self->root->box;
  abx__mount_server_spec spec = {folder,       &self->setup, state, abx__box_hang_timeout(box),
                                 on_restarted, on_served,    self};
  int rc = abx__mount_server_start(box->link, &spec, &self->running, error);
  if (rc < 0) return rc;
  self->root->users++;
  abx__box_hold(box);
  return 0;
}

static bool on_warning(void *user, uint8_t kind, abx__cur body) {
  root_state *root = user;
  while (kind == ABX__PIPE_DATA && body.left > 0 && root->warnings < MAX_WARNINGS) {
    const uint8_t *end = memchr(body.at, '\n', body.left);
    size_t len = end ? (size_t)(end - body.at) : body.left;
    char text[320];
    abx__box_notice(root->box, "files", "%s", abx__escape_into(text, sizeof text, body.at, len));
    abx__cur_take(&body, len + (end != NULL));
    root->warnings++;
  }
  return true;
}

static void on_built(void *user, const abx__error *error) {
  abx__box_step_done(((root_state *)user)->box, error);
}

static void attach(abx_box *box) {
  static const abx__stream_events events = {.message = on_warning, .closed = on_built};
  root_state *root = box->root;
  abx__error error;
  abx__stream *stream;
  int rc = 0;
  abx__buf *saved = box->resumed ? &box->resume->mounts : &(abx__buf){0};
  abx__cur states = abx__cur_of(saved->data, saved->len);
  for (size_t i = 0; i < SERVERS && rc >= 0; i++)
    rc = start_server(&root->servers[i], kinds[i].folder, abx__cur_blob(&states), &error);
  abx__buf_free(saved);
  if (rc >= 0 && box->resumed)
    abx__box_step_done(box, NULL);
  else if (rc >= 0)
    rc = abx__stream_open(abx__link_mux(box->link), "root", &root->steps, &events, root, &stream,
                          &error);
  if (rc < 0) abx__box_step_done(box, &error);
}

static void detach(abx_box *box) {
  root_state *root = box->root;
  box->root = NULL;
  for (size_t i = 0; root && i < SERVERS; i++)
    if (root->servers[i].running) abx__mount_server_stop(root->servers[i].running);
  release(root);
}

const abx__part abx__root_part = {
    .purposes = ABX__FOR_ANY, .prepare = prepare, .attach = attach, .detach = detach};
