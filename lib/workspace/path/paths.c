/* Checks and compares paths within a workspace. */
#include "workspace/path/paths.h"

#include <limits.h>
#include <stdint.h>
#include <string.h>

/* The joiners and direction marks that HFS+ leaves out when it compares names. */
static bool is_ignorable(const uint8_t *at, size_t left) {
  if (left < 3 || (at[0] != 0xe2 && at[0] != 0xef)) return false;
  uint32_t code = (at[0] & 0x0fU) << 12 | (at[1] & 0x3fU) << 6 | (at[2] & 0x3fU);
  return (code >= 0x200c && code <= 0x200f) || (code >= 0x202a && code <= 0x202e) ||
         (code >= 0x206a && code <= 0x206f) || code == 0xfeff;
}

static bool spells(const uint8_t *at, size_t left, const char *word) {
  while (left) {
    size_t step = is_ignorable(at, left) ? 3 : 1;
    if (step == 1 && *word) {
      if ((*at >= 'A' && *at <= 'Z' ? *at - 'A' + 'a' : *at) != *word++) return false;
    } else if (step == 1) {
      /* NTFS drops dots and spaces at the end, and a stream's name follows a colon. */
      if (*at == ':' || *at == '\\') return true;
      if (*at != '.' && *at != ' ') return false;
    }
    at += step;
    left -= step;
  }
  return *word == '\0';
}

bool abx__is_git_name(const char *name, size_t len) {
  const uint8_t *at = (const uint8_t *)name;
  while (!spells(at, len, ".git") && !spells(at, len, "git~1")) {
    const uint8_t *backslash = memchr(at, '\\', len); /* a separator, to Windows */
    if (!backslash) return false;
    len -= (size_t)(backslash + 1 - at);
    at = backslash + 1;
  }
  return true;
}

bool abx__has_git_part(const char *path) {
  for (;;) {
    size_t len = strcspn(path, "/");
    if (abx__is_git_name(path, len)) return true;
    if (!path[len]) return false;
    path += len + 1;
  }
}

bool abx__is_plain_path(const char *path) {
  if (strlen(path) >= PATH_MAX) return false;
  for (;;) {
    size_t len = strcspn(path, "/");
    if (len > NAME_MAX || (len <= 2 && strncmp(path, "..", len) == 0)) return false;
    if (!path[len]) return true;
    path += len + 1;
  }
}

size_t abx__path_depth(const char *path) {
  size_t depth = 1;
  for (; *path; path++) depth += *path == '/';
  return depth;
}

const char *abx__path_beneath(const char *path, const char *folder) {
  size_t len = strlen(folder);
  if (len == 0) return path;
  return strncmp(path, folder, len) == 0 && path[len] == '/' ? path + len + 1 : NULL;
}

bool abx__is_tool_cache(const char *path) {
  static const char *const names[] = {"__pycache__",           ".pytest_cache", ".mypy_cache",
                                      ".ruff_cache",           ".eslintcache",  ".stylelintcache",
                                      ".sass-cache",           ".parcel-cache", ".phpunit.cache",
                                      ".phpunit.result.cache", ".rspec_status"};
  for (const char *name = path; *name; name += *name == '/') {
    size_t len = strcspn(name, "/");
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
      if (strlen(names[i]) == len && memcmp(names[i], name, len) == 0) return true;
    name += len;
  }
  return false;
}
