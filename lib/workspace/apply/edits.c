/* Builds, checks and serialises lists of edits to the host's workspace. */
#include "workspace/apply/edits.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/text.h"
#include "workspace/path/paths.h"

abx__edit *abx__edits_add(abx__edits *edits, const char *path, size_t len) {
  if (edits->count == edits->capacity) {
    size_t capacity = edits->capacity * 2 + 16;
    abx__edit *items = reallocarray(edits->items, capacity, sizeof *items);
    if (!items) return NULL;
    edits->items = items;
    edits->capacity = capacity;
  }
  char *copy = strndup(path, len);
  if (!copy) return NULL;
  edits->items[edits->count] = (abx__edit){.path = copy};
  return &edits->items[edits->count++];
}

static int by_path(const void *a, const void *b) {
  return strcmp(((const abx__edit *)a)->path, ((const abx__edit *)b)->path);
}

void abx__edits_sort(abx__edits *edits) {
  if (edits->count) qsort(edits->items, edits->count, sizeof *edits->items, by_path);
  edits->sorted = edits->count;
}

abx__edit *abx__edits_find(const abx__edits *edits, const char *path, size_t len) {
  for (size_t low = 0, high = edits->sorted; low < high;) {
    size_t middle = low + (high - low) / 2;
    abx__edit *edit = &edits->items[middle];
    int order = strncmp(edit->path, path, len);
    if (order == 0 && !edit->path[len]) return edit;
    if (order < 0)
      low = middle + 1;
    else
      high = middle;
  }
  return NULL;
}

void abx__edits_free(abx__edits *edits) {
  for (size_t i = 0; i < edits->count; i++) free(edits->items[i].path);
  free(edits->items);
  *edits = (abx__edits){0};
}

const char *abx__edit_change(const abx__edit *edit) {
  bool was = abx__has_content(&edit->before), is = abx__has_content(&edit->after);
  if (was != is) return is ? "added" : "deleted";
  if (!is || abx__same_state(&edit->before, &edit->after)) return NULL;
  return abx__same_content(&edit->before, &edit->after) ? "mode" : "modified";
}

uint32_t abx__mode_for(const abx__state *existing, bool executable) {
  if (existing->kind != ABX__IS_FILE) return 0;
  uint32_t mode = existing->mode;
  if (existing->executable == executable) return mode;
  return executable ? mode | S_IXUSR | (mode & 0444) >> 2 : mode & ~0111U;
}

/* ---- What a folder still holds --------------------------------------------------------------- */

typedef struct sweep {
  const abx__edits *edits;
  bool descend;      /* an inner folder counts as gone if all that it holds is */
  abx__edits *found; /* gets those inner folders; may be NULL */
  char path[PATH_MAX];
} sweep;

static int sweep_folder(sweep *state, int parent, const char *name);

/* 0 if the entry is going away, else 1 with its path left in state->path, or -1. */
static int sweep_name(void *user, int folder, const char *name) {
  sweep *state = user;
  size_t len = strlen(state->path), name_len = strlen(name);
  if (len + name_len + 2 > sizeof state->path) return 1;
  state->path[len] = '/';
  memcpy(state->path + len + 1, name, name_len + 1);

  struct stat status;
  if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0) return -1;
  const abx__edit *edit = abx__edits_find(state->edits, state->path, len + 1 + name_len);
  if (state->descend && S_ISDIR(status.st_mode)) {
    if (abx__is_git_name(name, name_len)) return 1;
    if (state->found && !edit) {
      abx__edit *inner = abx__edits_add(state->found, state->path, len + 1 + name_len);
      if (!inner) return -1;
      inner->before = (abx__state){.kind = ABX__IS_FOLDER, .mode = status.st_mode & 07777};
    }
    int rc = sweep_folder(state, folder, name);
    if (rc != 0) return rc;
  } else if (!edit || edit->after.kind != ABX__IS_ABSENT) {
    return 1;
  }
  state->path[len] = 0;
  return 0;
}

static int sweep_folder(sweep *state, int parent, const char *name) {
  int folder = abx__open_folder(parent, name, strlen(name));
  int rc = folder < 0 ? -1 : abx__each_name(folder, sweep_name, state);
  abx__close(&folder);
  return rc;
}

static int sweep_path(sweep *state, int root, const char *path) {
  if (abx__path(state->path, NULL, "%s", path) < 0) return 1;
  return sweep_folder(state, root, path);
}

