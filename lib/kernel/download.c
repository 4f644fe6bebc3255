/* Downloads the distribution's kernel without installing it. apt checks the packages'
 * signatures. */
#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/text.h"
#include "image/apt.h"
#include "image/tar.h"
#include "kernel/source.h"
#include "loop/child.h"
#include "os/arch.h"

enum {
  MAX_PACKAGES = 6,
  BLOCK = 64 * 1024,
  QUERY_TIMEOUT_MS = 120 * 1000,
  DOWNLOAD_TIMEOUT_MS = 30 * 60 * 1000,
};

/* ---- Asking apt ---- */

/* A command whose last words are package names. */
typedef struct package_command {
  const char *argv[3 + MAX_PACKAGES + 1];
  size_t count;
} package_command;

/* The parts of one release, as against firmware, extra modules and tools. */
static bool is_kernel_package(const char *name) {
  static const char *const kinds[] = {"linux-image-", "linux-binary-", "linux-modules-"};
  for (size_t i = 0; i < ABX__COUNT(kinds); i++)
    if (abx__starts_with(name, kinds[i]) && isdigit((unsigned char)name[strlen(kinds[i])]))
      return true;
  return false;
}

/* Adds the kernel packages that `query` names as dependencies. They point into `answer`. */
static int add_dependencies(abx__job *job, const char *const *query, abx__buf *answer,
                            package_command *to, abx__error *error) {
  ABX__TRY(abx__apt_run(job, query, NULL, QUERY_TIMEOUT_MS, answer, error));
  char *rest = NULL, *line = answer->len ? strtok_r((char *)answer->data, "\n", &rest) : NULL;
  for (; line && to->count + 1 < ABX__COUNT(to->argv); line = strtok_r(NULL, "\n", &rest)) {
    const char *name = strstr(line, "Depends: ");
    if (name && is_kernel_package(name + strlen("Depends: ")))
      to->argv[to->count++] = name + strlen("Depends: ");
  }
  return 0;
}

/* Debian and Ubuntu each know one of the two names. Ubuntu's image leaves its modules to a further
 * package. */
static int download(abx__job *job, const char *folder, char package[PATH_MAX], abx__error *error) {
  const char *query[] = {"apt-cache",           "depends",
                         "--important",         ("linux-image-cloud-" ABX__ARCH_DEBIAN),
                         "linux-image-virtual", NULL};
  package_command get = {.argv = {"apt-get", "download", "--quiet"}, .count = 3};
  abx__buf images = {0}, parts = {0};
  int rc = add_dependencies(job, query, &images, &get, error);
  if (rc == 0 && get.count == 3) rc = abx__fail(error, ABX_ENOENT, "apt knows of no kernel");
  if (rc == 0) rc = abx__path(package, error, "%s", get.argv[3]);
  if (rc == 0) {
    query[3] = package;
    query[4] = NULL;
    rc = add_dependencies(job, query, &parts, &get, error);
  }
  if (rc == 0) {
    abx__job_notice(job, "kernel", "downloading the kernel %s, once", ABX__SHOWN(package));
    rc = abx__apt_run(job, get.argv, folder, DOWNLOAD_TIMEOUT_MS, NULL, error);
  }
  abx__buf_free(&images);
  abx__buf_free(&parts);
  return rc;
}

/* ---- Reading a package ---- */

/* Where a file of a package goes beneath our folder: `*within`, then the result. NULL: nowhere. */
static const char *destination(const char *path, const char **within) {
  *within = "";
  if (abx__starts_with(path, "./")) path += strlen("./");
  if (abx__starts_with(path, "boot/vmlinuz-")) return "vmlinuz";
  if (abx__starts_with(path, "usr/")) path += strlen("usr/");
  if (!abx__starts_with(path, "lib/modules/") || strstr(path, "/../")) return NULL;
  const char *after_release = strchr(path + strlen("lib/modules/"), '/');
  if (after_release && strcmp(after_release, "/vmlinuz") == 0) return "vmlinuz";
  *within = "modules";
  return after_release;
}

static int save_file(abx__tar *tar, char *path, abx__error *error) {
  char *slash = strrchr(path, '/');
  *slash = '\0';
  ABX__TRY(abx__make_folders(path, 0700, error));
  *slash = '/';
  int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
  if (fd < 0) return abx__fail_errno(error, "cannot write %s", ABX__SHOWN(path));
  abx__file_sink sink = {fd, "cannot write a file of the kernel"};
  char block[BLOCK];
  int rc = 0;
  for (ssize_t count; rc == 0 && (count = abx__tar_read(tar, block, sizeof block, error));)
    rc = count < 0 ? (int)count : abx__file_sink_write(&sink, block, (size_t)count, error);
  close(fd);
  return rc;
}

/* Only regular files are made, so no path can lead out through a link. */
static int save_files(abx__job *job, abx__tar *tar, const char *folder, abx__error *error) {
  int rc;
  for (uint64_t count = 0; (rc = abx__tar_next(tar, error)) > 0;) {
    const char *within, *rest = destination(tar->entry.path, &within);
    if (!rest || !S_ISREG(tar->entry.mode) || tar->entry.same_as) continue;
    char path[PATH_MAX];
    ABX__TRY(abx__path(path, error, "%s/%s%s", folder, within, rest));
    ABX__TRY(save_file(tar, path, error));
    abx__job_progress(job, "unpacking the kernel", ++count, 0, "files");
  }
  return rc;
}

int abx__kernel_extract(abx__job *job, const char *deb, const char *folder, abx__error *error) {
  abx__tar tar;
  int rc = abx__tar_open(&tar, job, deb, ABX__TAR_IN_DEB, error);
  if (rc == 0) rc = save_files(job, &tar, folder, error);
  abx__tar_close(&tar);
  if (rc == 0 || rc == ABX_ECANCELED) return rc;
  return abx__fail(error, rc, "cannot unpack the kernel's package: %s", error->text);
}

static int is_package(const struct dirent *entry) { return abx__ends_with(entry->d_name, ".deb"); }

int abx__kernel_download(abx__job *job, const char *folder, char package[PATH_MAX],
                         abx__error *error) {
  ABX__TRY(download(job, folder, package, error));
  struct dirent **entries = NULL;
  int count = scandir(folder, &entries, is_package, alphasort);
  int rc = count < 0 ? abx__fail_errno(error, "cannot read %s", ABX__SHOWN(folder)) : 0;
  for (int i = 0; i < count; i++) {
    char deb[PATH_MAX];
    if (rc == 0) rc = abx__path(deb, error, "%s/%s", folder, entries[i]->d_name);
    if (rc == 0) rc = abx__kernel_extract(job, deb, folder, error);
    if (rc == 0) unlink(deb);
    free(entries[i]);
  }
  free(entries);
  return rc;
}
