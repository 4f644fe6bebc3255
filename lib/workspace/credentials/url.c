/* Takes the login out of a git remote's address. */
#include "workspace/credentials/credentials.h"

void abx__git_strip_credentials(const char *value, abx__buf *out) {
  const char *scheme_end = strstr(value, "://");
  if (!scheme_end) {
    /* user@host:path has no password, but what is not quite a URL might. */
    const char *at = strrchr(value, '@');
    abx__buf_text(out, at && memchr(value, ':', (size_t)(at - value)) ? at + 1 : value);
    return;
  }
  const char *host = scheme_end + 3;
  abx__buf_add(out, value, (size_t)(host - value));
  /* A password with a slash in it is not a valid URL, but people write them. */
  size_t authority = strcspn(host, "/");
  const char *at = memrchr(host, '@', authority), *colon = memchr(host, ':', authority);
  if (!at && colon && colon + 1 + strspn(colon + 1, "0123456789") != host + authority)
    at = strrchr(host, '@');
  if (at) {
    /* Over HTTP the user's name is often the token. */
    if (memmem(value, (size_t)(scheme_end - value), "ssh", 3))
      abx__buf_printf(out, "%.*s@", (int)strcspn(host, ":@"), host);
    host = at + 1;
  }
  abx__buf_add(out, host, strcspn(host, "?#"));
}