static int check_replaced(int root, const abx__edits *edits, const char *path, abx__edits *found,
                          abx__error *error) {
  sweep state = {.edits = edits, .descend = true, .found = found};
  int rc = sweep_path(&state, root, path);
  if (rc < 0) return abx__fail_errno(error, "cannot read the folder %s", ABX__SHOWN(state.path));
  if (rc > 0)
    return abx__fail(error, ABX_ESTALE, "on the host it is a folder that still holds %s",
                     ABX__SHOWN(state.path));
  return 0;
}

static bool replaces_folder(const abx__edit *edit) {
  return edit->before.kind == ABX__IS_FOLDER && abx__has_content(&edit->after);
}

int abx__edit_check(int root, const abx__edits *edits, const abx__edit *edit, abx__error *error) {
  if (replaces_folder(edit)) ABX__TRY(check_replaced(root, edits, edit->path, NULL, error));

  /* Climbs to the deepest folder that exists; `below` is the name that was missing in it. */
  char path[PATH_MAX], below[PATH_MAX] = "";
  ABX__TRY(abx__path(path, error, "%s", edit->path));
  int folder = -1;
  while (folder < 0) {
    path[abx__parent_len(path)] = 0;
    folder = abx__open_folder(root, path, strlen(path));
    if (folder >= 0) break;
    if ((errno != ENOENT && errno != ENOTDIR) || !*path)
      return abx__fail_errno(error, "cannot open the folder %s", ABX__SHOWN(path));
    memcpy(below, path, strlen(path) + 1);
  }
  struct stat status;
  bool in_the_way =
      *below && fstatat(folder, abx__last_name(below), &status, AT_SYMLINK_NOFOLLOW) == 0;
  bool writable = faccessat(folder, ".", W_OK, AT_EACCESS) == 0;
  close(folder);

  const abx__edit *other = in_the_way ? abx__edits_find(edits, below, strlen(below)) : NULL;
  if (in_the_way && (!other || abx__has_content(&other->after)))
    return abx__fail(error, ABX_ESTALE, "on the host %s is a %s, not a folder", ABX__SHOWN(below),
                     S_ISLNK(status.st_mode) ? "link" : "file");
  if (!writable)
    return abx__fail(error, ABX_ESTALE, "on the host its folder %s is read-only",
                     *path ? ABX__SHOWN(path) : ".");
  return 0;
}

/* ---- Folders that the edits imply ------------------------------------------------------------ */

/* Gives each folder above an edit an edit of its own, which so far changes nothing. */
static int add_ancestors(int root, abx__edits *edits, abx__error *error) {
  const char *previous = "";
  for (size_t i = 0; i < edits->sorted; i++) {
    const char *path = edits->items[i].path;
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
      size_t len = (size_t)(slash - path);
      if (!strncmp(previous, path, len + 1) || abx__edits_find(edits, path, len)) continue;
      abx__edit *above = abx__edits_add(edits, path, len);
      if (!above) return abx__fail_memory(error);
      ABX__TRY(abx__look(root, above->path, &above->before, error));
      above->after = above->before;
    }
    previous = path;
  }
  return 0;
}

/* From the deepest path up. Meanwhile an anchor of 1 marks a folder that will hold something. */
static int settle_folders(int root, abx__edits *edits, bool prune, abx__error *error) {
  for (size_t i = 0; i < edits->count; i++) edits->items[i].anchor = 0;
  for (size_t i = edits->count; i-- > 0;) {
    abx__edit *edit = &edits->items[i];
    if (edit->anchor && edit->after.kind == ABX__IS_ABSENT) {
      edit->after.kind = ABX__IS_FOLDER;
    } else if (edit->anchor && edit->after.kind != ABX__IS_FOLDER) {
      return abx__fail(error, ABX_ESTALE, "%s is not a folder", ABX__SHOWN(edit->path));
    } else if (!edit->anchor && prune && edit->after.kind == ABX__IS_FOLDER) {
      sweep state = {.edits = edits};
      if (sweep_path(&state, root, edit->path) == 0) edit->after = (abx__state){0};
    }
    abx__edit *parent = abx__edits_find(edits, edit->path, abx__parent_len(edit->path));
    if (parent && edit->after.kind != ABX__IS_ABSENT) parent->anchor = 1;
  }
  return 0;
}

static void set_anchors(abx__edits *edits) {
  for (size_t i = 0; i < edits->count; i++) {
    abx__edit *edit = &edits->items[i];
    size_t len = abx__parent_len(edit->path);
    const abx__edit *parent = abx__edits_find(edits, edit->path, len);
    bool stays =
        !parent || (parent->before.kind == ABX__IS_FOLDER && parent->after.kind == ABX__IS_FOLDER);
    edit->anchor = stays ? len : parent->anchor;
  }
}

