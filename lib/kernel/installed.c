/* Finds the kernels that the distribution has installed on the host. Debian and Ubuntu keep the
 * image in /boot; Fedora and Arch keep one in the module tree. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "kernel/source.h"

static const char *const module_homes[] = {"lib/modules", "usr/lib/modules"};

static bool is_module_tree(const char *tree) {
  char path[PATH_MAX];
  return abx__path(path, NULL, "%s/modules.builtin", tree) == 0 && access(path, R_OK) == 0;
}

static bool find_tree_beneath(const char *root, const char *release, char tree[PATH_MAX]) {
  for (size_t i = 0; i < ABX__COUNT(module_homes); i++)
    if (abx__path(tree, NULL, "%s/%s/%s", root, module_homes[i], release) == 0 &&
        is_module_tree(tree))
      return true;
  return false;
}

bool abx__kernel_find_modules(const char *image, const char *release, char tree[PATH_MAX]) {
  char folder[PATH_MAX], parent[PATH_MAX];
  if (!realpath(image, folder)) return false;
  *strrchr(folder, '/') = '\0';
  if (abx__path(tree, NULL, "%s/modules", folder) == 0 && is_module_tree(tree)) return true;
  if (find_tree_beneath(folder, release, tree)) return true;
  if (abx__path(parent, NULL, "%s/..", folder) == 0 && find_tree_beneath(parent, release, tree))
    return true;
  if (abx__path(tree, NULL, "%s", folder) == 0 && is_module_tree(tree)) return true;
  return find_tree_beneath("", release, tree);
}

static bool find_release(const char *root, const char *release, char image[PATH_MAX]) {
  char tree[PATH_MAX];
  if (!find_tree_beneath(root, release, tree)) return false;
  if (abx__path(image, NULL, "%s/vmlinuz", tree) == 0 && access(image, R_OK) == 0) return true;
  return abx__path(image, NULL, "%s/boot/vmlinuz-%s", root, release) == 0 &&
         access(image, R_OK) == 0;
}

static bool find_newest(const char *root, const char *home, char image[PATH_MAX]) {
  char folder[PATH_MAX];
  struct dirent **entries = NULL;
  if (abx__path(folder, NULL, "%s/%s", root, home) < 0) return false;
  bool found = false;
  for (int i = scandir(folder, &entries, NULL, versionsort) - 1; i >= 0; i--) {
    found = found || find_release(root, entries[i]->d_name, image);
    free(entries[i]);
  }
  free(entries);
  return found;
}

bool abx__kernel_find_installed(const char *root, const char *running, char image[PATH_MAX]) {
  if (find_release(root, running, image)) return true;
  for (size_t i = 0; i < ABX__COUNT(module_homes); i++)
    if (find_newest(root, module_homes[i], image)) return true;
  return false;
}
