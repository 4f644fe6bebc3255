/* Finds the blobs that a mounted repository must not show: those that any commit has under the name
 * of a hidden file, those outside its branches and tags (as in a stash) that hold a credential, and
 * those that have no name at all, such as what a forgotten `git add` left. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/text.h"
#include "mount/git.h"
#include "workspace/copy_in/git_copy.h"
#include "workspace/credentials/credentials.h"
#include "workspace/file/beneath.h"
#include "workspace/git/libgit.h"

/* A larger repository would hold up the mount for many seconds. */
enum { MAX_OBJECTS = 500000, MAX_REPOSITORIES = 16 };
/* States in `seen`. */
enum { UNVISITED = ABX__OID_WANTED, SHOWN, SEARCHED, HIDDEN };

typedef struct search {
  abx__hidden_objects *result;
  const char *const *hidden;
  git_repository *git;
  git_odb *odb;
  bool is_stray; /* the branches, the tags and the index have been gone through */
  char name[PATH_MAX];
} search;

/* A secret's own file, in the work tree beside the git folder. */
static bool is_hidden_by_policy(const search *self, const char *name) {
  const char *folder = self->result->folder;
  size_t top = abx__parent_len(folder) + 1;
  for (const char *const *path = self->hidden; path && *path; path++)
    if (strncmp(*path, folder, top) == 0 && abx__path_within(name, *path + top)) return true;
  return false;
}

static bool is_secret(const search *self, const char *name, abx__credential kind,
                      const git_oid *id) {
  size_t len;
  git_object_t type;
  git_odb_object *blob;
  if (git_odb_read_header(&len, &type, self->odb, id) != 0) return true;
  if (len > ABX__MAX_SEARCHED_FILE) return kind != ABX__CREDENTIAL_NO;
  if (len == 0) return false;
  if (git_odb_read(&blob, self->odb, id) != 0) return true;
  const void *data = git_odb_object_data(blob);
  bool secret = kind == ABX__CREDENTIAL_YES || abx__holds_credential(data, len) ||
                (kind == ABX__CREDENTIAL_IF_KEY && abx__holds_private_key(data, len));
  if (secret && !self->is_stray) secret = !abx__is_harmless_if_tracked(name, data, len);
  git_odb_object_free(blob);
  return secret;
}

/* One blob may have many names, and any of them can hide it. */
static void visit_blob(search *self, const char *name, const git_oid *id) {
  abx__oid_slot *slot = abx__oid_find(&self->result->seen, id);
  if (!slot || slot->state == HIDDEN) return;
  abx__credential kind = abx__credential_by_name(name);
  bool is_known = slot->state == SEARCHED && (self->is_stray || kind != ABX__CREDENTIAL_YES);
  if (is_hidden_by_policy(self, name))
    slot->state = HIDDEN;
  else if (kind ? !is_known : self->is_stray && slot->state == UNVISITED)
    slot->state = is_secret(self, name, kind, id) ? HIDDEN : kind ? SEARCHED : SHOWN;
  else if (slot->state == UNVISITED)
    slot->state = SHOWN;
}

static bool enter(search *self, const git_oid *id) {
  abx__oid_slot *slot = abx__oid_find(&self->result->seen, id);
  if (!slot || slot->state != UNVISITED) return false;
  slot->state = SHOWN;
  return true;
}

/* What cannot be read leaves its blobs without a name, and so hidden. */
static void visit_tree(search *self, const git_oid *id, size_t len) {
  git_tree *tree;
  if (!enter(self, id) || git_tree_lookup(&tree, self->git, id) != 0) return;
  for (size_t i = 0; i < git_tree_entrycount(tree); i++) {
    const git_tree_entry *entry = git_tree_entry_byindex(tree, i);
    size_t end = len + strlen(git_tree_entry_name(entry));
    if (end + 2 > sizeof self->name) continue;
    memcpy(self->name + len, git_tree_entry_name(entry), end - len + 1);
    if (git_tree_entry_type(entry) == GIT_OBJECT_BLOB) {
      visit_blob(self, self->name, git_tree_entry_id(entry));
    } else if (git_tree_entry_type(entry) == GIT_OBJECT_TREE) {
      self->name[end] = '/';
      visit_tree(self, git_tree_entry_id(entry), end + 1);
    }
  }
  git_tree_free(tree);
}

