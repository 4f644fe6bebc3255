/* Makes the `host` image from the host's /usr, and from the parts of its /etc that describe the
 * installed software. */
#include <glob.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fs.h"
#include "image/host_packages.h"
#include "image/image.h"

enum { LAST_SYSTEM_ID = 999 };

/* Programs generate these as packages are installed, so no checksum vouches for them. Nothing here
 * may be a place where a site keeps passwords, tokens or its own addresses. */
// clang-format off
static const char *const generated[] = {
    "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/var/lib/dpkg", "/var/lib/texmf",
    "/var/lib/xml-core", "/var/lib/sgml-base",
    "/etc/ld.so.cache", "/etc/ld.so.conf", "/etc/ld.so.conf.d", "/etc/os-release", "/etc/localtime",
    "/etc/timezone", "/etc/default/locale", "/etc/locale.gen", "/etc/inputrc", "/etc/papersize",
    "/etc/xml", "/etc/sgml", "/etc/texmf", "/etc/ca-certificates.conf", "/etc/python3/debian_config",
    "/etc/R/Renviron", "/etc/dotnet", "/etc/php/*/mods-available", "/etc/php/*/cli/conf.d",
    /* Installers edit these, and their programs cannot start without them. */
    "/etc/java*/security", "/etc/java*/*.cfg", "/etc/R/Makeconf", "/etc/R/ldpaths",
    "/etc/fonts/fonts.conf",
};
/* Without dpkg nothing says how a file was shipped, so only those that describe software go in. */
static const char *const without_dpkg[] = {
    "/etc/lsb-release", "/etc/fedora-release", "/etc/redhat-release", "/etc/arch-release",
    "/etc/protocols", "/etc/services", "/etc/rpc", "/etc/ethertypes", "/etc/netconfig",
    "/etc/mime.types", "/etc/magic", "/etc/magic.mime", "/etc/locale.alias", "/etc/terminfo",
    "/etc/login.defs", "/etc/manpath.config", "/etc/man_db.conf", "/etc/groff", "/etc/fonts",
    "/etc/mke2fs.conf", "/etc/iproute2", "/etc/vim/vimrc", "/etc/ssl/openssl.cnf",
    "/etc/pki/tls/openssl.cnf", "/etc/crypto-policies", "/etc/gnutls/config", "/etc/maven/m2.conf",
    "/etc/maven/logging", "/etc/m2.conf", "/etc/R/Makeconf", "/etc/R/ldpaths", "/etc/R/javaconf",
    "/etc/R/repositories", "/etc/mono/config", "/etc/java*", "/etc/python3*", "/etc/ImageMagick-*",
};
static const char *const links_only[] = {"/etc/alternatives", "/etc/ssl/certs"};
static const char *const hidden[] = {"/usr/etc", "/usr/src", "/usr/local/etc", "/usr/local/src"};
// clang-format on

/* A link stays a link, so it cannot bring in a file that is not listed. The server judges an entry
 * by its own mode, so the folders above it are judged here. */
static abx__vfs_entry *show(abx__vfs *tree, const char *path) {
  char text[PATH_MAX];
  if (!abx__is_reachable_by_all(path)) return NULL;
  ssize_t len = readlink(path, text, sizeof text - 1);
  if (len < 0) return abx__vfs_host(tree, path, path);
  text[len] = '\0';
  return abx__vfs_link(tree, path, text);
}

static void show_matches(abx__vfs *tree, const char *const *patterns, size_t count) {
  for (size_t i = 0; i < count; i++) {
    glob_t found = {0};
    if (glob(patterns[i], GLOB_NOSORT, NULL, &found) == 0)
      for (size_t j = 0; j < found.gl_pathc; j++) show(tree, found.gl_pathv[j]);
    globfree(&found);
  }
}

