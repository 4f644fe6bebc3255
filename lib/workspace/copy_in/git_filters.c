/* Handles the files that pass through git filters. A box has neither the user's filter programs nor
 * their keys. In their place its git gets a script that knows both forms of each file as it was
 * copied, so an untouched file keeps its blob. Other content passes as it is, and branch_filters.c
 * keeps that off the user's branches. */
#include <stdio.h>

#include "core/text.h"
#include "workspace/copy_in/git_copy.h"
#include "workspace/git/attributes.h"
#include "workspace/git/setting.h"

#define FOLDER "filter"

/* A file here is named clean-CONTENT-PATH and holds a blob's id, or smudge-BLOB-PATH and holds the
 * content. Git converts line endings before it smudges. */
static const char script[] =
    "# Stands in for the host's git filters. usage: run clean|smudge|lfs|lfs-smudge PATH\n"
    "here=${0%/*}\n"
    "if [ \"$1\" = lfs ] && command -v git-lfs >/dev/null; then\n"
    "  exec git-lfs clean -- \"$2\"\n"
    "fi\n"
    "given=$(mktemp) || exit\n"
    "trap 'rm -f \"$given\"' EXIT\n"
    "cat >\"$given\" || exit\n"
    "stored() { echo \"$here/../lfs/objects/$(echo \"$1\" | sed "
    "'s,\\(..\\)\\(..\\).*,\\1/\\2,')\"; }\n"
    "if [ \"$1\" = lfs-smudge ]; then\n"
    "  sum=$(head -c 1024 \"$given\" | sed -n '2s/^oid sha256:\\([0-9a-f]\\{64\\}\\)$/\\1/p')\n"
    "  known=$(stored \"$sum\")/$sum\n"
    "  if [ -f \"$known\" ]; then cat \"$known\"; else cat \"$given\"; fi\n"
    "  exit\n"
    "fi\n"
    "id() { git hash-object --no-filters --stdin; }\n"
    "path=$(printf %s \"$2\" | id)\n"
    "known=$here/$1-$(id <\"$given\")-$path\n"
    "if [ \"$1\" = smudge ] && [ ! -e \"$known\" ]; then\n"
    "  known=$here/$1-$(tr -d '\\r' <\"$given\" | id)-$path\n"
    "fi\n"
    "if [ \"$1\" = lfs ] && [ -s \"$given\" ] &&\n"
    "  ! head -c 23 \"$given\" | grep -q '^version https://git-lfs'; then\n"
    "  sum=$(sha256sum <\"$given\" | cut -c1-64)\n"
    "  store=$(stored \"$sum\")\n"
    "  mkdir -p \"$store\" && cp \"$given\" \"$store/$sum\" || exit\n"
    "  printf 'version https://git-lfs.github.com/spec/v1\\noid sha256:%s\\nsize %d\\n' \\\n"
    "    \"$sum\" \"$(wc -c <\"$given\")\"\n"
    "elif [ ! -e \"$known\" ]; then cat \"$given\"\n"
    "elif [ \"$1\" = clean ]; then git cat-file blob \"$(cat \"$known\")\"\n"
    "else cat \"$known\"\n"
    "fi\n";

static int start_folder(abx__git_copy *copy) {
  if (copy->filters.folder) return 0;
  ABX__TRY(abx__copier_folder(copy->copier, copy->folder, FOLDER, &copy->filters.folder));
  abx__buf text = {.data = (uint8_t *)script, .len = strlen(script)};
  return abx__copier_text(copy->copier, copy->filters.folder, "run", &text);
}

int abx__git_start_filters(abx__git_copy *copy) {
  abx__git_filters *self = &copy->filters;
  self->attributes = (abx__attributes){copy->from};
  self->names = json_object();
  self->used = json_object();
  self->contents = json_object();
  if (!self->used || !self->contents || !abx__repository_filters(copy->from, self->names))
    return abx__fail_memory(copy->error);
  return json_object_get(self->names, "lfs") ? start_folder(copy) : 0;
}

void abx__git_free_filters(abx__git_copy *copy) {
  abx__attributes_free(&copy->filters.attributes);
  json_decref(copy->filters.names);
  json_decref(copy->filters.used);
  json_decref(copy->filters.contents);
  abx__buf_free(&copy->filters.in_doubt.text);
}

int abx__git_find_filter(abx__git_copy *copy, const char *name, const char **filter) {
  const json_t *names = copy->filters.names;
  *filter = NULL;
  if (json_object_size(names) == (json_object_get(names, "lfs") != NULL)) return 0;
  ABX__TRY(abx__attributes_filter(&copy->filters.attributes, name, filter, copy->error));
  if (!json_object_get(names, *filter) || strcmp(*filter, "lfs") == 0) *filter = NULL;
  return 0;
}

int abx__git_note_unfiltered(abx__git_copy *copy, const abx__oid *content_id, const char *path) {
  return json_object_set_new(copy->filters.contents, ABX__OID_TEXT(content_id, copy->id_size),
                             abx__json_text(path))
             ? abx__fail_memory(copy->error)
             : 0;
}

static int write_piece(void *disk, const void *data, size_t len, abx__error *error) {
  return abx__ext4_write(disk, data, len, error);
}

static int write_form(abx__git_copy *copy, const char *way, const abx__oid *given, const char *name,
                      const abx__content *result) {
  abx__copier *copier = copy->copier;
  char file[NAME_MAX];
  abx__oid name_id;
  abx__content text = abx__content_of_bytes(0, name, strlen(name));
  ABX__TRY(abx__oid_hash(copy->id_size, GIT_OBJECT_BLOB, &text, &name_id, copy->error));
  snprintf(file, sizeof file, "%s-%s-%s", way, ABX__OID_TEXT(given, copy->id_size),
           ABX__OID_TEXT(&name_id, copy->id_size));
  ABX__TRY(abx__ext4_begin_file(copier->disk, copy->filters.folder, file, &copier->attributes, NULL,
                                copy->error));
  ABX__TRY(abx__content_stream(result, write_piece, copier->disk, copy->error));
  return abx__ext4_end_file(copier->disk, copy->error);
}

int abx__git_add_filtered(abx__git_copy *copy, const char *filter, const abx__index_entry *entry,
                          const abx__oid *content_id, const abx__content *content) {
  abx__content blob_id =
      abx__content_of_bytes(0, ABX__OID_TEXT(&entry->id, copy->id_size), 2 * copy->id_size);
  if (json_object_set_nocheck(copy->filters.used, filter, json_true()))
    return abx__fail_memory(copy->error);
  ABX__TRY(start_folder(copy));
  ABX__TRY(write_form(copy, "clean", content_id, entry->git.path, &blob_id));
  return write_form(copy, "smudge", &entry->id, entry->git.path, content);
}

static void add_program(abx__buf *out, const char *filter, const char *way, const char *mode) {
  char key[PATH_MAX], command[128];
  snprintf(command, sizeof command,
           "sh \"$(git rev-parse --git-common-dir)/" FOLDER "/run\" %s %%f", mode);
  if (abx__path(key, NULL, "filter.%s.%s", filter, way) == 0)
    abx__git_add_setting(out, key, command);
}

void abx__git_add_filter_settings(const abx__git_copy *copy, abx__buf *out) {
  const char *name;
  json_t *value;
  json_object_foreach(copy->filters.used, name, value) {
    add_program(out, name, "clean", "clean");
    add_program(out, name, "smudge", "smudge");
  }
  if (!json_object_get(copy->filters.names, "lfs")) return;
  add_program(out, "lfs", "clean", "lfs");
  add_program(out, "lfs", "smudge", "lfs-smudge");
}
