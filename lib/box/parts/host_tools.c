/* Lays the user's toolchains into the `host` image. As part of the image they cost the guest no
 * mount, and the box's layer makes them writable without the host ever seeing a change. */
#include "box/parts/host_tools.h"

#include "box/parts/image.h"

json_t *abx__host_tools_of(const abx_box *box) {
  const abx__image *image = box->image->built_in;
  bool applies = image && image->has_host_tools && !box->settings.untrusted &&
                 box->purpose & (ABX__FOR_RUN | ABX__FOR_SETUP);
  return applies ? box->settings.host_tools : NULL;
}

static bool is_systems(const char *path) {
  return abx__path_within(path, "/etc") || abx__path_within(path, "/var/lib");
}

static void give_to_user(abx__vfs_entry *entry, const abx__account *account) {
  if (!entry) return;
  entry->uid = account->uid;
  entry->gid = account->gid;
}

/* Tools write beside their programs, so the folders above them are the user's too. */
static void make_folders_above(abx__vfs *tree, char *path, const abx__account *account) {
  for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    if (abx__vfs_is_free(tree, path)) give_to_user(abx__vfs_folder(tree, path, 0755), account);
    *slash = '/';
  }
}

static abx__vfs_entry *add(abx__vfs *tree, const char *path, const json_t *file) {
  const json_t *text = json_object_get(file, "text");
  const char *from = abx__json_string(file, "from"), *link = abx__json_string(file, "link");
  if (text) return abx__vfs_file(tree, path, json_string_value(text), json_string_length(text));
  if (link) return abx__vfs_link(tree, path, link);
  return from ? abx__vfs_host(tree, path, from) : abx__vfs_hide(tree, path);
}

/* The paths are sorted, so a folder comes before what is hidden in it. */
void abx__host_tools_add(const abx_box *box, abx__vfs *tree) {
  const abx__account *account = &box->image->account;
  char path[PATH_MAX];
  const char *at;
  json_t *file;
  json_object_foreach(json_object_get(abx__host_tools_of(box), "files"), at, file) {
    if (abx__guest_path(path, at, account->home, &(abx__error){0}) < 0 ||
        !abx__vfs_is_free(tree, path))
      continue;
    if (!is_systems(path)) make_folders_above(tree, path, account);
    abx__vfs_entry *added = add(tree, path, file);
    if (!added || is_systems(path)) continue;
    added->is_personal = true;
    give_to_user(added, account);
  }
}
