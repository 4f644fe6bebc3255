/* Wraps runc so that each container trusts the box's CA.
 *
 * The stores are mounted beneath the container's /dev and named by variables. So nothing gets into
 * a built layer, and update-ca-certificates, which cannot rename over a mount, still works.
 * The container's specification is JSON without white space, as Go writes it. */
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "guest/docker.h"
#include "guest/guest.h"
#include "wire/trust.h"

#define INSIDE "/dev/agentbox"
#define BUNDLE INSIDE "/bundle.crt"
/* No environment variable can point dnf at another bundle. */
#define RED_HAT_BUNDLE "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"

enum { MAX_FILE = 16 << 20 };

/* From the opening bracket of a list to its closing one. */
static const char *end_of_list(const char *at) {
  bool quoted = false;
  for (size_t depth = 0; *at; at++) {
    if (quoted && *at == '\\' && at[1])
      at++;
    else if (*at == '"')
      quoted = !quoted;
    else if (!quoted && *at == '[')
      depth++;
    else if (!quoted && *at == ']' && --depth == 0)
      return at;
  }
  return NULL;
}

/* `key` ends with the list's bracket. Each of `items` starts with a comma; they are freed. */
static void append_items(abx__buf *json, const char *key, abx__buf *items) {
  const char *text = (const char *)json->data, *start = strstr(text, key);
  const char *end = start ? end_of_list(start + strlen(key) - 1) : NULL;
  if (end && items->len) {
    abx__buf changed = {.bad = items->bad};
    abx__buf_add(&changed, text, (size_t)(end - text));
    abx__buf_text(&changed, (const char *)items->data + (end[-1] == '['));
    abx__buf_text(&changed, end);
    abx__buf_free(changed.bad ? &changed : json);
    if (changed.data) *json = changed;
  }
  abx__buf_free(items);
}

static void add_variable(abx__buf *items, const abx__buf *json, const char *name,
                         const char *value) {
  char setting[64];
  snprintf(setting, sizeof setting, "\"%s=", name);
  const char *list = strstr((const char *)json->data, "\"env\":[");
  const char *end = list ? end_of_list(strchr(list, '[')) : NULL;
  if (end && !memmem(list, (size_t)(end - list), setting, strlen(setting)))
    abx__buf_printf(items, ",%s%s\"", setting, value);
}

static void add_variables(abx__buf *json) {
  static const char *const bundles[] = {ABX__TRUST_BUNDLE_VARIABLES, ABX__TRUST_CA_VARIABLES};
  abx__buf items = {0};
  for (size_t i = 0; i < ABX__COUNT(bundles); i++) add_variable(&items, json, bundles[i], BUNDLE);
  add_variable(&items, json, "JAVA_TOOL_OPTIONS", "-Djavax.net.ssl.trustStore=" INSIDE "/cacerts");
  add_variable(&items, json, "APT_CONFIG", INSIDE "/apt.conf");
  add_variable(&items, json, "SYSTEM_WGETRC", INSIDE "/wgetrc");
  append_items(json, "\"env\":[", &items);
}

