/* Follows the includes of a git configuration, whatever their conditions. The syntax is that of
 * git-config(1). */
#include "workspace/git/includes.h"

#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>

#include "core/fs.h"
#include "core/text.h"
#include "workspace/file/beneath.h"

/* Git and libgit2 both give up at that depth. */
enum { MAX_DEPTH = 10, MAX_FILES = 1000, MAX_SIZE = 64 << 20 };

#define BLANKS " \t\r\v\f"

/* Gives what follows the header. */
static const char *skip_header(const char *at) {
  for (bool quoted = false; *at && *at != '\n'; at++) {
    if (*at == ']' && !quoted) return at + 1;
    if (*at == '"') quoted = !quoted;
    if (*at == '\\' && quoted && at[1]) at++;
  }
  return at;
}

/* Gives the end of the value, or the start of the comment after it. */
static const char *read_value(const char *at, abx__buf *out) {
  size_t kept = 0; /* less the blanks at its end */
  for (bool quoted = false; *at && *at != '\n' && (quoted || !strchr("#;", *at)); at++) {
    if (*at == '"') {
      quoted = !quoted;
    } else if (*at == '\\' && at[1]) {
      at += at[1] == '\r' && at[2] == '\n' ? 2 : 1;
      int meant = *at == 'n' ? '\n' : *at == 't' ? '\t' : *at == 'b' ? '\b' : *at;
      if (*at != '\n') abx__buf_u8(out, (uint8_t)meant);
    } else {
      abx__buf_add(out, at, 1);
      if (!quoted && strchr(BLANKS, *at)) continue;
    }
    kept = out->len;
  }
  out->len = kept;
  return at;
}

static int check_file(const char *path, int depth, size_t *files, abx__error *error);

static int check_included(const char *from, const abx__buf *value, int depth, size_t *files,
                          abx__error *error) {
  char path[PATH_MAX];
  const char *named = (const char *)value->data, *home = getenv("HOME");
  int len = (int)value->len, rc;
  if (home && abx__starts_with(named, "~/"))
    rc = abx__path(path, NULL, "%s%.*s", home, len - 1, named + 1);
  else
    rc = abx__path(path, NULL, "%.*s%.*s", *named == '/' ? 0 : (int)abx__parent_len(from) + 1, from,
                   len, named);
  return rc < 0 ? 0 : check_file(path, depth + 1, files, error);
}

static int check_text(const char *path, const char *at, int depth, size_t *files,
                      abx__error *error) {
  abx__buf value = {0};
  bool includes = false;
  int rc = 0;
  if (abx__starts_with(at, "\xef\xbb\xbf")) at += 3;
  while (rc == 0 && *(at += strspn(at, BLANKS "\n"))) {
    if (*at == '[') {
      includes = strncasecmp(at + 1, "include", strlen("include")) == 0;
      at = skip_header(at);
      continue;
    }
    size_t len = strcspn(at, BLANKS "\n=#;");
    bool is_path = includes && len == strlen("path") && strncasecmp(at, "path", len) == 0;
    at += len + strspn(at + len, BLANKS);
    abx__buf_clear(&value);
    if (*at == '=') at = read_value(at + 1 + strspn(at + 1, BLANKS), &value);
    at += strcspn(at, "\n");
    if (value.bad)
      rc = abx__fail_memory(error);
    else if (is_path && value.len)
      rc = check_included(path, &value, depth, files, error);
  }
  abx__buf_free(&value);
  return rc;
}

/* What is missing or may not be read makes nobody wait. Git's users link files to /dev/null. */
static int check_file(const char *path, int depth, size_t *files, abx__error *error) {
  char real[PATH_MAX];
  struct stat status;
  if (stat(path, &status) != 0 || S_ISDIR(status.st_mode)) return 0;
  if (!S_ISREG(status.st_mode))
    return realpath(path, real) && strcmp(real, "/dev/null") == 0
               ? 0
               : abx__fail(error, ABX_EINVAL, "git's file %s is neither a file nor a folder",
                           ABX__SHOWN(path));
  if (depth >= MAX_DEPTH) return 0;
  if (++*files > MAX_FILES)
    return abx__fail(error, ABX_ELIMIT,
                     "git's configuration includes more than %d files, such as %s", MAX_FILES,
                     ABX__SHOWN(path));
  abx__buf text = {.max = MAX_SIZE};
  int rc = abx__read_file(path, &text, error);
  if (rc == 0 && text.len)
    rc = check_text(path, (const char *)text.data, depth, files, error);
  else if (rc != ABX_ELIMIT && rc != ABX_ENOMEM)
    rc = 0;
  abx__buf_free(&text);
  return rc;
}

int abx__git_check_includes(const char *folder, const char *name, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, error, "%s/%s", folder, name));
  return check_file(path, 0, &(size_t){0}, error);
}
