/* Holds the default of each setting, and reads a merged or stored document into the struct. */
#include "policy/settings.h"

#include <stdatomic.h>
#include <stddef.h>
#include <stdlib.h>
#include <unistd.h>
#include <uv.h>

#define DEFAULT_IMAGE "host"
#define DEFAULT_MEMORY (INT64_C(2) << 30)
#define DEFAULT_DISK (INT64_C(20) << 30)
#define MAX_DEFAULT_MEMORY (INT64_C(16) << 30)
enum { DEFAULT_CPUS = 2, MAX_DEFAULT_CPUS = 8, DEFAULT_SETUP_TIMEOUT_MS = 3600 * 1000 };

const abx__limits abx__default_limits = {
    .files = 100000, .size = UINT64_C(4) << 30, .depth = 64, .expansion = 200};

/* At most half of what the host, or its container, has. Each size needs a template of its own, so
 * there are few. */
static json_int_t default_memory(void) {
  uint64_t total = uv_get_total_memory(), limit = uv_get_constrained_memory();
  uint64_t half = (limit && limit < total ? limit : total) / 2, memory = DEFAULT_MEMORY;
  /* The kernel keeps some, so a host of 16G reports less. */
  while (memory < MAX_DEFAULT_MEMORY && 2 * memory <= half + half / 8) memory *= 2;
  return (json_int_t)memory;
}

static int default_cpus(void) {
#if UV_VERSION_HEX >= 0x012c00
  long cpus = uv_available_parallelism();
#else
  long cpus = sysconf(_SC_NPROCESSORS_ONLN);
#endif
  return cpus < DEFAULT_CPUS ? DEFAULT_CPUS : (int)ABX__MIN(cpus, MAX_DEFAULT_CPUS);
}

json_t *abx__settings_defaults(void) {
  return json_pack(
      "{ss si sI sI sb s{} s{} s{} s[] s{} s[] s[] s[] ss sb sb s[] s{} s[] s{} s[] s[]}", "image",
      DEFAULT_IMAGE, "cpus", default_cpus(), "memory", default_memory(), "disk",
      (json_int_t)DEFAULT_DISK, "docker", false, "env", "files", "mounts", "tools", "volumes",
      "ports", "allow", "deny", "default", "deny", "offline", false, "no_secrets", false, "ca",
      "secrets", "dropped_secrets", "risks", "policy_files", "hooks");
}

json_t *abx__settings_workspace_defaults(void) {
  return json_pack("{s[] s[] sb s{}}", "exclude", "include", "read_only", false, "limits");
}

/* ---- Lists ---- */

typedef struct block {
  struct block *next;
  max_align_t items[];
} block;

/* Copies of the settings share it, and jobs make copies too. */
typedef struct abx__settings_memory {
  atomic_size_t users;
  block *blocks;
  bool failed;
} list_memory;

/* Zeroed, with one item to spare. */
static void *allocate(list_memory *memory, size_t count, size_t size) {
  block *made = calloc(1, sizeof *made + (count + 1) * size);
  memory->failed |= !made;
  if (!made) return NULL;
  made->next = memory->blocks;
  memory->blocks = made;
  return made->items;
}

static void release(list_memory *memory) {
  if (!memory || atomic_fetch_sub(&memory->users, 1) > 1) return;
  for (block *each = memory->blocks, *next; each; each = next) {
    next = each->next;
    free(each);
  }
  free(memory);
}

static abx__strings read_strings(list_memory *memory, const json_t *map, const char *key) {
  const json_t *list = json_object_get(map, key);
  const char **items = list ? allocate(memory, json_array_size(list), sizeof *items) : NULL;
  size_t count = 0;
  for (size_t i = 0; items && i < json_array_size(list); i++)
    if ((items[count] = json_string_value(json_array_get(list, i)))) count++;
  return (abx__strings){items, count};
}

/* Fills one item of a list. It gives false to leave the item out. `key` is NULL in an array. */
typedef bool item_reader(list_memory *memory, const char *key, json_t *value, void *item);