static void visit_commits(search *self, const git_oid *tip) {
  abx__buf queue = {0};
  for (abx__buf_add(&queue, tip, sizeof *tip); queue.len;) {
    git_oid id;
    git_commit *commit;
    memcpy(&id, queue.data, sizeof id);
    abx__buf_consume(&queue, sizeof id);
    if (!enter(self, &id) || git_commit_lookup(&commit, self->git, &id) != 0) continue;
    for (unsigned i = 0; i < git_commit_parentcount(commit); i++)
      abx__buf_add(&queue, git_commit_parent_id(commit, i), sizeof id);
    visit_tree(self, git_commit_tree_id(commit), 0);
    git_commit_free(commit);
  }
  abx__buf_free(&queue);
}

static int visit_ref(const char *name, void *user) {
  search *self = user;
  git_reference *reference = NULL;
  git_object *commit = NULL;
  if ((strcmp(name, "HEAD") == 0 || abx__git_is_shared_ref(name)) &&
      git_reference_lookup(&reference, self->git, name) == 0 &&
      git_reference_peel(&commit, reference, GIT_OBJECT_COMMIT) == 0)
    visit_commits(self, git_object_id(commit));
  git_object_free(commit);
  git_reference_free(reference);
  return 0;
}

static void visit_index(search *self) {
  char path[PATH_MAX];
  git_index *index;
  if (abx__path(path, NULL, "%s/index", self->result->folder) < 0 ||
      git_index_open(&index, path) != 0)
    return;
  for (size_t i = 0; i < git_index_entrycount(index); i++) {
    const git_index_entry *entry = git_index_get_byindex(index, i);
    if (entry->mode != GIT_FILEMODE_COMMIT) visit_blob(self, entry->path, &entry->id);
  }
  git_index_free(index);
}

/* A blob that is still unvisited afterwards has no name. */
static void visit_strays(search *self) {
  abx__oid_set *seen = &self->result->seen;
  self->is_stray = true;
  for (int pass = 0; pass < 2; pass++) {
    for (abx__oid_slot *slot = seen->slots; slot < seen->slots + seen->capacity; slot++) {
      size_t len;
      git_object_t type;
      if (slot->state != UNVISITED || git_odb_read_header(&len, &type, self->odb, &slot->id) != 0)
        continue;
      if (type == GIT_OBJECT_COMMIT) visit_commits(self, &slot->id);
      if (pass && type != GIT_OBJECT_BLOB) slot->state = SHOWN;
    }
  }
}

static bool is_shown(const abx__hidden_objects *objects, const git_oid *id) {
  const abx__oid_slot *slot = abx__oid_find(&objects->seen, id);
  return slot && (slot->state == SHOWN || slot->state == SEARCHED);
}

/* NULL if the pack's index cannot be read. */
static json_t *list_hidden_entries(const abx__hidden_objects *objects, const char *pack) {
  char path[PATH_MAX];
  struct stat status;
  abx__buf index = {0}, memory = {0};
  json_t *entries = NULL;
  if (abx__path(path, NULL, "%s/objects/pack/%s", objects->folder, pack) == 0 &&
      stat(path, &status) == 0 && memcpy(strrchr(path, '.'), ".idx", sizeof ".idx") &&
      abx__read_file(path, &index, NULL) == 0 &&
      abx__git_index_parse(abx__cur_of(index.data, index.len), ABX__OID_SIZE, &memory, NULL) == 0)
    entries = json_array();
  abx__packed *packed = (void *)memory.data;
  size_t count = entries ? memory.len / sizeof *packed : 0;
  if (count) qsort(packed, count, sizeof *packed, abx__packed_by_offset);
  for (size_t i = 0; entries && i < count; i++) {
    if (is_shown(objects, &packed[i].id.key)) continue;
    uint64_t end = i + 1 < count ? packed[i + 1].offset : (uint64_t)status.st_size - ABX__OID_SIZE;
    json_t *entry = json_pack("[II]", (json_int_t)packed[i].offset, (json_int_t)end);
    if (json_array_append_new(entries, entry) == 0) continue;
    json_decref(entries);
    entries = NULL;
  }
  abx__buf_free(&index);
  abx__buf_free(&memory);
  return entries;
}

