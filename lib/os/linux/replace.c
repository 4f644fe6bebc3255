/* Replaces files with renameat2(), and copies their extended attributes. */
#include "os/replace.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>

int abx__exchange_files(int from_folder, const char *from, int to_folder, const char *to) {
  return renameat2(from_folder, from, to_folder, to, RENAME_EXCHANGE);
}

int abx__rename_to_free_name(int from_folder, const char *from, int to_folder, const char *to) {
  return renameat2(from_folder, from, to_folder, to, RENAME_NOREPLACE);
}

void abx__copy_attributes(int from, int to) {
  char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
  ssize_t len = flistxattr(from, names, sizeof names);
  for (const char *name = names; len > 0 && name < names + len; name += strlen(name) + 1) {
    if (!strcmp(name, "security.capability")) continue;
    ssize_t size = fgetxattr(from, name, value, sizeof value);
    if (size >= 0) fsetxattr(to, name, value, (size_t)size, 0);
  }
}