/* `from` is a map or an array. Gives NULL if it is absent. */
static void *read_list(list_memory *memory, json_t *from, item_reader *read, size_t size,
                       size_t *count) {
  char *items =
      from ? allocate(memory, json_object_size(from) + json_array_size(from), size) : NULL;
  const char *key;
  json_t *value;
  size_t i;
  if (!items) return NULL;
  json_object_foreach(from, key, value) *count += read(memory, key, value, items + *count * size);
  json_array_foreach(from, i, value) *count += read(memory, NULL, value, items + *count * size);
  return items;
}

#define READ_LIST(memory, list, map, key, read) \
  ((list).items =                               \
       read_list(memory, json_object_get(map, key), read, sizeof *(list).items, &(list).count))

static bool read_file(list_memory *memory, const char *at, json_t *value, void *item) {
  (void)memory;
  const json_t *text = json_is_string(value) ? value : json_object_get(value, "text");
  abx__file_setting *file = item;
  *file = (abx__file_setting){
      .at = at,
      .from = abx__json_string(value, "from"),
      .text = {.at = (const uint8_t *)json_string_value(text), .left = json_string_length(text)},
      .optional = abx__json_bool(value, "optional"),
      .built_in = abx__json_bool(value, "built_in"),
  };
  return at && (file->from || file->text.at);
}

static bool read_mount(list_memory *memory, const char *at, json_t *host, void *item) {
  (void)memory;
  *(abx__mount_setting *)item = (abx__mount_setting){at, json_string_value(host)};
  return at && json_is_string(host);
}

static bool read_volume(list_memory *memory, const char *at, json_t *value, void *item) {
  (void)memory;
  const char *name = abx__json_string(value, "name");
  *(abx__volume_setting *)item = (abx__volume_setting){at, name, abx__json_bool(value, "shared")};
  return at && name;
}

static bool read_port(list_memory *memory, const char *key, json_t *value, void *item) {
  (void)memory, (void)key;
  *(abx__port_setting *)item = (abx__port_setting){(uint16_t)abx__json_int(value, "host_port", 0),
                                                   (uint16_t)abx__json_int(value, "port", 0)};
  return true;
}

static bool read_ssh_remote(list_memory *memory, const char *key, json_t *value, void *item) {
  (void)memory, (void)key;
  abx__ssh_remote *remote = item;
  *remote = (abx__ssh_remote){
      .url = abx__json_string(value, "url"),
      .host = abx__json_string(value, "host"),
      .path = abx__json_string(value, "path"),
      .user = abx__json_string_or_empty(value, "user"),
      .port = (uint16_t)abx__json_int(value, "port", 0),
      .ssh_command = abx__json_string(value, "ssh_command"),
      .push = json_object_get(value, "push"),
      .http_paths = json_object_get(value, "http_paths"),
  };
  return remote->url && remote->host && remote->path;
}

/* A reason of false clears a risk. */
static bool read_risk(list_memory *memory, const char *glob, json_t *reason, void *item) {
  (void)memory;
  *(abx__risk_setting *)item = (abx__risk_setting){glob, json_string_value(reason)};
  return glob && json_is_string(reason);
}

static abx__secret_source read_source(list_memory *memory, const json_t *from) {
  static const char *const keys[] = {[ABX__FROM_ENV] = "env",
                                     [ABX__FROM_FILE] = "file",
                                     [ABX__FROM_LOGIN] = "login",
                                     [ABX__FROM_FOUND] = "found"};
  abx__secret_source source = {
      .kind = abx__json_bool(from, "api") ? ABX__FROM_API : ABX__FROM_COMMAND,
      .command = read_strings(memory, from, "command"),
      .cwd = abx__json_string(from, "cwd"),
      .built_in = abx__json_bool(from, "built_in"),
      .member = abx__json_string(from, "json"),
      .section = abx__json_string(from, "section"),
      .hint = abx__json_string(from, "hint"),
  };
  for (size_t kind = 0; kind < ABX__COUNT(keys) && !source.name; kind++) {
    source.name = keys[kind] ? abx__json_string(from, keys[kind]) : NULL;
    if (source.name) source.kind = (abx__secret_origin)kind;
  }
  return source;
}

static bool read_scope(list_memory *memory, const char *key, json_t *value, void *item) {
  (void)key;
  *(abx__secret_scope *)item =
      (abx__secret_scope){read_strings(memory, value, "hosts"), json_object_get(value, "paths")};
  return true;
}