static int open_container_root(const abx__buf *json) {
  static const char key[] = "\"root\":{\"path\":\"";
  char path[PATH_MAX];
  const char *at = strstr((const char *)json->data, key);
  if (!at) return -1;
  at += strlen(key);
  if (abx__path(path, NULL, "%.*s", (int)strcspn(at, "\""), at) < 0) return -1;
  return open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

static bool read_beneath(int root, const char *path, abx__buf *out) {
  struct open_how how = {.flags = O_RDONLY | O_NONBLOCK | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT};
  int fd = (int)syscall(SYS_openat2, root, path, &how, sizeof how);
  struct stat info;
  bool fits = fstat(fd, &info) == 0 && S_ISREG(info.st_mode) && info.st_size < MAX_FILE;
  uint8_t *room = fits ? abx__buf_reserve(out, (size_t)info.st_size + 1) : NULL;
  ssize_t len = room ? abx__read_full(fd, room, (size_t)info.st_size) : -1;
  if (len > 0) abx__buf_commit(out, (size_t)len);
  abx__close(&fd);
  return len > 0;
}

static int put(const char *folder, const char *name, abx__buf *content, abx__error *error) {
  char path[PATH_MAX];
  int rc = content->bad ? abx__fail_memory(error) : abx__path(path, error, "%s/%s", folder, name);
  if (rc == 0) rc = abx__write_file(path, content->data, content->len, false, error);
  if (rc == 0) chmod(path, 0644);
  abx__buf_free(content);
  return rc;
}

/* The container's own roots stay trusted. */
static int write_stores(const char *folder, int root, bool *is_red_hat, abx__error *error) {
  abx__buf text = {0};
  ABX__TRY(abx__make_folders(folder, 0755, error));
  chmod(folder, 0755);
  *is_red_hat = read_beneath(root, RED_HAT_BUNDLE, &text);
  bool has_own = *is_red_hat || read_beneath(root, ABX__TRUST_BUNDLE, &text);
  abx__buf_u8(&text, '\n');
  abx__read_file(has_own ? ABX__TRUST_CA_FILE : ABX__TRUST_BUNDLE, &text, NULL);
  ABX__TRY(put(folder, "bundle.crt", &text, error));
  abx__read_file(ABX__TRUST_JAVA_STORE, &text, NULL);
  ABX__TRY(put(folder, "cacerts", &text, error));
  abx__buf_text(&text, "Acquire::https::CaInfo \"" BUNDLE "\";\n");
  ABX__TRY(put(folder, "apt.conf", &text, error));
  read_beneath(root, "/etc/wgetrc", &text);
  abx__buf_text(&text, "\nca_certificate = " BUNDLE "\n");
  return put(folder, "wgetrc", &text, error);
}

static void add_mount(abx__buf *items, const char *folder, const char *name, const char *at) {
  abx__buf_printf(items,
                  ",{\"destination\":\"%s\",\"type\":\"bind\",\"source\":\"%s%s\","
                  "\"options\":[\"rbind\",\"ro\"]}",
                  at, folder, name);
}

static int add_stores(abx__buf *json, const char *bundle, abx__error *error) {
  char folder[PATH_MAX];
  bool is_red_hat = false;
  ABX__TRY(abx__path(folder, error, "%s/agentbox", bundle));
  if (strpbrk(folder, "\"\\")) return abx__fail(error, ABX_EINVAL, "cannot mount %s", folder);
  int root = open_container_root(json);
  int rc = write_stores(folder, root, &is_red_hat, error);
  abx__close(&root);
  if (rc < 0) return rc;
  abx__buf items = {0};
  add_mount(&items, folder, "", INSIDE);
  if (is_red_hat) add_mount(&items, folder, "/bundle.crt", RED_HAT_BUNDLE);
  append_items(json, "\"mounts\":[", &items);
  return 0;
}

/* `bundle` is NULL for a further process in a container that is running. */
static int amend(const char *path, const char *bundle, abx__error *error) {
  abx__buf json = {.max = MAX_FILE};
  int rc = abx__read_file(path, &json, error);
  if (rc == 0 && json.len && bundle) rc = add_stores(&json, bundle, error);
  if (rc == 0 && json.len) {
    add_variables(&json);
    rc = abx__write_file(path, json.data, json.len, false, error);
  }
  abx__buf_free(&json);
  return rc;
}

static int amend_arguments(char **argv, abx__error *error) {
  char path[PATH_MAX];
  for (; argv[0] && argv[1]; argv++) {
    if (strcmp(argv[0], "--process") == 0) return amend(argv[1], NULL, error);
    if (strcmp(argv[0], "--bundle") != 0) continue;
    ABX__TRY(abx__path(path, error, "%s/config.json", argv[1]));
    return amend(path, argv[1], error);
  }
  return 0;
}

static int runc_main(int argc, char **argv) {
  (void)argc;
  abx__error error;
  if (access(ABX__TRUST_CA_FILE, R_OK) != 0 || amend_arguments(argv, &error) == 0) {
    argv[0] = GUEST_REAL_RUNC; /* runc runs itself again by this name */
    execv(GUEST_REAL_RUNC, argv);
    abx__fail_errno(&error, "cannot run runc");
  }
  fprintf(stderr, "agentbox: %s\n", error.text);
  return 1;
}

GUEST_APPLET(runc, .name = "runc", .main = runc_main);
