/* Finds a user in an image's own /etc/passwd and /etc/group. */
#include <stdio.h>
#include <stdlib.h>

#include "core/fs.h"
#include "core/text.h"
#include "image/stored.h"

enum { NAME, ID = 2, GROUP_ID, HOME = 5, SHELL, FIELDS };
enum { MAX_TABLE = 16 << 20, MAX_LINE = 2048, FIRST_USER_ID = 1000, LAST_USER_ID = 1999 };

typedef struct row {
  char line[MAX_LINE];
  const char *fields[FIELDS];
  uint32_t id;
} row;

static bool parse_id(const char *text, uint32_t *id) {
  size_t len = strlen(text);
  if (len == 0 || len > 10 || strspn(text, "0123456789") != len) return false;
  unsigned long number = strtoul(text, NULL, 10);
  *id = (uint32_t)number;
  return number <= INT32_MAX;
}

/* `key` is a name or a number. */
static bool find_row(const abx__buf *table, const char *key, row *out) {
  uint32_t id = 0;
  bool by_id = parse_id(key, &id);
  for (const char *at = (const char *)table->data; at && *at; at += *at == '\n') {
    size_t len = strcspn(at, "\n");
    snprintf(out->line, sizeof out->line, "%.*s", (int)len, at);
    at += len;
    char *rest = out->line;
    for (size_t i = 0; i < FIELDS; i++) out->fields[i] = rest ? strsep(&rest, ":") : "";
    if (parse_id(out->fields[ID], &out->id) &&
        (by_id ? out->id == id : strcmp(out->fields[NAME], key) == 0))
      return true;
  }
  return false;
}

static bool find_free_id(const abx__buf *users, const abx__buf *groups, uint32_t *out) {
  char key[16];
  row taken;
  for (*out = FIRST_USER_ID; *out <= LAST_USER_ID; ++*out) {
    snprintf(key, sizeof key, "%u", *out);
    if (!find_row(users, key, &taken) && !find_row(groups, key, &taken)) return true;
  }
  return false;
}

static int identify(const abx__buf *users, const abx__buf *groups, abx__stored_user *out,
                    abx__error *error) {
  char name[sizeof out->name], *group = memcpy(name, out->name, sizeof name);
  strsep(&group, ":");
  const char *home = "/";
  row user, found;
  if (find_row(users, name, &user) && parse_id(user.fields[GROUP_ID], &out->gid)) {
    out->uid = user.id;
    if (user.fields[HOME][0] == '/') home = user.fields[HOME];
    if (abx__ends_with(user.fields[SHELL], "sh"))
      snprintf(out->shell, sizeof out->shell, "%s", user.fields[SHELL]);
  } else if (strcmp(name, "agent") == 0 && find_free_id(users, groups, &out->uid)) {
    out->gid = out->uid;
    out->is_added = true;
    home = "/home/agent";
  } else if (strcmp(name, "root") == 0 || parse_id(name, &out->uid)) {
    if (out->uid == 0) home = "/root";
  } else {
    return abx__fail(error, ABX_EINVAL,
                     "the image has no user \"%s\"; use one of its own, agent, root or UID[:GID]",
                     ABX__SHOWN(name));
  }
  snprintf(out->home, sizeof out->home, "%s", home);
  if (!group || parse_id(group, &out->gid)) return 0;
  if (!find_row(groups, group, &found))
    return abx__fail(error, ABX_EINVAL,
                     "the image has no group \"%s\"; use one of its own or a GID",
                     ABX__SHOWN(group));
  out->gid = found.id;
  return 0;
}

static void choose_shell(abx__image_disk *disk, char shell[PATH_MAX]) {
  static const char *const usual[] = {"/bin/bash", "/bin/sh", ""};
  for (size_t i = 0; i < ABX__COUNT(usual) && !abx__image_disk_has_program(disk, shell); i++)
    snprintf(shell, PATH_MAX, "%s", usual[i]);
}

int abx__stored_user_find(abx__image_disk *disk, const char *user, abx__stored_user *out,
                          abx__error *error) {
  *out = (abx__stored_user){0};
  if (!user || !*user) user = "root";
  if (strlen(user) >= sizeof out->name)
    return abx__fail(error, ABX_EINVAL, "the user's name \"%s\" is too long", ABX__SHOWN(user));
  memcpy(out->name, user, strlen(user) + 1);
  abx__buf users = {.max = MAX_TABLE}, groups = {.max = MAX_TABLE};
  abx__image_disk_read(disk, "/etc/passwd", &users);
  abx__image_disk_read(disk, "/etc/group", &groups);
  int rc = users.bad || groups.bad
               ? abx__fail(error, ABX_ELIMIT, "the image's /etc/passwd or /etc/group is over %s",
                           ABX__SIZE_TEXT(MAX_TABLE))
               : identify(&users, &groups, out, error);
  choose_shell(disk, out->shell);
  abx__buf_free(&users);
  abx__buf_free(&groups);
  return rc;
}