static bool read_aws_grant(list_memory *memory, const char *key, json_t *value, void *item) {
  (void)key;
  *(abx__aws_grant *)item = (abx__aws_grant){
      read_strings(memory, value, "services"), read_strings(memory, value, "regions"),
      read_strings(memory, value, "buckets"), read_strings(memory, value, "actions"),
      abx__json_bool(value, "write")};
  return true;
}

static bool read_secret(list_memory *memory, const char *name, json_t *value, void *item) {
  abx__secret_setting *secret = item;
  *secret = (abx__secret_setting){
      .name = name,
      .from = read_source(memory, json_object_get(value, "from")),
      .hosts = read_strings(memory, value, "hosts"),
      .guarded_hosts = read_strings(memory, value, "guarded_hosts"),
      .header = abx__json_string(value, "header"),
      .query = abx__json_string(value, "query"),
      .segment = abx__json_string(value, "segment"),
      .optional = abx__json_bool(value, "optional"),
      .lazy = abx__json_bool(value, "lazy"),
      .is_certificate = json_object_get(value, "certificate"),
      .certificate_file = abx__json_string(value, "certificate"),
      .ttl_ms = abx__json_int(value, "ttl", 0),
  };
  READ_LIST(memory, secret->scopes, value, "scopes", read_scope);
  READ_LIST(memory, secret->aws, value, "aws", read_aws_grant);
  return name != NULL;
}

static bool read_login(list_memory *memory, const char *name, json_t *value, void *item) {
  *(abx__login_setting *)item = (abx__login_setting){
      name, abx__json_string(value, "secret"), read_strings(memory, value, "replaces"), value};
  return name != NULL;
}

/* ---- The whole ---- */

static uint64_t amount(const json_t *map, const char *key, uint64_t otherwise) {
  return (uint64_t)abx__json_int(map, key, (int64_t)otherwise);
}

static abx__tristate tristate(const json_t *value) {
  if (!value) return ABX__UNSET;
  return json_is_true(value) ? ABX__YES : ABX__NO;
}

static abx__image_settings read_image(const json_t *document) {
  const json_t *image = json_object_get(document, "image");
  return (abx__image_settings){
      .name = image ? abx__json_string(document, "image") : DEFAULT_IMAGE,
      .dockerfile = abx__json_string(image, "dockerfile"),
      .context = abx__json_string(image, "context"),
      .target = abx__json_string(image, "target"),
      .args = json_object_get(image, "args"),
  };
}

static abx__workspace_settings read_workspace(list_memory *memory, const json_t *workspace) {
  const json_t *limits = json_object_get(workspace, "limits");
  return (abx__workspace_settings){
      .path = abx__json_string(workspace, "path"),
      .at = abx__json_string(workspace, "at"),
      .also_at = read_strings(memory, workspace, "also_at"),
      .lends_dependencies = !json_is_false(json_object_get(workspace, "dependencies")),
      .dependencies = read_strings(memory, workspace, "dependencies"),
      .include = read_strings(memory, workspace, "include"),
      .exclude = read_strings(memory, workspace, "exclude"),
      .read_only = abx__json_bool(workspace, "read_only"),
      .history = tristate(json_object_get(workspace, "history")),
      .limits = {.files = amount(limits, "files", abx__default_limits.files),
                 .size = amount(limits, "size", abx__default_limits.size),
                 .depth = amount(limits, "depth", abx__default_limits.depth),
                 .expansion = amount(limits, "expansion", abx__default_limits.expansion)},
  };
}

static bool read_variable(list_memory *memory, const char *key, json_t *pair, void *item) {
  (void)memory, (void)key;
  const char *name = json_string_value(json_array_get(pair, 0));
  *(abx__devcontainer_variable *)item =
      (abx__devcontainer_variable){name, json_string_value(json_array_get(pair, 1))};
  return name != NULL;
}

static bool read_command(list_memory *memory, const char *key, json_t *value, void *item) {
  (void)key;
  *(abx__devcontainer_command *)item = (abx__devcontainer_command){
      abx__json_string_or_empty(value, "name"), read_strings(memory, value, "argv"),
      abx__json_bool(value, "creates")};
  return true;
}

