/* Reads the files that give a repository's attributes, each once, in git's order of precedence. */
#include "workspace/git/attributes.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/text.h"
#include "workspace/file/content.h"

int abx__read_rules(int at, const char *name, int flags, abx__buf *out, abx__error *error) {
  struct stat status;
  int fd = openat(at, name, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC | flags), number = errno;
  if (fd < 0 && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP ||
                 (errno == EACCES && faccessat(at, name, F_OK, 0) != 0)))
    return ABX_ENOENT;
  errno = number;
  int rc = 0;
  if (fd < 0 || fstat(fd, &status) != 0) {
    rc = abx__fail_errno(error, "cannot read %s", ABX__SHOWN(name));
  } else if (S_ISREG(status.st_mode)) {
    abx__content content = abx__content_of_fd(0, fd, 0, (uint64_t)status.st_size);
    rc = abx__content_load(&content, out, error);
  }
  abx__close(&fd);
  return rc;
}

static int read_if_there(const char *path, abx__buf *out, abx__error *error) {
  int rc = abx__read_rules(AT_FDCWD, path, 0, out, error);
  return rc == ABX_ENOENT ? 0 : rc;
}

int abx__attributes_read_system(abx__buf *out, abx__error *error) {
  int skipped = 0;
  const char *value = getenv("GIT_ATTR_NOSYSTEM");
  if (value) git_config_parse_bool(&skipped, value);
  return skipped ? 0 : read_if_there("/etc/gitattributes", out, error);
}

int abx__attributes_read_place(const abx__repository *repository, abx__git_place place,
                               abx__buf *out, abx__error *error) {
  char path[PATH_MAX];
  ABX__TRY(abx__repository_place(repository, place, path, error));
  return read_if_there(path, out, error);
}

static int read_from_commit(const abx__attributes *self, const char *name, abx__buf *out,
                            abx__error *error) {
  abx__tree_entry entry;
  int rc = abx__odb_find_path(self->objects, self->commit, name, &entry, error);
  if (rc > 0 && S_ISREG(entry.mode)) rc = abx__odb_read(self->objects, &entry.id, out, error);
  if (rc == ABX_ELIMIT) return abx__fail(error, rc, "%s is too large", ABX__SHOWN(name));
  return rc >= 0 || rc == ABX_ENOENT ? 0 : rc;
}

int abx__attributes_read_folder(const abx__attributes *attributes, const char *folder,
                                abx__buf *out, abx__error *error) {
  const abx__repository *repository = attributes->repository;
  char name[PATH_MAX], path[PATH_MAX];
  ABX__TRY(abx__path(name, error, "%s.gitattributes", folder));
  if (attributes->commit) return read_from_commit(attributes, name, out, error);
  ABX__TRY(abx__path(path, error, "%s/%s", repository->top, name));
  int rc = abx__read_rules(AT_FDCWD, path, O_NOFOLLOW, out, error);
  if (rc != ABX_ENOENT) return rc;
  return abx__repository_read_staged(repository, abx__repository_entry(repository, name), out,
                                     error);
}

static json_t *rules_of(abx__attributes *self, const abx__buf *text) {
  self->work += text->len / 8;
  return abx__attributes_rules(abx__cur_of(text->data, text->len), self->macros);
}

/* Only these files may define macros. */
static int read_top_level(abx__attributes *self, abx__error *error) {
  enum { SYSTEM, USERS, TOP, INFO, SOURCES };
  abx__buf texts[SOURCES];
  for (size_t i = 0; i < SOURCES; i++) texts[i] = (abx__buf){.max = ABX__MAX_ATTRIBUTES};
  const abx__repository *from = self->repository;
  int rc = abx__attributes_read_system(&texts[SYSTEM], error);
  if (rc == 0) rc = abx__attributes_read_place(from, ABX__USERS_ATTRIBUTES, &texts[USERS], error);
  if (rc == 0) rc = abx__attributes_read_folder(self, "", &texts[TOP], error);
  if (rc == 0) rc = abx__attributes_read_place(from, ABX__INFO_ATTRIBUTES, &texts[INFO], error);
  if (rc == 0 &&
      !((self->macros = abx__attributes_macros(texts, SOURCES)) &&
        (self->system = rules_of(self, &texts[SYSTEM])) &&
        (self->users = rules_of(self, &texts[USERS])) &&
        (self->info = rules_of(self, &texts[INFO])) && (self->by_folder = json_object())))
    rc = abx__fail_memory(error);
  for (size_t i = 0; i < SOURCES; i++) abx__buf_free(&texts[i]);
  return rc;
}

static int read_folder_once(abx__attributes *self, const char *folder, abx__error *error) {
  if (json_object_get(self->by_folder, folder)) return 0;
  abx__buf text = {.max = ABX__MAX_ATTRIBUTES};
  int rc = abx__attributes_read_folder(self, folder, &text, error);
  if (rc == 0 && json_object_set_new_nocheck(self->by_folder, folder, rules_of(self, &text)) < 0)
    rc = abx__fail_memory(error);
  abx__buf_free(&text);
  return rc;
}

static const char *match(abx__attributes *self, const json_t *rules, const char *name) {
  self->work += json_array_size(rules);
  return abx__attributes_match(rules, name, self->repository->any_case);
}

int abx__attributes_filter(abx__attributes *attributes, const char *name, const char **filter,
                           abx__error *error) {
  char folder[PATH_MAX];
  if (!attributes->by_folder) ABX__TRY(read_top_level(attributes, error));
  ABX__TRY(abx__path(folder, error, "%s", name));
  *filter = match(attributes, attributes->info, name);
  for (size_t len = strlen(name); !*filter && len;) {
    do len--;
    while (len && name[len - 1] != '/');
    folder[len] = '\0';
    ABX__TRY(read_folder_once(attributes, folder, error));
    *filter = match(attributes, json_object_get(attributes->by_folder, folder), name + len);
  }
  if (!*filter) *filter = match(attributes, attributes->users, name);
  if (!*filter) *filter = match(attributes, attributes->system, name);
  if (!*filter) *filter = "";
  return 0;
}

void abx__attributes_free(abx__attributes *attributes) {
  json_decref(attributes->macros);
  json_decref(attributes->system);
  json_decref(attributes->users);
  json_decref(attributes->info);
  json_decref(attributes->by_folder);
  *attributes = (abx__attributes){attributes->repository, attributes->objects};
}
