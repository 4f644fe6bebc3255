/* Chooses the kernel that a box boots. */
#include "box/parts/parts.h"
#include "image/image.h"
#include "kernel/kernel.h"
#include "os/jail.h"

static int prepare(abx_box *box, abx__job *job, abx__error *error) {
  if (!abx__has_seccomp())
    return abx__fail(
        error, ABX_ENOTSUP,
        "this host has no seccomp filters, which every VMM needs; see `agentbox doctor`");
  if (box->options.require_jail && abx__landlock_version() == 0)
    return abx__fail(error, ABX_ENOTSUP,
                     "this host has no Landlock, so the VMM cannot be kept from your files; see "
                     "`agentbox doctor`");
  char busybox[PATH_MAX];
  bool has_busybox = box->purpose != ABX__FOR_RESCUE &&
                     abx__image_built_in(box->settings.image.name) == &abx__busybox_image &&
                     abx__busybox_find(busybox);
  abx__kernel kernel = {0};
  int rc = abx__kernel_prepare(job, box->ctx->folders.cache, box->options.kernel,
                               has_busybox ? busybox : NULL, &kernel, error);
  if (rc == 0) {
    abx__boot_files previous = box->plan.boot;
    box->plan.boot = kernel.boot;
    kernel.boot = previous;
  }
  abx__kernel_free(&kernel);
  return rc;
}

const abx__part abx__machine_part = {.purposes = ABX__FOR_ANY, .prepare = prepare};
