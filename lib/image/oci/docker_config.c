/* Reads a registry's settings and login from the user's Docker configuration. */
#include "image/oci/docker_config.h"

#include <dirent.h>
#include <mbedtls/base64.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "image/oci/reference.h"
#include "loop/child.h"
#include "os/anonymous_file.h"

/* What Docker calls its default registry in its configuration. */
#define DEFAULT_SERVER "https://index." ABX__DEFAULT_REGISTRY "/v1/"
enum { HELPER_TIMEOUT_MS = 120000 };

static int config_folder(const char *user_home, char out[PATH_MAX], abx__error *error) {
  const char *chosen = getenv("DOCKER_CONFIG");
  return chosen && *chosen ? abx__path(out, error, "%s", chosen)
                           : abx__path(out, error, "%s/.docker", user_home);
}

static int set_login(abx__login *out, const char *user, size_t user_len, const char *password,
                     abx__error *error) {
  out->user = strndup(user, user_len);
  out->password = strdup(password);
  out->is_identity_token = out->user && strcmp(out->user, "<token>") == 0;
  return out->user && out->password ? 0 : abx__fail_memory(error);
}

static int ask_helper(abx__job *job, const char *helper, const char *server, abx__login *out,
                      abx__error *error) {
  char program[PATH_MAX];
  abx__buf answer = {.max = 1 << 20};
  if (strchr(helper, '/'))
    return abx__fail(error, ABX_EINVAL,
                     "Docker's configuration has a path, %s, as a credential helper's name",
                     ABX__SHOWN(helper));
  ABX__TRY(abx__path(program, error, "docker-credential-%s", helper));
  int input = abx__memory_file("server");
  abx__child_spec spec = {.argv = (const char *[]){program, "get", NULL},
                          .host_variables = true,
                          .fds = &input,
                          .fd_count = 1,
                          .same_session = true};
  abx__error why;
  int rc = input < 0 || pwrite(input, server, strlen(server), 0) < 0
               ? abx__fail_errno(&why, "cannot talk to %s", ABX__SHOWN(program))
               : abx__child_run(job, &spec, HELPER_TIMEOUT_MS, &answer, &why);
  abx__close(&input);
  /* A public image needs no login, so a helper that cannot give one does not stop the pull. */
  if (rc < 0 && !(answer.data && strstr((char *)answer.data, "not found")))
    abx__job_notice(job, "image", "going on without a login: %s", why.text);
  json_t *json = rc < 0 ? NULL : abx__json_parse(answer.data, answer.len, NULL);
  const char *user = abx__json_string(json, "Username"), *secret = abx__json_string(json, "Secret");
  rc = user && secret && *secret ? set_login(out, user, strlen(user), secret, error) : 0;
  json_decref(json);
  abx__buf_free(&answer);
  return rc;
}

static int read_entry(const json_t *entry, abx__login *out, abx__error *error) {
  const char *token = abx__json_string(entry, "identitytoken");
  const char *encoded = abx__json_string(entry, "auth");
  const char *user = abx__json_string(entry, "username");
  const char *password = abx__json_string(entry, "password");
  if (token && *token) return set_login(out, "<token>", strlen("<token>"), token, error);
  if (!encoded || !*encoded)
    return user && password ? set_login(out, user, strlen(user), password, error) : 0;
  size_t size = strlen(encoded) + 1, len;
  char *pair = calloc(size, 1);
  if (!pair) return abx__fail_memory(error);
  bool valid =
      !mbedtls_base64_decode((uint8_t *)pair, size, &len, (const uint8_t *)encoded, size - 1);
  const char *colon = valid ? strchr(pair, ':') : NULL;
  int rc = colon ? set_login(out, pair, (size_t)(colon - pair), colon + 1, error)
                 : abx__fail(error, ABX_EINVAL, "an \"auth\" in Docker's config.json is malformed");
  free(pair);
  return rc;
}

/* Keys are hosts, or URLs of them. */
static bool same_host(const char *a, const char *b) {
  if (strstr(a, "://")) a = strstr(a, "://") + 3;
  if (strstr(b, "://")) b = strstr(b, "://") + 3;
  return strcspn(a, "/") == strcspn(b, "/") && strncasecmp(a, b, strcspn(a, "/")) == 0;
}

static json_t *entry_for(json_t *map, const char *registry, const char *server) {
  const char *key;
  json_t *entry;
  json_object_foreach(map, key, entry) {
    if (same_host(key, registry) || same_host(key, server)) return entry;
  }
  return NULL;
}

int abx__docker_login(abx__job *job, const char *user_home, const char *registry, abx__login *out,
                      abx__error *error) {
  char folder[PATH_MAX], path[PATH_MAX];
  abx__buf text = {.max = 1 << 20};
  *out = (abx__login){0};
  ABX__TRY(config_folder(user_home, folder, error));
  ABX__TRY(abx__path(path, error, "%s/config.json", folder));
  int rc = abx__read_file(path, &text, error);
  abx__buf_consume(&text, abx__bom_length(text.data, text.len));
  /* The parser's own message could quote a password. */
  json_t *config = rc == 0 && text.len ? abx__json_parse(text.data, text.len, NULL) : NULL;
  if (rc == 0 && text.len && !config)
    rc = abx__fail(error, ABX_EINVAL, "%s is not valid JSON", ABX__SHOWN(path));
  abx__buf_free(&text);
  if (!config) return rc == ABX_ENOENT ? 0 : rc;

  const char *server = strcmp(registry, ABX__DEFAULT_REGISTRY) == 0 ? DEFAULT_SERVER : registry;
  const char *helper =
      json_string_value(entry_for(json_object_get(config, "credHelpers"), registry, server));
  if (!helper) helper = abx__json_string(config, "credsStore");
  if (helper && *helper && !strchr(helper, '/')) rc = ask_helper(job, helper, server, out, error);
  if (rc == 0 && !out->user)
    rc = read_entry(entry_for(json_object_get(config, "auths"), registry, server), out, error);
  json_decref(config);
  return rc;
}

void abx__login_free(abx__login *login) {
  if (login->password) explicit_bzero(login->password, strlen(login->password));
  free(login->user);
  free(login->password);
}

static int add_roots(const char *base, const char *registry, abx__buf *pem, abx__error *error) {
  char folder[PATH_MAX], path[PATH_MAX];
  ABX__TRY(abx__path(folder, error, "%s/certs.d/%s", base, registry));
  DIR *entries = opendir(folder);
  int rc = 0;
  for (struct dirent *entry; entries && rc == 0 && (entry = readdir(entries));) {
    if (!abx__ends_with(entry->d_name, ".crt")) continue;
    rc = abx__path(path, error, "%s/%s", folder, entry->d_name);
    if (rc == 0) rc = abx__read_file(path, pem, error);
    abx__buf_u8(pem, '\n');
  }
  if (entries) closedir(entries);
  return rc;
}

int abx__docker_roots(const char *user_home, const char *registry, abx__buf *pem,
                      abx__error *error) {
  char folder[PATH_MAX];
  ABX__TRY(config_folder(user_home, folder, error));
  ABX__TRY(add_roots(folder, registry, pem, error));
  return add_roots("/etc/docker", registry, pem, error);
}
