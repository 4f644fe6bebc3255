/* Resolves a policy's `image` to a stored image, and pins the box to it. */
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "box/parts/image.h"
#include "box/parts/image_builder.h"
#include "core/text.h"
#include "image/debian.h"
#include "image/oci/import.h"
#include "policy/load/load.h"

#define DEBIAN "debian"
/* Not debian:latest, which is whatever a pull or a FROM has brought. */
#define DEBIAN_PLAIN "debian:agentbox"
#define DEBIAN_WITH_DOCKER "debian:agentbox-docker"

enum { PIN_VERSION = 1 };

static int pin_path(const abx_box *box, char out[PATH_MAX], abx__error *error) {
  return abx__path(out, error, "%s/" ABX__IMAGE_PIN_FILE, box->folder);
}

/* Leaves `*pin` NULL if there is none. */
static int load_pin(const abx_box *box, json_t **pin, abx__error *error) {
  char path[PATH_MAX];
  *pin = NULL;
  ABX__TRY(pin_path(box, path, error));
  int rc = abx__json_load(path, PIN_VERSION, pin, error);
  return rc == ABX_ENOENT ? 0 : rc;
}

static int save_pin(const abx_box *box, const json_t *old, abx__error *error) {
  const struct abx__image_state *self = box->image;
  char path[PATH_MAX];
  ABX__TRY(pin_path(box, path, error));
  json_t *pin = json_pack("{si sO sO sI sI}", "version", PIN_VERSION, "id",
                          json_object_get(self->record, "id"), "image",
                          json_object_get(box->settings.document, "image"), "uid",
                          (json_int_t)self->user.uid, "gid", (json_int_t)self->user.gid);
  int rc = json_equal(pin, old) ? 0 : abx__json_save(path, pin, PIN_VERSION, true, error);
  json_decref(pin);
  return rc;
}

bool abx__box_pinned_user(const abx_box *box, abx__account *account) {
  json_t *pin;
  if (load_pin(box, &pin, NULL) < 0 || !pin) return false;
  *account = (abx__account){"", "/", (uint32_t)abx__json_int(pin, "uid", 0),
                            (uint32_t)abx__json_int(pin, "gid", 0)};
  json_decref(pin);
  return true;
}

/* A layout or an archive is imported again only when it has changed. */
static int import_path(abx__image_store *store, const char *path, json_t **image,
                       abx__error *error) {
  char index[PATH_MAX], facts[256], key[ABX__HASH_HEX_SIZE], name[256];
  struct stat info;
  ABX__TRY(abx__path(index, error, "%s/index.json", path));
  if (stat(index, &info) != 0 && stat(path, &info) != 0)
    return abx__fail_errno(error, "cannot read the image %s", ABX__SHOWN(path));
  snprintf(facts, sizeof facts, "import %ju %ju %jd %jd.%ld", (uintmax_t)info.st_dev,
           (uintmax_t)info.st_ino, (intmax_t)info.st_size, (intmax_t)info.st_ctim.tv_sec,
           info.st_ctim.tv_nsec);
  abx__hash_hex(facts, strlen(facts), key);
  if (abx__images_recall(store, key, image, NULL) == 0) return 0;
  ABX__TRY(abx__image_import(store, path, name, image, error));
  return abx__images_remember(store, key, *image, error);
}

static abx__build_spec build_spec(const abx_box *box) {
  return (abx__build_spec){.config = box->config, .policy = box->policy, .is_for_box = true};
}

static int build(abx_box *box, abx__image_store *store, json_t **image, abx__error *error) {
  const abx__image_settings *setting = &box->settings.image;
  const abx__buf *trusted = abx__policy_dockerfile(box->policy);
  abx__build_spec spec = build_spec(box);
  spec.context = setting->context;
  spec.dockerfile = setting->dockerfile;
  spec.text = trusted->len ? (const char *)trusted->data : "";
  spec.text_len = trusted->len;
  spec.args = setting->args;
  spec.target = setting->target;
  return box->wiring->builder->build(box->ctx, store, &spec, image, error);
}

static int install_docker(abx_box *box, abx__image_store *store, json_t **image,
                          abx__error *error) {
  static const char text[] = "FROM " ABX__DEBIAN_TO_PULL
                             "\nRUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get "
                             "install -y --no-install-recommends " ABX__DOCKER_PACKAGES
                             " '" ABX__DOCKER_EXTRAS "' && apt-get clean\n";
  char dockerfile[PATH_MAX];
  ABX__TRY(abx__path(dockerfile, error, "%s/Dockerfile", box->folder));
  abx__build_spec spec = build_spec(box);
  spec.context = box->folder; /* nothing is copied from it */
  spec.dockerfile = dockerfile;
  spec.text = text;
  spec.text_len = sizeof text - 1;
  return box->wiring->builder->build(box->ctx, store, &spec, image, error);
}