static int add_object(const git_oid *id, void *user) {
  abx__oid_set *seen = user;
  return seen->count == MAX_OBJECTS || abx__oid_add(seen, id, NULL) < 0 ? GIT_EUSER : 0;
}

/* The packs are listed before the objects, so that each is known in full. */
static void list_packs(abx__hidden_objects *objects) {
  char path[PATH_MAX];
  DIR *folder =
      abx__path(path, NULL, "%s/objects/pack", objects->folder) == 0 ? opendir(path) : NULL;
  for (const struct dirent *entry; folder && (entry = readdir(folder));)
    if (abx__ends_with(entry->d_name, ".pack"))
      json_object_set_nocheck(objects->packs, entry->d_name, json_null());
  if (folder) closedir(folder);
}

static void search_repository(const abx__mount_git *git, abx__hidden_objects *objects) {
  search self = {objects, git->hidden};
  abx__oid_set_free(&objects->seen);
  json_object_clear(objects->packs);
  list_packs(objects);
  objects->unknown = abx__git_start(NULL) < 0 ||
                     !abx__git_folder_is_safe_to_open(objects->folder) ||
                     git_repository_open_bare(&self.git, objects->folder) != 0 ||
                     git_repository_odb(&self.odb, self.git) != 0 ||
                     git_odb_foreach(self.odb, add_object, &objects->seen) != 0;
  if (objects->unknown) {
    abx__oid_set_free(&objects->seen);
  } else {
    visit_ref("HEAD", &self);
    git_reference_foreach_name(self.git, visit_ref, &self);
    visit_index(&self);
    visit_strays(&self);
  }
  git_odb_free(self.odb);
  git_repository_free(self.git);
}

static void free_from(abx__hidden_objects **link) {
  for (abx__hidden_objects *objects; (objects = *link); free(objects)) {
    *link = objects->next;
    abx__oid_set_free(&objects->seen);
    json_decref(objects->packs);
    free(objects->folder);
  }
}

void abx__mount_git_free(abx__mount_git *git) { free_from(&git->repositories); }

/* Only the newest few are remembered. NULL if it cannot be searched. */
static abx__hidden_objects *objects_of(abx__mount_git *git, const char *folder) {
  abx__hidden_objects **link = &git->repositories;
  for (size_t count = 0; *link && count < MAX_REPOSITORIES; link = &(*link)->next, count++)
    if (strcmp((*link)->folder, folder) == 0) return (*link)->unknown ? NULL : *link;
  free_from(link);
  abx__hidden_objects *objects = malloc(sizeof *objects);
  if (!objects) return NULL;
  *objects = (abx__hidden_objects){.folder = strdup(folder), .packs = json_object()};
  if (!objects->folder || !objects->packs) {
    free_from(&objects);
    return NULL;
  }
  objects->next = git->repositories;
  return git->repositories = objects;
}

bool abx__mount_git_shows_object(abx__mount_git *git, const char *folder, const git_oid *id) {
  abx__hidden_objects *objects = objects_of(git, folder);
  if (objects && !abx__oid_find(&objects->seen, id)) search_repository(git, objects);
  return objects && is_shown(objects, id);
}

const json_t *abx__mount_git_hidden_entries(abx__mount_git *git, const char *folder,
                                            const char *pack) {
  abx__hidden_objects *objects = strchr(pack, '/') ? NULL : objects_of(git, folder);
  if (objects && !json_object_get(objects->packs, pack)) search_repository(git, objects);
  if (!objects || objects->unknown) return NULL;
  if (json_is_null(json_object_get(objects->packs, pack)))
    json_object_set_new_nocheck(objects->packs, pack, list_hidden_entries(objects, pack));
  const json_t *entries = json_object_get(objects->packs, pack);
  return json_is_array(entries) ? entries : NULL;
}
