/* Reads refs and reflogs from git's files, or has git list them. */
#include "workspace/git/refs.h"

#include <dirent.h>
#include <stdlib.h>

#include "core/json.h"
#include "core/text.h"
#include "workspace/git/program.h"

enum { MAX_SYMBOLIC_DEPTH = 5, MAX_FOLDER_DEPTH = 64 };

typedef struct reader {
  const abx__repository *repository;
  abx__job *job;
  json_t *found;
  abx__error *error;
} reader;

bool abx__ref_is_per_worktree(const char *name) {
  return !abx__starts_with(name, "refs/") || abx__starts_with(name, "refs/bisect/") ||
         abx__starts_with(name, "refs/worktree/") || abx__starts_with(name, "refs/rewritten/");
}

static const char *folder_of(const abx__repository *repository, const char *name) {
  return abx__ref_is_per_worktree(name) ? repository->gitdir : repository->common;
}

static bool is_valid_name(const char *name) {
  int valid = 0;
  return git_reference_name_is_valid(&valid, name) == 0 && valid;
}

/* As git does, it passes over a ref that is broken. */
static int add_ref(reader *self, const char *name, const char *value) {
  size_t id_size = self->repository->id_size;
  abx__oid id;
  bool is_id = abx__oid_parse(value, id_size, &id);
  if (!is_valid_name(name) ||
      !(is_id || (abx__starts_with(value, "ref: ") && is_valid_name(value + strlen("ref: ")))))
    return 0;
  json_t *text = json_stringn_nocheck(value, is_id ? 2 * id_size : strlen(value));
  return json_object_set_new_nocheck(self->found, name, text) ? abx__fail_memory(self->error) : 0;
}

static char *next_line(const abx__buf *text, char **rest) {
  return text->len ? strtok_r(*rest ? NULL : (char *)text->data, "\n", rest) : NULL;
}

/* Each line is an id or "ref: NAME", a space, and a name. */
static int add_lines(reader *self, const abx__buf *text) {
  for (char *line, *rest = NULL; (line = next_line(text, &rest));) {
    char *space = strrchr(line, ' ');
    if (!space) continue;
    *space = '\0';
    ABX__TRY(add_ref(self, space + 1, line));
  }
  return 0;
}

/* ---- Files ----------------------------------------------------------------------------------- */

static int read_if_there(const char *path, abx__buf *out, abx__error *error) {
  struct stat status;
  int rc =
      stat(path, &status) == 0 && S_ISREG(status.st_mode) ? abx__read_file(path, out, error) : 0;
  return rc == ABX_ENOENT ? 0 : rc;
}

static int add_loose(reader *self, const char *top, const char *name, int depth) {
  char path[PATH_MAX];
  ABX__TRY(abx__path(path, self->error, "%s/%s", top, name));
  DIR *folder = opendir(path);
  int rc = 0;
  if (folder) {
    for (const struct dirent *entry; rc == 0 && (entry = readdir(folder));) {
      if (entry->d_name[0] == '.' || depth == MAX_FOLDER_DEPTH) continue;
      rc = abx__path(path, self->error, "%s/%s", name, entry->d_name);
      if (rc == 0) rc = add_loose(self, top, path, depth + 1);
    }
    closedir(folder);
    return rc;
  }
  if (strcmp(folder_of(self->repository, name), top) != 0) return 0;
  abx__buf text = {0};
  char *rest = NULL;
  rc = read_if_there(path, &text, self->error);
  const char *line = rc == 0 ? next_line(&text, &rest) : NULL;
  if (line) rc = add_ref(self, name, line);
  abx__buf_free(&text);
  return rc;
}