static int obtain_debian(abx_box *box, abx__image_store *store, json_t **image, abx__error *error) {
  bool with_docker = box->settings.docker;
  const char *name = with_docker ? DEBIAN_WITH_DOCKER : DEBIAN_PLAIN;
  int rc = abx__images_find(store, name, image, error);
  if (rc != ABX_ENOENT) return rc;
  if (box->settings.offline)
    return abx__fail(error, rc, "%s is not here and the policy is offline; run it once without",
                     name);
  rc = abx__debian_bootstrap(store, with_docker, image, error);
  if (rc == ABX_ENOTSUP) {
    abx__job_notice(store->job, "image", "pulling %s, since Debian cannot be made here: %s",
                    ABX__DEBIAN_TO_PULL, error->text);
    rc = with_docker ? install_docker(box, store, image, error)
                     : abx__images_obtain(box->ctx, store, box->policy, ABX__DEBIAN_TO_PULL, false,
                                          image, error);
  }
  return rc < 0 ? rc : abx__images_name(store, name, *image, error);
}

static bool is_debian(const abx_box *box) {
  const char *name = box->settings.image.name;
  return name && strcasecmp(name, DEBIAN) == 0;
}

static int obtain(abx_box *box, abx__image_store *store, json_t **image, abx__error *error) {
  const char *name = box->settings.image.name;
  if (!name) return build(box, store, image, error);
  if (is_debian(box)) return obtain_debian(box, store, image, error);
  if (name[0] == '/') return import_path(store, name, image, error);
  return abx__images_obtain(box->ctx, store, box->policy, name, false, image, error);
}

/* Images that are made for devcontainers name their user in a label: an object, or a list of them
 * of which the last counts. For the caller to release; NULL if there is none. */
static json_t *labelled_user(const json_t *config) {
  static const char *const keys[] = {"remoteUser", "containerUser"};
  const char *label = abx__json_string(json_object_get(config, "Labels"), "devcontainer.metadata");
  json_t *entries = label ? abx__json_parse(label, strlen(label), NULL) : NULL, *user = NULL;
  if (json_is_object(entries)) entries = json_pack("[o]", entries);
  for (size_t k = 0; k < ABX__COUNT(keys); k++)
    for (size_t i = json_array_size(entries); !user && i-- > 0;) {
      const char *name = abx__json_string(json_array_get(entries, i), keys[k]);
      if (name && *name) user = abx__json_text(name);
    }
  json_decref(entries);
  return user;
}

static int find_user(abx_box *box, abx__error *error) {
  const json_t *config = json_object_get(json_object_get(box->image->record, "config"), "config");
  const char *user = box->settings.user;
  json_t *labelled = box->settings.has_devcontainer ? labelled_user(config) : NULL;
  if (!user) user = json_string_value(labelled);
  if (!user) user = is_debian(box) ? "agent" : abx__json_string(config, "User");
  int rc = abx__stored_user_find(box->image->disk, user, &box->image->user, error);
  json_decref(labelled);
  return rc;
}

static int open_stored(abx_box *box, abx__image_store *store, const json_t *pin,
                       abx__error *error) {
  struct abx__image_state *self = box->image;
  const char *id = abx__json_string(pin, "id");
  char path[PATH_MAX];
  ABX__TRY(id ? abx__images_find(store, id, &self->record, error)
              : obtain(box, store, &self->record, error));
  ABX__TRY(abx__images_disk(store, self->record, path, error));
  ABX__TRY(abx__image_disk_open(path, &self->disk, error));
  ABX__TRY(find_user(box, error));
  ABX__TRY(self->disk_index = abx__plan_disk(&box->plan, path, true, NULL, error));
  return save_pin(box, pin, error); /* while the store is open, so before any prune */
}

/* The layer holds changes to one image, and would make a muddle of another. */
static int check_same_image(const abx_box *box, const json_t *pin, abx__error *error) {
  char layer[PATH_MAX];
  ABX__TRY(abx__path(layer, error, "%s/" ABX__LAYER_FILE, box->folder));
  if (pin ? json_equal(json_object_get(pin, "image"),
                       json_object_get(box->settings.document, "image"))
          : box->image->built_in || access(layer, F_OK) != 0)
    return 0;
  return abx__fail(error, ABX_EINVAL,
                   "box %s was made from another image; go back to that one, or start a new box",
                   box->name);
}

int abx__box_choose_image(abx_box *box, abx__job *job, abx__error *error) {
  json_t *pin;
  box->image->built_in = abx__image_built_in(box->settings.image.name);
  ABX__TRY(load_pin(box, &pin, error));
  int rc = check_same_image(box, pin, error);
  if (rc == 0 && !box->image->built_in) {
    abx__image_store store;
    rc = abx__images_open(box->ctx, job, &store, error);
    if (rc == 0) rc = open_stored(box, &store, pin, error);
    abx__images_close(&store);
  }
  json_decref(pin);
  return rc;
}
