/* Reads the files behind an `image` that is a table: devcontainer.json, a Dockerfile and its ignore
 * list.
 *
 * Each becomes a layer, so it needs trust, is hashed and counts as a risk as a policy file does.
 * They are read once: the bytes that were trusted are the bytes that are used. */
#include <dirent.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "policy/load/devcontainer.h"
#include "policy/state.h"

typedef struct reading {
  abx__policy *policy;
  const abx__file_reader *files;
  abx__layer *naming; /* the layer whose `image` counts */
  const char *project;
  abx__error *error;
} reading;

/* Just before the layer that names the image, so that layer and later ones override it. */
static int add_file(const reading *in, const char *path, abx__layer **out) {
  abx__list *layers = &in->policy->layers, later = {0};
  abx__layer *layer = *out = calloc(1, sizeof *layer);
  if (!layer) return abx__fail_memory(in->error);
  for (abx__node *node = &in->naming->node, *next; node; node = next) {
    next = node->next;
    abx__list_remove(node);
    abx__list_append(&later, node);
  }
  abx__list_append(layers, &layer->node);
  for (abx__node *node; (node = abx__list_pop(&later));) abx__list_append(layers, node);
  if (!(layer->origin = strdup(path))) return abx__fail_memory(in->error);
  return in->files->read(in->files->user, path, &layer->source, &layer->file);
}

static int add_dockerfile(const reading *in, json_t *image) {
  const char *dockerfile = abx__json_string(image, "dockerfile");
  char ignored[PATH_MAX];
  abx__layer *layer;
  json_t *folder = abx__json_bytes(dockerfile, (size_t)(strrchr(dockerfile, '/') - dockerfile));
  if (json_object_get(image, "context"))
    json_decref(folder);
  else if (json_object_set_new(image, "context", folder) < 0)
    return abx__fail_memory(in->error);
  ABX__TRY(add_file(in, dockerfile, &layer));
  in->policy->dockerfile = &layer->source;
  ABX__TRY(abx__path(ignored, in->error, "%s.dockerignore", dockerfile));
  if (access(ignored, F_OK) != 0)
    ABX__TRY(abx__path(ignored, in->error, "%s/.dockerignore", abx__json_string(image, "context")));
  return access(ignored, F_OK) == 0 ? add_file(in, ignored, &layer) : 0;
}

/* A project with several configurations keeps each in a folder of .devcontainer. */
static int find_in_subfolder(const reading *in, char out[PATH_MAX]) {
  char path[PATH_MAX];
  size_t count = 0;
  ABX__TRY(abx__path(path, in->error, "%s/.devcontainer", in->project));
  DIR *folder = opendir(path);
  if (!folder) return ABX_ENOENT;
  for (const struct dirent *entry; (entry = readdir(folder));) {
    if (entry->d_name[0] == '.' ||
        abx__path(path, NULL, "%s/.devcontainer/%s/devcontainer.json", in->project, entry->d_name) <
            0 ||
        access(path, F_OK) != 0)
      continue;
    memcpy(out, path, strlen(path) + 1);
    count++;
  }
  closedir(folder);
  if (count < 2) return count ? 0 : ABX_ENOENT;
  return abx__fail(in->error, ABX_EINVAL,
                   "the project has %zu devcontainers; name one in the policy, as in image = { "
                   "devcontainer = \"%s\" }",
                   count, ABX__SHOWN(out + strlen(in->project) + 1));
}

static int find_devcontainer(const reading *in, char out[PATH_MAX]) {
  static const char *const places[] = {".devcontainer/devcontainer.json", ".devcontainer.json"};
  for (size_t i = 0; i < ABX__COUNT(places); i++) {
    ABX__TRY(abx__path(out, in->error, "%s/%s", in->project, places[i]));
    if (access(out, F_OK) == 0) return 0;
  }
  int rc = find_in_subfolder(in, out);
  if (rc != ABX_ENOENT) return rc;
  return abx__fail(in->error, ABX_ENOENT, "%s has neither %s nor %s", ABX__SHOWN(in->project),
                   places[0], places[1]);
}

/* A devcontainer cannot have other folders of the host copied into the image. */
static int settle_path(const reading *in, const abx__layer *layer, json_t *image, const char *key) {
  const char *given = abx__json_string(image, key);
  char path[PATH_MAX], real[PATH_MAX], project[PATH_MAX];
  if (!given) given = ".";
  ABX__TRY(abx__path(path, in->error, "%s/%s",
                     *given == '/' ? "" : abx__json_string(layer->file, "folder"), given));
  if (!realpath(path, real) || !realpath(in->project, project))
    return abx__fail_errno(in->error, "%s: cannot find its %s, %s", ABX__SHOWN(layer->origin), key,
                           ABX__SHOWN(given));
  if (!abx__path_within(real, project))
    return abx__fail(in->error, ABX_EPOLICY,
                     "%s: its %s, %s, is outside the project; only a policy can name that",
                     ABX__SHOWN(layer->origin), key, ABX__SHOWN(given));
  return json_object_set_new(image, key, abx__json_text(real)) ? abx__fail_memory(in->error) : 0;
}

static int obey(const reading *in, abx__layer *layer, json_t *found) {
  json_t *image = json_object_get(found, "image");
  ABX__TRY(abx__layer_check(layer, json_object_get(found, "policy"), "/", in->error));
  if (json_object_set(layer->table, "devcontainer", json_object_get(found, "rest")) < 0 ||
      json_object_set(in->naming->table, "image", image) < 0)
    return abx__fail_memory(in->error);
  if (!json_is_object(image)) return 0;
  ABX__TRY(settle_path(in, layer, image, "dockerfile"));
  ABX__TRY(settle_path(in, layer, image, "context"));
  return add_dockerfile(in, image);
}

static int add_devcontainer(const reading *in, const char *named) {
  char path[PATH_MAX];
  abx__layer *layer;
  json_t *found = NULL;
  ABX__TRY(named ? abx__path(path, in->error, "%s", named) : find_devcontainer(in, path));
  ABX__TRY(add_file(in, path, &layer));
  abx__buf bytes = layer->source;
  layer->source = (abx__buf){0};
  int rc = abx__layer_decode(layer, bytes.data, bytes.len, in->error);
  if (rc == 0 && (rc = abx__devcontainer_read((const char *)layer->source.data, layer->source.len,
                                              in->project, &found, in->error)) < 0)
    abx__fail(in->error, rc, "%s: %s", ABX__SHOWN(path), in->error->text);
  abx__buf_free(&bytes);
  abx__buf_free(&layer->source); /* it is not Lua, so no line can be found in it */
  if (rc == 0) rc = obey(in, layer, found);
  json_decref(found);
  return rc;
}

int abx__policy_read_build_files(abx__policy *policy, const char *project,
                                 const abx__file_reader *files, abx__error *error) {
  reading in = {policy, files, .project = project, .error = error};
  json_t *image = NULL;
  for (abx__node *node = policy->layers.last; node && !image; node = node->previous) {
    in.naming = ABX__OWNER(node, abx__layer, node);
    image = json_object_get(in.naming->table, "image");
  }
  if (!json_is_object(image)) return 0;
  if (!in.project) in.project = in.naming->base ? in.naming->base : "/";
  return json_object_get(image, "dockerfile")
             ? add_dockerfile(&in, image)
             : add_devcontainer(&in, abx__json_string(image, "devcontainer"));
}

const abx__buf *abx__policy_dockerfile(const abx__policy *policy) { return policy->dockerfile; }
