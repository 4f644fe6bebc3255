/* Makes the `host` image from the host's /usr, and from the parts of its /etc that describe the
 * installed software. */
#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fs.h"
#include "image/image.h"

/* Nothing here may be a place where a site keeps passwords, tokens or its own addresses. So there
 * is no gitconfig, npmrc, pip.conf, Maven settings.xml, apt sources, profile or environment. */
// clang-format off
static const char *const shown[] = {
    "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32",
    "/etc/ld.so.cache", "/etc/ld.so.conf", "/etc/ld.so.conf.d",
    "/etc/os-release", "/etc/lsb-release", "/etc/debian_version", "/etc/fedora-release",
    "/etc/redhat-release", "/etc/arch-release",
    "/etc/protocols", "/etc/services", "/etc/rpc", "/etc/ethertypes", "/etc/netconfig",
    "/etc/mime.types", "/etc/magic", "/etc/magic.mime", "/etc/locale.alias", "/etc/localtime",
    "/etc/timezone", "/etc/terminfo", "/etc/inputrc", "/etc/login.defs", "/etc/manpath.config",
    "/etc/man_db.conf", "/etc/groff", "/etc/fonts", "/etc/xml", "/etc/sgml", "/etc/papersize",
    "/etc/mke2fs.conf", "/etc/iproute2", "/etc/vim/vimrc", "/etc/vim/vimrc.tiny",
    "/etc/ssl/openssl.cnf", "/etc/pki/tls/openssl.cnf", "/etc/crypto-policies", "/etc/gnutls/config",
    "/etc/maven/m2.conf", "/etc/maven/logging", "/etc/m2.conf", "/etc/texmf", "/var/lib/texmf",
    "/etc/R/Makeconf", "/etc/R/Renviron", "/etc/R/ldpaths", "/etc/R/javaconf", "/etc/R/repositories",
    "/etc/dotnet", "/etc/mono/config",
};
static const char *const shown_patterns[] = {
    "/etc/java*", "/etc/python3*", "/etc/ImageMagick-*", "/etc/php/*/mods-available",
    "/etc/php/*/cli/conf.d",
};
static const char *const links_only[] = {"/etc/alternatives", "/etc/ssl/certs"};
static const char *const hidden[] = {"/usr/etc", "/usr/src", "/usr/local/etc", "/usr/local/src"};
// clang-format on

/* The server judges an entry by its own mode, so the folders above it are judged here. */
static bool is_reachable_by_all(const char *path) {
  char above[PATH_MAX];
  struct stat info;
  for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/'))
    if (abx__path(above, NULL, "%.*s", (int)(slash - path), path) < 0 || stat(above, &info) != 0 ||
        !(info.st_mode & S_IXOTH))
      return false;
  return true;
}

/* A link stays a link, so it cannot bring in a file that is not listed. */
static abx__vfs_entry *show(abx__vfs *tree, const char *path) {
  char text[PATH_MAX];
  if (!is_reachable_by_all(path)) return NULL;
  ssize_t len = readlink(path, text, sizeof text - 1);
  if (len < 0) return abx__vfs_host(tree, path, path);
  text[len] = '\0';
  return abx__vfs_link(tree, path, text);
}

static int fill(abx__vfs *tree, bool is_resident, abx__error *error) {
  (void)is_resident;
  if (!abx__vfs_host(tree, "/usr", "/usr") || access("/bin/sh", X_OK) != 0)
    return abx__fail(error, ABX_ENOTSUP, "this host has no /usr with a shell; use --image busybox");
  for (size_t i = 0; i < ABX__COUNT(hidden); i++) abx__vfs_hide(tree, hidden[i]);
  for (size_t i = 0; i < ABX__COUNT(shown); i++) show(tree, shown[i]);
  for (size_t i = 0; i < ABX__COUNT(shown_patterns); i++) {
    glob_t found = {0};
    if (glob(shown_patterns[i], GLOB_NOSORT, NULL, &found) == 0)
      for (size_t j = 0; j < found.gl_pathc; j++) show(tree, found.gl_pathv[j]);
    globfree(&found);
  }
  for (size_t i = 0; i < ABX__COUNT(links_only); i++) {
    abx__vfs_entry *folder = abx__vfs_host(tree, links_only[i], links_only[i]);
    if (folder) folder->links_only = true;
  }
  return 0;
}

static const char *shell(void) { return access("/bin/bash", X_OK) == 0 ? "/bin/bash" : "/bin/sh"; }

const abx__image abx__host_image = {
    .name = "host", .fill = fill, .shell = shell, .has_host_tools = true};