static int fill(abx__vfs *tree, bool is_resident, abx__error *error) {
  (void)is_resident;
  if (!abx__vfs_host(tree, "/usr", "/usr") || access("/bin/sh", X_OK) != 0)
    return abx__fail(error, ABX_ENOTSUP, "this host has no /usr with a shell; use --image busybox");
  for (size_t i = 0; i < ABX__COUNT(hidden); i++) abx__vfs_hide(tree, hidden[i]);
  show_matches(tree, generated, ABX__COUNT(generated));
  if (!abx__host_has_dpkg()) show_matches(tree, without_dpkg, ABX__COUNT(without_dpkg));
  for (size_t i = 0; i < ABX__COUNT(links_only); i++) {
    abx__vfs_entry *folder = abx__vfs_host(tree, links_only[i], links_only[i]);
    if (folder) folder->links_only = true;
  }
  return 0;
}

/* Packages own files as their system accounts, and dpkg refuses to run if it cannot find one. Only
 * names and numbers are taken, and none of a person. */
static void add_system_accounts(abx__vfs *tree, const char *path, bool are_users) {
  const abx__vfs_entry *own =
      abx__vfs_child(abx__vfs_child(tree->root, "etc"), strrchr(path, '/') + 1);
  abx__buf theirs = {0}, text = {0};
  char mark[PATH_MAX];
  if (!own) return;
  abx__buf_add(&text, own->data, own->len);
  abx__read_file(path, &theirs, &(abx__error){0});
  for (char *rest = (char *)theirs.data, *line; !text.bad && (line = strsep(&rest, "\n"));) {
    const char *fields[6];
    for (size_t i = 0; i < ABX__COUNT(fields); i++) fields[i] = line ? strsep(&line, ":") : "";
    unsigned long id = strtoul(fields[2], NULL, 10), group = strtoul(fields[3], NULL, 10);
    if (id == 0 || id > LAST_SYSTEM_ID || abx__path(mark, NULL, "\n%s:", fields[0]) < 0 ||
        strstr((char *)text.data, mark))
      continue;
    if (are_users)
      abx__buf_printf(&text, "%s:*:%lu:%lu::%s:/usr/sbin/nologin\n", fields[0], id, group,
                      abx__path_within(fields[5], "/var") ? fields[5] : "/nonexistent");
    else
      abx__buf_printf(&text, "%s:x:%lu:\n", fields[0], id);
  }
  abx__buf_free(&theirs);
  abx__vfs_buf(tree, path, &text);
}

static int complete(abx__vfs *tree, const char *cache, abx__error *error) {
  /* The host's own may name its directory servers. */
  static const char *const pam[][2] = {
      {"/etc/pam.d/common-auth", "auth required pam_unix.so nullok\n"},
      {"/etc/pam.d/common-account", "account required pam_permit.so\n"},
      {"/etc/pam.d/common-password", "password required pam_unix.so\n"},
      {"/etc/pam.d/common-session", "session required pam_permit.so\n"},
      {"/etc/pam.d/common-session-noninteractive", "session required pam_permit.so\n"}};
  if (!abx__host_has_dpkg()) return 0;
  for (size_t i = 0; i < ABX__COUNT(pam); i++) abx__vfs_text(tree, pam[i][0], pam[i][1]);
  /* As in containers, an install does not wait for the disk, and starts no service. */
  abx__vfs_text(tree, "/etc/dpkg/dpkg.cfg.d/agentbox", "force-unsafe-io\n");
  static const char no_services[] = "#!/bin/sh\nexit 101\n";
  abx__vfs_borrowed(tree, "/usr/sbin/policy-rc.d", no_services, strlen(no_services), 0755);
  add_system_accounts(tree, "/etc/passwd", true);
  add_system_accounts(tree, "/etc/group", false);
  return abx__host_add_shipped(tree, cache, error);
}

static const char *shell(void) { return access("/bin/bash", X_OK) == 0 ? "/bin/bash" : "/bin/sh"; }

const abx__image abx__host_image = {
    .name = "host", .fill = fill, .complete = complete, .shell = shell, .has_host_tools = true};
