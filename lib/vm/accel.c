/* Checks whether KVM can be used on this host. */
#include "vm/accel.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include "core/hash.h"
#include "core/text.h"
#include "os/host.h"
#include "os/hypervisor.h"

#define RECORD "%s/kvm-failed-%s.json"

enum { FORMAT = 1, REMEMBERED_SECONDS = 7 * 24 * 60 * 60 };

static const abx__kvm_obstacle no_device = {
    "there is no working /dev/kvm",
    "turn virtualization on in the firmware, or nested virtualization if this host is a VM"};
static const abx__kvm_obstacle no_permission = {
    "this user may not open /dev/kvm", "run `sudo usermod -aG kvm $USER` and log in again"};
static const abx__kvm_obstacle no_hardware = {
    "the processor shows no hardware virtualization",
    "turn it on in the firmware, or nested virtualization if this host is a VM"};
const abx__kvm_obstacle abx__kvm_boots_nothing = {"a guest did not boot under KVM",
                                                  "`agentbox doctor --prepare` tries KVM again"};

int abx__accel_parse(const char *name, abx__accel *out, abx__error *error) {
  if (!name) name = getenv("AGENTBOX_ACCEL");
  if (!name || !*name || strcmp(name, "auto") == 0)
    *out = ABX__ACCEL_BEST;
  else if (strcmp(name, "kvm") == 0)
    *out = ABX__ACCEL_KVM;
  else if (strcmp(name, "tcg") == 0)
    *out = ABX__ACCEL_TCG;
  else
    return abx__fail(error, ABX_EINVAL, "accel is \"%s\"; use \"kvm\", \"tcg\" or \"auto\"",
                     ABX__SHOWN(name));
  return 0;
}

static void digest_host(const abx__machine *machine, char digest[ABX__HASH_HEX_SIZE]) {
  abx__buf stamp = {0};
  struct utsname host = {0};
  uname(&host);
  abx__backend_stamp(machine, &stamp);
  abx__buf_string(&stamp, host.release);
  abx__hash_hex(stamp.data, stamp.len, digest);
  abx__buf_free(&stamp);
}

static bool failed_before(const char *cache, const abx__machine *machine) {
  char path[PATH_MAX], digest[ABX__HASH_HEX_SIZE];
  json_t *record = NULL;
  abx__error ignored;
  if (abx__path(path, NULL, RECORD, cache, machine->backend->name) < 0 ||
      abx__json_load(path, FORMAT, &record, &ignored) < 0)
    return false;
  digest_host(machine, digest);
  const char *host = abx__json_string(record, "host");
  bool failed = host && strcmp(host, digest) == 0 && time(NULL) < abx__json_int(record, "until", 0);
  json_decref(record);
  return failed;
}

static const abx__kvm_obstacle *check_device(void) {
  if (abx__hypervisor_check() == 0) return NULL;
  return errno == EACCES ? &no_permission : &no_device;
}

const abx__kvm_obstacle *abx__kvm_check(const char *cache, const abx__machine *machine,
                                        bool insist) {
  if (!insist && !abx__host_virtualizes()) return &no_hardware;
  const abx__kvm_obstacle *obstacle = check_device();
  if (obstacle || insist) return obstacle;
  return failed_before(cache, machine) ? &abx__kvm_boots_nothing : NULL;
}

void abx__kvm_remember_failure(const char *cache, const abx__machine *machine) {
  char path[PATH_MAX], digest[ABX__HASH_HEX_SIZE];
  abx__error ignored;
  digest_host(machine, digest);
  json_t *record =
      json_pack("{ss sI}", "host", digest, "until", (json_int_t)time(NULL) + REMEMBERED_SECONDS);
  if (record && abx__path(path, NULL, RECORD, cache, machine->backend->name) == 0)
    abx__json_save(path, record, FORMAT, false, &ignored);
  json_decref(record);
}

void abx__kvm_forget_failure(const char *cache) {
  char path[PATH_MAX];
  for (size_t i = 0; i < ABX__BACKENDS; i++)
    if (abx__path(path, NULL, RECORD, cache, abx__backends[i]->name) == 0) unlink(path);
}

bool abx__kvm_obstacle_is_news(const char *cache, const abx__kvm_obstacle *obstacle) {
  char path[PATH_MAX];
  abx__buf told = {0};
  if (abx__path(path, NULL, "%s/kvm-obstacle", cache) < 0) return true;
  bool is_news = abx__read_file(path, &told, NULL) < 0 || !told.len ||
                 strcmp((const char *)told.data, obstacle->why) != 0;
  if (is_news) abx__write_file(path, obstacle->why, strlen(obstacle->why), false, NULL);
  abx__buf_free(&told);
  return is_news;
}