/* Git packs a ref before it deletes the loose file, so in this order none is missed. */
static int read_files(reader *self) {
  const abx__repository *repository = self->repository;
  char path[PATH_MAX];
  ABX__TRY(add_loose(self, repository->gitdir, "HEAD", 0));
  ABX__TRY(add_loose(self, repository->common, "refs", 0));
  if (strcmp(repository->gitdir, repository->common) != 0)
    ABX__TRY(add_loose(self, repository->gitdir, "refs", 0));
  ABX__TRY(abx__path(path, self->error, "%s/packed-refs", repository->common));
  reader packed = {repository, self->job, json_object(), self->error};
  abx__buf text = {0};
  int rc = read_if_there(path, &text, self->error);
  if (rc == 0) rc = add_lines(&packed, &text);
  if (rc == 0 && json_object_update_missing(self->found, packed.found))
    rc = abx__fail_memory(self->error);
  abx__buf_free(&text);
  json_decref(packed.found);
  return rc;
}

static int add_log(reader *self, const char *name, const abx__buf *text) {
  if (!text->len && !text->bad) return 0;
  json_t *log = text->bad ? NULL : json_stringn_nocheck((const char *)text->data, text->len);
  return json_object_set_new_nocheck(self->found, name, log) ? abx__fail_memory(self->error) : 0;
}

static int read_log_file(reader *self, const char *name) {
  char path[PATH_MAX];
  abx__buf text = {0};
  int rc = abx__path(path, self->error, "%s/logs/%s", folder_of(self->repository, name), name);
  if (rc == 0) rc = read_if_there(path, &text, self->error);
  if (rc == 0) rc = add_log(self, name, &text);
  abx__buf_free(&text);
  return rc;
}

/* ---- Reftables ------------------------------------------------------------------------------- */

static int run(reader *self, const char *const *args, abx__buf *out) {
  return abx__git_run(self->job, self->repository->top, args, out, self->error);
}

static int read_reftables(reader *self) {
  static const char *const list[] = {
      "for-each-ref", "--include-root-refs",
      "--format=%(if)%(symref)%(then)ref: %(symref)%(else)%(objectname)%(end) %(refname)", NULL};
  abx__buf text = {0};
  int rc = run(self, list, &text);
  if (rc == 0) rc = add_lines(self, &text);
  /* A HEAD on a branch without commits is not listed. */
  if (rc == 0 && !json_object_get(self->found, "HEAD")) {
    char *rest = NULL;
    abx__buf_clear(&text);
    abx__buf_text(&text, "ref: ");
    rc = run(self, (const char *[]){"symbolic-ref", "HEAD", NULL}, &text);
    if (rc == 0) rc = add_ref(self, "HEAD", next_line(&text, &rest));
  }
  abx__buf_free(&text);
  return rc;
}

/* Git lists an entry as "NAME@{TIME}\tID PERSON\tMESSAGE", the newest first. It leaves out the id
 * that the ref had before, which is that of the entry before. */
static int convert_logs(reader *self, const json_t *refs, char **lines, size_t count) {
  size_t id_size = self->repository->id_size;
  json_t *logs = json_object(), *entries;
  int failed = 0;
  while (count--) {
    char *time = strstr(lines[count], "@{");
    if (!time) continue;
    *time = '\0';
    if (!json_object_get(refs, lines[count])) continue;
    if (!json_object_get(logs, lines[count]))
      failed |= json_object_set_new_nocheck(logs, lines[count], json_array());
    failed |= json_array_append_new(json_object_get(logs, lines[count]),
                                    json_string_nocheck(time + strlen("@{")));
  }
  int rc = failed ? abx__fail_memory(self->error) : 0;
  const char *name;
  json_object_foreach(logs, name, entries) {
    abx__buf text = {0};
    const char *old = ABX__OID_TEXT(&(abx__oid){0}, id_size);
    for (size_t i = 0; i < json_array_size(entries); i++) {
      const char *time = json_string_value(json_array_get(entries, i));
      const char *new = strstr(time, "}\t");
      if (!new) continue;
      int time_len = (int)(new - time), len = (int)strcspn(new += strlen("}\t"), "\t");
      abx__buf_printf(&text, "%.*s %.*s %.*s%s\n", (int)(2 * id_size), old, len, new, time_len,
                      time, new + len);
      old = new;
    }
    if (rc == 0) rc = add_log(self, name, &text);
    abx__buf_free(&text);
  }
  json_decref(logs);
  return rc;
}

