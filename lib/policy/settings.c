/* Holds the default of each setting, and reads a merged or stored document into the struct. */
#include "policy/settings.h"

#define DEFAULT_IMAGE "host"
#define DEFAULT_MEMORY (INT64_C(2) << 30)
#define DEFAULT_DISK (INT64_C(20) << 30)
#define DEFAULT_WORKSPACE_AT "/workspace"
enum { DEFAULT_CPUS = 2, DEFAULT_SETUP_TIMEOUT_MS = 3600 * 1000 };

const abx__limits abx__default_limits = {
    .files = 100000, .size = UINT64_C(4) << 30, .depth = 64, .expansion = 200};

json_t *abx__settings_defaults(void) {
  return json_pack(
      "{ss si sI sI sb s{} s{} s{} s[] s{} s[] s[] s[] ss sb sb s[] s{} s[] s{} s[] s[]}", "image",
      DEFAULT_IMAGE, "cpus", DEFAULT_CPUS, "memory", (json_int_t)DEFAULT_MEMORY, "disk",
      (json_int_t)DEFAULT_DISK, "docker", false, "env", "files", "mounts", "tools", "volumes",
      "ports", "allow", "deny", "default", "deny", "offline", false, "no_secrets", false, "ca",
      "secrets", "dropped_secrets", "risks", "policy_files", "hooks");
}

json_t *abx__settings_workspace_defaults(void) {
  return json_pack("{ss s[] s[] sb s{}}", "at", DEFAULT_WORKSPACE_AT, "exclude", "include",
                   "read_only", false, "limits");
}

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

static abx__workspace_settings read_workspace(const json_t *workspace) {
  const json_t *limits = json_object_get(workspace, "limits");
  return (abx__workspace_settings){
      .path = abx__json_string(workspace, "path"),
      .at = abx__json_string(workspace, "at"),
      .include = json_object_get(workspace, "include"),
      .exclude = json_object_get(workspace, "exclude"),
      .read_only = abx__json_bool(workspace, "read_only"),
      .history = tristate(json_object_get(workspace, "history")),
      .limits = {.files = amount(limits, "files", abx__default_limits.files),
                 .size = amount(limits, "size", abx__default_limits.size),
                 .depth = amount(limits, "depth", abx__default_limits.depth),
                 .expansion = amount(limits, "expansion", abx__default_limits.expansion)},
  };
}

static abx__setup_settings read_setup(const json_t *document) {
  json_t *setup = json_object_get(document, "setup");
  int64_t box_timeout = abx__json_int(document, "timeout", DEFAULT_SETUP_TIMEOUT_MS);
  return (abx__setup_settings){
      .run = json_object_get(setup, "run"),
      .lockfiles = json_object_get(setup, "lockfiles"),
      .cache = !json_is_false(json_object_get(setup, "cache")),
      .timeout_ms = abx__json_int(setup, "timeout", box_timeout),
      .document = setup,
  };
}

void abx__settings_read(abx__settings *settings, json_t *document) {
  const json_t *workspace = json_object_get(document, "workspace");
  abx__settings read = {
      .document = document,
      .image = read_image(document),
      .user = abx__json_string(document, "user"),
      .entrypoint = json_object_get(document, "entrypoint"),
      .command = json_object_get(document, "command"),
      .cpus = (uint32_t)amount(document, "cpus", DEFAULT_CPUS),
      .memory = amount(document, "memory", DEFAULT_MEMORY),
      .disk = amount(document, "disk", DEFAULT_DISK),
      .timeout_ms = abx__json_int(document, "timeout", 0),
      .docker = abx__json_bool(document, "docker"),
      .env = json_object_get(document, "env"),
      .files = json_object_get(document, "files"),
      .agent_files = json_object_get(document, "agent_files"),
      .notices = json_object_get(document, "notices"),
      .devcontainer = json_object_get(document, "devcontainer"),
      .has_workspace = workspace != NULL,
      .workspace = read_workspace(workspace),
      .has_setup = json_object_get(document, "setup") != NULL,
      .setup = read_setup(document),
      .mounts = json_object_get(document, "mounts"),
      .tools = json_object_get(document, "tools"),
      .volumes = json_object_get(document, "volumes"),
      .offline = abx__json_bool(document, "offline"),
      .no_secrets = abx__json_bool(document, "no_secrets"),
      .untrusted = abx__json_bool(document, "untrusted"),
      .asks_by_default = strcmp(abx__json_string_or_empty(document, "default"), "ask") == 0,
      .share_ports = abx__json_bool(document, "share_ports"),
      .no_proxy = json_is_false(json_object_get(document, "proxy")),
      .ports = json_object_get(document, "ports"),
      .ca = json_object_get(document, "ca"),
      .secrets = json_object_get(document, "secrets"),
      .dropped_secrets = json_object_get(document, "dropped_secrets"),
      .secret_files = json_object_get(document, "secret_files"),
      .logins = json_object_get(document, "logins"),
      .risks = json_object_get(document, "risks"),
      .policy_files = json_object_get(document, "policy_files"),
  };
  abx__settings_copy(settings, &read);
}

void abx__settings_copy(abx__settings *to, const abx__settings *from) {
  json_t *old = to->document;
  *to = *from;
  json_incref(to->document);
  json_decref(old);
}

void abx__settings_free(abx__settings *settings) {
  json_decref(settings->document);
  *settings = (abx__settings){0};
}
