/* Reads a guest's ssh arguments as a request for one git service on one repository. */
#include "git_ssh/request.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/ascii.h"
#include "core/text.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"

static int refuse(abx__error *error, const char *what, const char *word) {
  return abx__fail(error, ABX_EINVAL, "%s: \"%.160s\"", what, ABX__SHOWN(word));
}

static int read_port(const char *word, uint16_t *port, abx__error *error) {
  size_t digits = strspn(word, "0123456789");
  unsigned long number = digits <= 5 && !word[digits] ? strtoul(word, NULL, 10) : 0;
  *port = (uint16_t)number;
  return number > 0 && number <= UINT16_MAX ? 0 : refuse(error, "this is not a port", word);
}

/* Git and Git LFS give these, and the host decides such things for itself. */
static bool is_ignored(const char *option) {
  return strcmp(option, "-4") == 0 || strcmp(option, "-6") == 0 ||
         abx__starts_with(option, "-oControlMaster=") || abx__starts_with(option, "-oControlPath=");
}

/* Leaves the first word after the options in `*word`. */
static int read_options(abx__cur *words, const char **word, uint16_t *port, abx__error *error) {
  while (*(*word = abx__cur_string(words)) == '-') {
    const char *option = *word;
    if (strcmp(option, "--") == 0) {
      *word = abx__cur_string(words);
      break;
    }
    if (strcmp(option, "-p") == 0) {
      ABX__TRY(read_port(abx__cur_string(words), port, error));
      continue;
    }
    if (strcmp(option, "-o") == 0 &&
        strcmp(option = abx__cur_string(words), "SendEnv=GIT_PROTOCOL") == 0)
      continue;
    if (!is_ignored(option))
      return refuse(error, "the host's ssh takes no option from a box", option);
  }
  return 0;
}

static bool copy_name(char out[ABX__SSH_NAME_SIZE], const char *text, size_t len,
                      const char *characters) {
  if (!len || len >= ABX__SSH_NAME_SIZE || *text == '-' || strspn(text, characters) < len)
    return false;
  memcpy(out, text, len);
  return true;
}

static int read_destination(const char *word, abx__ssh_request *out, abx__error *error) {
  const char *at = strrchr(word, '@'), *host = at ? at + 1 : word;
  if ((!at || copy_name(out->user, word, (size_t)(at - word), NAME_CHARACTERS "@+")) &&
      copy_name(out->host, host, strlen(host), NAME_CHARACTERS ":"))
    return 0;
  return refuse(error, "this is not the name of a host", word);
}

static int read_path(const char *text, size_t len, abx__ssh_request *out, abx__error *error) {
  bool is_valid = len > 0 && len < sizeof out->path && *text != '-';
  for (size_t i = 0; is_valid && i < len; i++)
    is_valid = (uint8_t)text[i] >= ' ' && !strchr("'\"\\\x7f", text[i]);
  if (!is_valid) return refuse(error, "this is not the path of a repository", text);
  memcpy(out->path, text, len);
  return 0;
}

/* Git quotes the path. Git LFS does not, and puts its operation after it. */
static int read_command(const char *command, abx__ssh_request *out, abx__error *error) {
  static const char *const starts[] = {[ABX__SSH_FETCH] = "git-upload-pack '",
                                       [ABX__SSH_PUSH] = "git-receive-pack '",
                                       [ABX__SSH_LFS_AUTHENTICATE] = "git-lfs-authenticate ",
                                       [ABX__SSH_LFS_TRANSFER] = "git-lfs-transfer "};
  for (size_t i = 0; i < ABX__COUNT(starts); i++) {
    if (!abx__starts_with(command, starts[i])) continue;
    const char *path = command + strlen(starts[i]), *end = strrchr(path, path[-1]);
    if (!end || (*end == '\'' && end[1])) break;
    out->service = (abx__ssh_service)i;
    return read_path(path, (size_t)(end - path), out, error);
  }
  return refuse(error, "the host's ssh runs only git's fetch and push, not this command", command);
}

int abx__ssh_request_parse(abx__cur words, abx__ssh_request *out, abx__error *error) {
  const char *word;
  *out = (abx__ssh_request){.wants_version_2 = strcmp(abx__cur_string(&words), "version=2") == 0};
  ABX__TRY(read_options(&words, &word, &out->port, error));
  ABX__TRY(read_destination(word, out, error));
  ABX__TRY(read_command(abx__cur_string(&words), out, error));
  if (abx__cur_done(&words)) return 0;
  return refuse(error, "nothing may follow git's command", abx__cur_string(&words));
}

const char *abx__ssh_request_url(const abx__ssh_request *request, char out[ABX__SSH_URL_SIZE]) {
  const char *user = request->user, *at = *user ? "@" : "", *path = request->path;
  char host[ABX__SSH_NAME_SIZE + 2];
  snprintf(host, sizeof host, strchr(request->host, ':') ? "[%s]" : "%s", request->host);
  if (!request->port)
    snprintf(out, ABX__SSH_URL_SIZE, "%s%s%s:%s", user, at, host, path);
  else if (*path == '/' || *path == '~')
    snprintf(out, ABX__SSH_URL_SIZE, "ssh://%s%s%s:%u/%s", user, at, host, request->port,
             path + (*path == '/'));
  else
    snprintf(out, ABX__SSH_URL_SIZE, "[%s%s%s:%u]:%s", user, at, host, request->port, path);
  return out;
}

/* Git tries a path with and without ".git". A forge, whose one user is "git", has no folder that a
 * path could be relative to. */
static abx__cur bare_path(const char *path, const char *user) {
  path += *path == '/' && strcmp(user, "git") == 0;
  size_t len = strlen(path), suffix = strlen(".git");
  while (len && path[len - 1] == '/') len--;
  if (len > suffix && memcmp(path + len - suffix, ".git", suffix) == 0) len -= suffix;
  return abx__cur_of(path, len);
}

static int port_or_default(uint16_t port) { return port ? port : ABX__SSH_PORT; }

int abx__ssh_request_names(const abx__ssh_request *request, const abx__ssh_remote *remote) {
  if (!abx__ascii_same(request->host, remote->host) || strcmp(request->user, remote->user) != 0 ||
      port_or_default(request->port) != port_or_default(remote->port))
    return 0;
  if (request->port == remote->port && strcmp(request->path, remote->path) == 0) return 2;
  abx__cur named = bare_path(request->path, request->user);
  abx__cur own = bare_path(remote->path, remote->user);
  return named.left == own.left && memcmp(named.at, own.at, own.left) == 0;
}