int abx__edits_complete(int root, abx__edits *edits, bool prune, abx__error *error) {
  abx__edits_sort(edits);
  for (size_t i = 0; i < edits->sorted; i++) {
    const char *path = edits->items[i].path, *refusal = abx__path_refusal(path);
    if (refusal) return abx__fail(error, ABX_EINVAL, "%s: %s", ABX__SHOWN(path), refusal);
    if (i > 0 && !strcmp(edits->items[i - 1].path, path))
      return abx__fail(error, ABX_EINVAL, "%s is changed twice", ABX__SHOWN(path));
    if (replaces_folder(&edits->items[i]))
      ABX__TRY(check_replaced(root, edits, path, edits, error));
  }
  abx__edits_sort(edits);
  ABX__TRY(add_ancestors(root, edits, error));
  abx__edits_sort(edits);
  ABX__TRY(settle_folders(root, edits, prune, error));
  set_anchors(edits);

  size_t kept = 0;
  for (size_t i = 0; i < edits->count; i++) {
    abx__edit *edit = &edits->items[i];
    if (edit->has_base || !abx__same_state(&edit->before, &edit->after))
      edits->items[kept++] = *edit;
    else
      free(edit->path);
  }
  edits->count = edits->sorted = kept;
  return 0;
}

/* ---- As stored in a journal ------------------------------------------------------------------ */

static const char *const kind_names[] = {"absent", "file", "link", "folder", "special"};

static json_t *state_to_json(const abx__state *state) {
  char hash[ABX__HASH_HEX_SIZE] = "";
  if (abx__has_content(state)) abx__hex(hash, state->hash, sizeof state->hash);
  return json_pack("[sbiIs]", kind_names[state->kind], state->executable, (int)state->mode,
                   (json_int_t)state->size, hash);
}

static bool state_from_json(json_t *json, abx__state *state) {
  const char *kind, *hash;
  int executable, mode;
  json_int_t size;
  if (json_unpack(json, "[sbiIs]", &kind, &executable, &mode, &size, &hash) < 0) return false;
  *state = (abx__state){
      .executable = executable, .mode = (uint32_t)mode & 07777, .size = (uint64_t)size};
  while (strcmp(kind, kind_names[state->kind]) != 0) {
    if (state->kind == ABX__IS_SPECIAL) return false;
    state->kind++;
  }
  return !abx__has_content(state) || (strlen(hash) == 2 * sizeof state->hash &&
                                      abx__unhex(state->hash, hash, sizeof state->hash));
}

json_t *abx__edits_to_json(const abx__edits *edits) {
  json_t *list = json_array();
  for (size_t i = 0; i < edits->count; i++) {
    const abx__edit *edit = &edits->items[i];
    json_t *item = json_pack("{so sI so so so}", "path", abx__json_text(edit->path), "anchor",
                             (json_int_t)edit->anchor, "before", state_to_json(&edit->before),
                             "after", state_to_json(&edit->after), "base",
                             edit->has_base ? state_to_json(&edit->base) : json_null());
    if (json_array_append_new(list, item) < 0) {
      json_decref(list);
      return NULL;
    }
  }
  return list;
}

int abx__edits_from_json(const json_t *list, abx__edits *out, abx__error *error) {
  bool sound = json_is_array(list);
  for (size_t i = 0; sound && i < json_array_size(list); i++) {
    json_t *item = json_array_get(list, i), *base = json_object_get(item, "base");
    const char *path = abx__json_string(item, "path");
    sound = path && !abx__path_refusal(path) &&
            (i == 0 || strcmp(out->items[out->count - 1].path, path) < 0);
    if (!sound) break;
    abx__edit *edit = abx__edits_add(out, path, strlen(path));
    if (!edit) return abx__fail_memory(error);
    edit->anchor = (size_t)abx__json_int(item, "anchor", -1);
    edit->has_base = json_is_array(base);
    sound = edit->anchor <= abx__parent_len(path) &&
            state_from_json(json_object_get(item, "before"), &edit->before) &&
            state_from_json(json_object_get(item, "after"), &edit->after) &&
            (!edit->has_base || state_from_json(base, &edit->base));
  }
  out->sorted = out->count;
  return sound ? 0 : abx__fail(error, ABX_EPROTO, "its list of edits is damaged");
}
