/* Notices when the host installs software beneath a running box. The guest caches the names of the
 * `host` image for ever. This part has it forget them when the host has installed something. */
#include <sys/stat.h>

#include "box/parts/image.h"
#include "box/parts/parts.h"

enum { FORGETS = 5 };

uint64_t abx__host_software_stamp(const abx_box *box) {
  static const char *const paths[] = {"/var/lib/dpkg/status",
                                      "/var/lib/rpm/rpmdb.sqlite",
                                      "/var/lib/pacman/local",
                                      "/usr/bin",
                                      "/usr/lib",
                                      "/usr/local/bin",
                                      "/usr/local/lib"};
  uint64_t stamp = 0;
  struct stat status;
  if (!box->image->built_in || box->plan.boot.has_busybox) return 0;
  for (size_t i = 0; i < ABX__COUNT(paths); i++)
    if (stat(paths[i], &status) == 0)
      stamp += (uint64_t)status.st_ctim.tv_sec * 1000000000 + (uint64_t)status.st_ctim.tv_nsec;
  return stamp;
}

static void attach(abx_box *box) {
  box->image->software_stamp = abx__host_software_stamp(box);
  box->image->forgets_left = box->resumed && box->image->software_stamp;
  abx__box_step_done(box, NULL);
}

static void ignore_outcome(void *user, const abx__error *error) { (void)user, (void)error; }

/* A name that is in use stays cached, so the guest is asked again at the next few heartbeats. */
static void follow_installs(abx_box *box) {
  abx__rpc_spec spec = {.service = "forget_names", .done = ignore_outcome};
  uint64_t now = abx__host_software_stamp(box);
  if (now != box->image->software_stamp) box->image->forgets_left = FORGETS;
  box->image->software_stamp = now;
  if (box->image->forgets_left && abx__rpc_start(box->link, &spec, NULL, &(abx__error){0}) == 0)
    box->image->forgets_left--;
}

const abx__part abx__host_software_part = {
    .purposes = ABX__FOR_COMMANDS, .attach = attach, .heartbeat = follow_installs};