static abx__devcontainer_settings read_devcontainer(list_memory *memory, const json_t *rest) {
  abx__devcontainer_settings read = {.ignored = read_strings(memory, rest, "ignored")};
  READ_LIST(memory, read.env, rest, "env", read_variable);
  READ_LIST(memory, read.commands, rest, "commands", read_command);
  return read;
}

static abx__setup_settings read_setup(list_memory *memory, const json_t *document) {
  json_t *setup = json_object_get(document, "setup");
  int64_t box_timeout = abx__json_int(document, "timeout", DEFAULT_SETUP_TIMEOUT_MS);
  return (abx__setup_settings){
      .run = read_strings(memory, setup, "run"),
      .lockfiles = read_strings(memory, setup, "lockfiles"),
      .cache = !json_is_false(json_object_get(setup, "cache")),
      .timeout_ms = abx__json_int(setup, "timeout", box_timeout),
      .document = setup,
  };
}

int abx__settings_read(abx__settings *settings, json_t *document, abx__error *error) {
  list_memory *memory = calloc(1, sizeof *memory);
  if (!memory) {
    abx__settings_free(settings);
    return abx__fail_memory(error);
  }
  const json_t *workspace = json_object_get(document, "workspace");
  abx__settings read = {
      .document = document,
      .memory_of_lists = memory,
      .image = read_image(document),
      .user = abx__json_string(document, "user"),
      .entrypoint = json_object_get(document, "entrypoint"),
      .command = json_object_get(document, "command"),
      .cpus = (uint32_t)amount(document, "cpus", (uint64_t)default_cpus()),
      .memory = amount(document, "memory", (uint64_t)default_memory()),
      .disk = amount(document, "disk", DEFAULT_DISK),
      .timeout_ms = abx__json_int(document, "timeout", 0),
      .docker = abx__json_bool(document, "docker"),
      .env = json_object_get(document, "env"),
      .agent_files = read_strings(memory, document, "agent_files"),
      .notices = read_strings(memory, document, "notices"),
      .has_devcontainer = json_object_get(document, "devcontainer") != NULL,
      .devcontainer = read_devcontainer(memory, json_object_get(document, "devcontainer")),
      .has_workspace = workspace != NULL,
      .workspace = read_workspace(memory, workspace),
      .has_setup = json_object_get(document, "setup") != NULL,
      .setup = read_setup(memory, document),
      .tools = read_strings(memory, document, "tools"),
      .host_tools = json_object_get(document, "host_tools"),
      .offline = abx__json_bool(document, "offline"),
      .no_secrets = abx__json_bool(document, "no_secrets"),
      .untrusted = abx__json_bool(document, "untrusted"),
      .asks_by_default = strcmp(abx__json_string_or_empty(document, "default"), "ask") == 0,
      .share_ports = abx__json_bool(document, "share_ports"),
      .no_proxy = json_is_false(json_object_get(document, "proxy")),
      .ca = read_strings(memory, document, "ca"),
      .model_formats = json_object_get(document, "model_formats"),
      .git_config = json_object_get(document, "git_config"),
      .dropped_secrets = read_strings(memory, document, "dropped_secrets"),
      .secret_files = read_strings(memory, document, "secret_files"),
      .policy_files = read_strings(memory, document, "policy_files"),
  };
  READ_LIST(memory, read.files, document, "files", read_file);
  READ_LIST(memory, read.mounts, document, "mounts", read_mount);
  READ_LIST(memory, read.volumes, document, "volumes", read_volume);
  READ_LIST(memory, read.ports, document, "ports", read_port);
  READ_LIST(memory, read.ssh_remotes, document, "ssh_remotes", read_ssh_remote);
  READ_LIST(memory, read.secrets, document, "secrets", read_secret);
  READ_LIST(memory, read.logins, document, "logins", read_login);
  READ_LIST(memory, read.risks, document, "risks", read_risk);
  abx__settings_copy(settings, &read);
  return memory->failed ? abx__fail_memory(error) : 0;
}

void abx__settings_copy(abx__settings *to, const abx__settings *from) {
  abx__settings old = *to;
  *to = *from;
  json_incref(to->document);
  if (to->memory_of_lists) atomic_fetch_add(&to->memory_of_lists->users, 1);
  abx__settings_free(&old);
}

void abx__settings_free(abx__settings *settings) {
  json_decref(settings->document);
  release(settings->memory_of_lists);
  *settings = (abx__settings){0};
}
