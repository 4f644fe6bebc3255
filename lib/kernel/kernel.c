/* Keeps guest kernels in the cache. A kernel is assembled in kernels/partial, under the cache's
 * lock, and appears by one rename. So finding a finished one takes no lock. */
#include "kernel/kernel.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>
#include <zlib.h>

#include "core/embedded.h"
#include "core/hash.h"
#include "core/shortage.h"
#include "core/text.h"
#include "kernel/format.h"
#include "kernel/initramfs.h"
#include "kernel/modules.h"
#include "kernel/source.h"
#include "loop/cache.h"
#include "loop/environment.h"
#include "loop/projects.h"
#include "os/arch.h"

#define CONFIGURED_PREFIX "configured-"
#define INITRAMFS_PREFIX "initramfs-"

enum { FORMAT = 1, KEPT_KERNELS = 3, KEPT_INITRAMFS = 8 };

typedef struct place {
  const char *configured, *busybox;
  char kernels[PATH_MAX], folder[PATH_MAX];
} place;

static int locate(const char *cache, const char *configured, place *at, abx__error *error) {
  const char *variable = getenv("AGENTBOX_KERNEL");
  if (!configured && variable && *variable && abx__from_project(variable))
    return abx__fail(error, ABX_EINVAL,
                     "$AGENTBOX_KERNEL must be an absolute path outside the project; to boot %s "
                     "all the same, give it as --kernel",
                     ABX__SHOWN(variable));
  if (!configured) configured = variable;
  at->configured = configured && *configured ? configured : NULL;
  ABX__TRY(abx__path(at->kernels, error, "%s/kernels", cache));
  if (!at->configured) return abx__path(at->folder, error, "%s/default", at->kernels);

  char path[PATH_MAX], stamp[PATH_MAX + 64], digest[ABX__HASH_HEX_SIZE];
  struct stat status;
  if (!realpath(configured, path) || stat(path, &status) < 0) {
    abx__fail_errno(error, "cannot read the kernel %s", ABX__SHOWN(configured));
    return abx__fail(error, ABX_EINVAL, "%s; check the kernel option and $AGENTBOX_KERNEL",
                     error->text);
  }
  if (!S_ISREG(status.st_mode))
    return abx__fail(error, ABX_EINVAL, "the kernel %s is not a file; name a vmlinuz or vmlinux",
                     ABX__SHOWN(configured));
  snprintf(stamp, sizeof stamp, "%s %jd %jd.%ld", path, (intmax_t)status.st_size,
           (intmax_t)status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
  abx__hash_hex(stamp, strlen(stamp), digest);
  return abx__path(at->folder, error, "%s/" CONFIGURED_PREFIX "%.16s", at->kernels, digest);
}

/* ---- Finding ---- */

static int describe(const place *at, const json_t *record, abx__kernel *out, abx__error *error) {
  const char *release = abx__json_string(record, "release");
  const char *source = abx__json_string(record, "source");
  char vmlinux[PATH_MAX], modules[PATH_MAX];
  struct stat status;
  ABX__TRY(abx__path(vmlinux, error, "%s/vmlinux", at->folder));
  ABX__TRY(abx__path(modules, error, "%s/modules", at->folder));
  if (!release || !source || !abx__json_string(record, "sha256") || stat(vmlinux, &status) < 0 ||
      status.st_size != abx__json_int(record, "size", -1) || access(modules, F_OK) < 0)
    return abx__fail(error, ABX_ENOENT, "the cached kernel is damaged");
  out->boot.vmlinux = strdup(vmlinux);
  out->boot.identity = strdup(abx__json_string(record, "sha256"));
  out->modules = strdup(modules);
  out->release = strdup(release);
  out->source = strdup(source);
  bool whole =
      out->boot.vmlinux && out->boot.identity && out->modules && out->release && out->source;
  return whole ? 0 : abx__fail_memory(error);
}

static int find_kernel(const place *at, abx__kernel *out, abx__error *error) {
  char path[PATH_MAX];
  json_t *record = NULL;
  abx__kernel_free(out);
  ABX__TRY(abx__path(path, error, "%s/kernel.json", at->folder));
  int rc = abx__json_load(path, FORMAT, &record, error);
  if (abx__is_shortage(rc)) return rc;
  if (rc < 0) return abx__fail(error, ABX_ENOENT, "there is no kernel in the cache yet");
  rc = describe(at, record, out, error);
  json_decref(record);
  return rc;
}

static abx__cur agent(void) {
  const abx__embedded *file = abx__embedded_find("guest");
  return abx__cur_of(file->start, (size_t)(file->end - file->start));
}

/* Names the initramfs. The sum is taken at each start, and has only to tell our builds apart. */
static int name_initramfs(const place *at, abx__kernel *kernel, abx__error *error) {
  abx__cur program = agent();
  struct stat busybox;
  char sum[96];
  int len = snprintf(sum, sizeof sum, "%08lx%zx",
                     crc32_z(ABX__INITRAMFS_REVISION, program.at, program.left), program.left);
  if (at->busybox && stat(at->busybox, &busybox) == 0)
    snprintf(sum + len, sizeof sum - (size_t)len, "-%jx-%jx", (uintmax_t)busybox.st_size,
             (uintmax_t)busybox.st_mtim.tv_sec);
  char *identity = abx__format("%s %s", kernel->boot.identity, sum);
  free(kernel->boot.identity);
  kernel->boot.identity = identity;
  kernel->boot.has_busybox = at->busybox != NULL;
  kernel->boot.initramfs = abx__format("%s/" INITRAMFS_PREFIX "%s", at->folder, sum);
  return identity && kernel->boot.initramfs ? 0 : abx__fail_memory(error);
}

static int find_both(const place *at, abx__kernel *out, abx__error *error) {
  ABX__TRY(find_kernel(at, out, error));
  ABX__TRY(name_initramfs(at, out, error));
  if (abx__initramfs_whole(out->boot.initramfs)) return 0;
  return abx__fail(error, ABX_ENOENT, "there is no initramfs in the cache yet");
}

/* ---- Making ---- */

static int save_vmlinux(const char *partial, const abx__buf *vmlinux, const char *release,
                        const char *source, abx__error *error) {
  char path[PATH_MAX], digest[ABX__HASH_HEX_SIZE];
  ABX__TRY(abx__path(path, error, "%s/vmlinux", partial));
  ABX__TRY(abx__write_file(path, vmlinux->data, vmlinux->len, true, error));
  ABX__TRY(abx__path(path, error, "%s/kernel.json", partial));
  abx__hash_hex(vmlinux->data, vmlinux->len, digest);
  json_t *record = json_pack("{ss so ss sI}", "release", release, "source", abx__json_text(source),
                             "sha256", digest, "size", (json_int_t)vmlinux->len);
  int rc = record ? abx__json_save(path, record, FORMAT, true, error) : abx__fail_memory(error);
  json_decref(record);
  return rc;
}

static int unpack_image(const char *partial, const char *image, const char *source,
                        char release[ABX__RELEASE_SIZE], abx__error *error) {
  abx__buf packed = {0}, vmlinux = {0};
  int rc = abx__read_file(image, &packed, error);
  if (rc == 0 &&
      (rc = abx__kernel_unpack(abx__cur_of(packed.data, packed.len), &vmlinux, release, error)) < 0)
    abx__fail(error, rc, "cannot use the kernel %s: %s", ABX__SHOWN(source), error->text);
  if (rc == 0) rc = save_vmlinux(partial, &vmlinux, release, source, error);
  abx__buf_free(&packed);
  abx__buf_free(&vmlinux);
  return rc;
}

static int start_afresh(const char *partial, abx__error *error) {
  char modules[PATH_MAX];
  ABX__TRY(abx__remove_tree(partial, error));
  ABX__TRY(abx__path(modules, error, "%s/modules", partial));
  return abx__make_folders(modules, 0700, error);
}

/* The modules are copied, since the host's next upgrade may remove them. */
static int take_from_file(const char *partial, const char *image, abx__error *error) {
  char release[ABX__RELEASE_SIZE], tree[PATH_MAX], copy[PATH_MAX];
  ABX__TRY(start_afresh(partial, error));
  ABX__TRY(unpack_image(partial, image, image, release, error));
  ABX__TRY(abx__path(copy, error, "%s/modules", partial));
  return abx__kernel_find_modules(image, release, tree) ? abx__modules_copy(tree, copy, error) : 0;
}

static int take_from_apt(abx__job *job, const char *partial, abx__error *error) {
  char release[ABX__RELEASE_SIZE], package[PATH_MAX], image[PATH_MAX];
  if (!abx__find_program("apt-get", image)) return abx__fail(error, ABX_ENOENT, "there is no apt");
  ABX__TRY(start_afresh(partial, error));
  ABX__TRY(abx__kernel_download(job, partial, package, error));
  ABX__TRY(abx__path(image, error, "%s/vmlinuz", partial));
  ABX__TRY(unpack_image(partial, image, package, release, error));
  unlink(image);
  return 0;
}

static int take_default(abx__job *job, const char *partial, abx__error *error) {
  int rc = take_from_apt(job, partial, error);
  if (rc == 0 || abx__job_cancelled(job)) return rc;
  char image[PATH_MAX];
  struct utsname host;
  if (uname(&host) == 0 && abx__kernel_find_installed("", host.release, image))
    return take_from_file(partial, image, error);
  return abx__fail(
      error, ABX_ENOENT,
      "found no kernel for the guest. Run `sudo apt-get update`, or install the "
      "package linux-image-cloud-" ABX__ARCH_DEBIAN
      " (Debian), kernel-core (Fedora) or linux "
      "(Arch), or set AGENTBOX_KERNEL to a readable vmlinuz. Downloading one failed: %s",
      error->text);
}

static int make_kernel(abx__job *job, const place *at, abx__error *error) {
  char partial[PATH_MAX];
  ABX__TRY(abx__path(partial, error, "%s/partial", at->kernels));
  int rc = at->configured ? take_from_file(partial, at->configured, error)
                          : take_default(job, partial, error);
  if (rc == 0) rc = abx__remove_tree(at->folder, error);
  if (rc == 0) abx__cache_trim(at->kernels, CONFIGURED_PREFIX, KEPT_KERNELS - !!at->configured);
  if (rc == 0 && rename(partial, at->folder) < 0)
    rc = abx__fail_errno(error, "cannot make %s", ABX__SHOWN(at->folder));
  if (rc < 0) abx__remove_tree(partial, NULL);
  return rc;
}

static int make_initramfs(const place *at, const abx__kernel *kernel, abx__error *error) {
  abx__buf archive = {0};
  abx__busybox busybox = {0};
  if (at->busybox && abx__busybox_load(at->busybox, &busybox, error) < 0) {
    abx__busybox_free(&busybox);
    return error->code;
  }
  int rc = abx__initramfs_build(agent(), at->busybox ? &busybox : NULL, kernel->modules, &archive,
                                error);
  abx__busybox_free(&busybox);
  if (rc == 0) {
    abx__cache_trim(at->folder, INITRAMFS_PREFIX, KEPT_INITRAMFS - 1);
    rc = abx__write_file(kernel->boot.initramfs, archive.data, archive.len, true, error);
  } else if (rc != ABX_ENOMEM && rc != ABX_ESYS) { /* those pass, and the kernel may be the last */
    abx__fail(error, rc, "cannot use the kernel %s: %s; set AGENTBOX_KERNEL to another",
              ABX__SHOWN(kernel->source), error->text);
    abx__remove_tree(at->folder, NULL); /* so that mended modules are seen */
  }
  abx__buf_free(&archive);
  return rc;
}

/* Another process may have done either step while we waited for the lock. */
static int make_missing(abx__job *job, const place *at, abx__kernel *out, abx__error *error) {
  int rc = find_kernel(at, out, error);
  if (rc == ABX_ENOENT) rc = make_kernel(job, at, error);
  if (rc < 0) return rc;
  rc = find_both(at, out, error);
  return rc == ABX_ENOENT && out->boot.initramfs ? make_initramfs(at, out, error) : rc;
}

int abx__kernel_prepare(abx__job *job, const char *cache, const char *configured,
                        const char *busybox, abx__kernel *out, abx__error *error) {
  place at = {.busybox = busybox};
  ABX__TRY(locate(cache, configured, &at, error));
  if (find_both(&at, out, error) == 0) {
    abx__cache_touch(at.folder);
    return 0;
  }
  int lock = abx__cache_lock(job, at.kernels, error);
  int rc = lock < 0 ? lock : make_missing(job, &at, out, error);
  abx__close(&lock);
  if (rc == 0 || !busybox || rc == ABX_ECANCELED || abx__is_shortage(rc)) return rc;
  /* If the cache cannot be written, the plain initramfs is used, and the host serves busybox. */
  abx__error ignored;
  at.busybox = NULL;
  return find_both(&at, out, &ignored) == 0 ? 0 : rc;
}

int abx__kernel_peek(const char *cache, const char *configured, abx__kernel *out,
                     abx__error *error) {
  place at = {0};
  ABX__TRY(locate(cache, configured, &at, error));
  return find_kernel(&at, out, error);
}

void abx__kernel_free(abx__kernel *kernel) {
  free(kernel->boot.vmlinux);
  free(kernel->boot.initramfs);
  free(kernel->boot.identity);
  free(kernel->release);
  free(kernel->source);
  free(kernel->modules);
  *kernel = (abx__kernel){0};
}
