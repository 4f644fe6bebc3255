/* Switches to a user, whom it looks up straight from the files, since a static program cannot load
 * NSS modules. */
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "guest/guest.h"

enum { MAX_GROUPS = 64 };

static bool parse_id(const char *text, unsigned *id) {
  size_t len = strlen(text);
  if (len == 0 || len > 10 || strspn(text, "0123456789") != len) return false;
  *id = (unsigned)strtoul(text, NULL, 10);
  return true;
}

/* The entry lasts until the next call. */
static const struct passwd *find_user(const char *name) {
  unsigned uid = 0;
  bool by_id = parse_id(name, &uid);
  FILE *file = fopen("/etc/passwd", "re");
  const struct passwd *entry = NULL;
  while (file && (entry = fgetpwent(file))) {
    if (by_id ? entry->pw_uid == uid : strcmp(entry->pw_name, name) == 0) break;
  }
  if (file) fclose(file);
  return entry;
}

/* Puts the group called `wanted`, if any, in groups[0], and appends those that `member` is in. */
static bool find_groups(const char *wanted, const char *member, gid_t *groups, size_t *count) {
  bool found = !wanted || parse_id(wanted, &groups[0]);
  FILE *file = fopen("/etc/group", "re");
  for (const struct group *entry; file && (entry = fgetgrent(file));) {
    if (!found && strcmp(entry->gr_name, wanted) == 0) {
      groups[0] = entry->gr_gid;
      found = true;
    }
    for (char **name = entry->gr_mem; member && *name && *count < MAX_GROUPS; name++) {
      if (strcmp(*name, member) == 0) groups[(*count)++] = entry->gr_gid;
    }
  }
  if (file) fclose(file);
  return found;
}

int guest_become(const char *user, abx__error *error) {
  char name[256];
  snprintf(name, sizeof name, "%s", user);
  char *group = strchr(name, ':');
  if (group) *group++ = 0;

  unsigned uid = 0;
  const struct passwd *entry = find_user(name);
  if (entry)
    uid = entry->pw_uid;
  else if (!parse_id(name, &uid) && strcmp(name, "root") != 0)
    return abx__fail(error, ABX_EINVAL, "the box has no user '%s'", name);

  gid_t groups[MAX_GROUPS] = {entry ? entry->pw_gid : 0};
  size_t count = 1;
  if (!find_groups(group, entry && !group ? entry->pw_name : NULL, groups, &count))
    return abx__fail(error, ABX_EINVAL, "the box has no group '%s'", group);
  if (setgroups(count, groups) < 0 || setgid(groups[0]) < 0 || setuid(uid) < 0)
    return abx__fail_errno(error, "cannot become '%s'", user);

  setenv("HOME", entry ? entry->pw_dir : uid ? "/" : "/root", 0);
  if (entry) setenv("USER", entry->pw_name, 0);
  if (entry) setenv("LOGNAME", entry->pw_name, 0);
  return 0;
}