static int read_reftable_logs(reader *self, const json_t *refs) {
  static const char *const list[] = {"log",        "--walk-reflogs",
                                     "--all",      "--no-show-signature",
                                     "--date=raw", "--format=%gD%x09%H %gn <%ge>%x09%gs",
                                     "--",         NULL};
  abx__buf text = {0}, lines = {0};
  int rc = run(self, list, &text);
  for (char *line, *rest = NULL; rc == 0 && (line = next_line(&text, &rest));)
    abx__buf_add(&lines, (void *)&line, sizeof line);
  if (rc == 0)
    rc = lines.bad ? abx__fail_memory(self->error)
                   : convert_logs(self, refs, (void *)lines.data, lines.len / sizeof(char *));
  abx__buf_free(&text);
  abx__buf_free(&lines);
  return rc;
}

/* ---- Either ---------------------------------------------------------------------------------- */

static int finish(reader *self, int rc, json_t **out) {
  if (rc == 0 && !self->found) rc = abx__fail_memory(self->error);
  if (rc < 0) json_decref(self->found);
  *out = rc < 0 ? NULL : self->found;
  return rc;
}

int abx__refs_read(const abx__repository *repository, abx__job *job, json_t **out,
                   abx__error *error) {
  reader self = {repository, job, json_object(), error};
  return finish(&self, repository->has_reftables ? read_reftables(&self) : read_files(&self), out);
}

int abx__refs_read_logs(const abx__repository *repository, abx__job *job, const json_t *refs,
                        json_t **out, abx__error *error) {
  reader self = {repository, job, json_object(), error};
  if (repository->has_reftables) return finish(&self, read_reftable_logs(&self, refs), out);
  const char *name;
  json_t *value;
  int rc = 0;
  json_object_foreach((json_t *)refs, name, value) {
    if (rc == 0) rc = read_log_file(&self, name);
  }
  return finish(&self, rc, out);
}

bool abx__refs_resolve(const abx__repository *repository, const json_t *refs, const char *name,
                       abx__oid *out) {
  const char *value = abx__json_string(refs, name);
  for (int i = 0; i < MAX_SYMBOLIC_DEPTH && value && abx__starts_with(value, "ref: "); i++)
    value = abx__json_string(refs, value + strlen("ref: "));
  return abx__oid_parse(value, repository->id_size, out);
}

int abx__refs_find(const abx__repository *repository, abx__job *job, const char *name,
                   abx__oid *out, abx__error *error) {
  json_t *refs;
  *out = (abx__oid){0};
  ABX__TRY(abx__refs_read(repository, job, &refs, error));
  bool found = abx__refs_resolve(repository, refs, name, out);
  json_decref(refs);
  return found;
}

/* libgit2 does it where it can, since git may not be installed. */
int abx__refs_update(const abx__repository *repository, abx__job *job, const char *name,
                     const abx__oid *old, const abx__oid *new, const char *message,
                     abx__error *error) {
  size_t id_size = repository->id_size;
  const char *args[] = {"update-ref",
                        "--no-deref",
                        "-m",
                        message,
                        name,
                        ABX__OID_TEXT(new, id_size),
                        ABX__OID_TEXT(old, id_size),
                        NULL};
  if (!repository->git) return abx__git_run(job, repository->top, args, NULL, error);
  git_reference *made = NULL;
  bool exists = !abx__oid_is_zero(old), stays = !abx__oid_is_zero(new);
  int rc = git_reference_create_matching(&made, repository->git, name, &(stays ? new : old)->key,
                                         exists, exists ? &old->key : NULL, message);
  if (rc == 0 && !stays) rc = git_reference_delete(made);
  git_reference_free(made);
  return abx__git_check(rc, exists ? "cannot move the branch" : "cannot make the branch", error);
}
