/* Checks each thing that boxes need of this host, and suggests a remedy for what is missing. */
#include "api/doctor.h"

#include <mbedtls/version.h>
#include <netinet/in.h>
#include <openssl/crypto.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "core/text.h"
#include "kernel/kernel.h"
#include "loop/environment.h"
#include "os/jail.h"
#include "tls/server.h"
#include "vm/choice.h"

#define LITTLE_SPACE (UINT64_C(2) << 30)

typedef struct report {
  json_t *checks;
  bool bad;
} report;

/* `fix` may be NULL. */
ABX__PRINTF(5, 6)
static void add(report *to, const char *name, const char *status, const char *fix,
                const char *format, ...) {
  char detail[2048];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(detail, sizeof detail, format, arguments);
  va_end(arguments);
  json_t *check = json_pack("{ss ss so ss*}", "name", name, "status", status, "detail",
                            abx__json_text(detail), "fix", fix);
  if (json_array_append_new(to->checks, check) < 0) to->bad = true;
}

/* A VMM that boxes would not use is no cause for an error. */
static void check_installed_vmm(report *to, abx__job *job, const abx__machine *machine, bool chosen,
                                bool needed) {
  const abx__backend *backend = machine->backend;
  char version[ABX__VERSION_SIZE];
  abx__error error;
  if (abx__backend_version(job, machine, version, &error) < 0 ||
      abx__backend_check_version(backend, version, &error) < 0)
    add(to, backend->name, needed ? "error" : "warning", backend->install, "%s", error.text);
  else
    add(to, backend->name, "ok", NULL, "%s%s", version, chosen ? "; boxes run on this" : "");
}

static void check_vmm(report *to, abx__job *job, const char *cache) {
  abx__vmm_choice choice;
  abx__machine chosen = {.backend = &abx__qemu_backend}, machine = {0};
  abx__error error;
  int rc = abx__vmm_choice_init(&choice, NULL, NULL, &error);
  if (rc == 0) rc = abx__vmm_choice_make(&choice, cache, &chosen, &error);
  for (size_t i = 0; i < ABX__BACKENDS; i++) {
    const abx__backend *backend = abx__backends[i];
    bool is_chosen = backend == chosen.backend;
    if (is_chosen && rc == ABX_ENOENT)
      add(to, backend->name, "error", backend->install, "%s is not in PATH", backend->program);
    else if (is_chosen && rc < 0)
      add(to, backend->name, "error", NULL, "%s", error.text);
    else if (abx__backend_find(backend, &machine, NULL) == 0)
      check_installed_vmm(to, job, &machine, is_chosen,
                          is_chosen && (choice.named || backend->can_emulate));
  }

  const abx__kvm_obstacle *obstacle = abx__kvm_check(cache, &chosen, false);
  if (obstacle)
    add(to, "kvm", "warning", obstacle->fix, "%s, so boxes use slow emulation", obstacle->why);
  else
    add(to, "kvm", "ok", NULL, "/dev/kvm is usable");

  if (!abx__has_seccomp())
    add(to, "seccomp", "error", "boot a kernel that has CONFIG_SECCOMP_FILTER",
        "not available, so no VMM can be started");
  int landlock = abx__landlock_version();
  if (landlock > 0)
    add(to, "landlock", "ok", NULL, "version %d: the VMM can reach only its own files", landlock);
  else
    add(to, "landlock", "warning", "boot Linux 5.13 or newer with landlock among its lsm= modules",
        "not available, so a VMM that was taken over could read and write your files");
}

static void check_kernel(report *to, const char *cache, const char *configured) {
  abx__kernel kernel = {0};
  abx__error error;
  int rc = abx__kernel_peek(cache, configured, &kernel, &error);
  if (rc == 0)
    add(to, "kernel", "ok", NULL, "%s, from %s", ABX__SHOWN(kernel.release),
        ABX__SHOWN(kernel.source));
  else if (rc == ABX_ENOENT)
    add(to, "kernel", "warning", "the first box gets one, or run `agentbox doctor --prepare`", "%s",
        error.text);
  else
    add(to, "kernel", "error", NULL, "%s", error.text);
  abx__kernel_free(&kernel);
}

static void check_program(report *to, const char *name, const char *needed_for, const char *fix) {
  char path[PATH_MAX];
  if (abx__find_program(name, path))
    add(to, name, "ok", NULL, "%s", ABX__SHOWN(path));
  else
    add(to, name, "warning", fix, "not in PATH; it is needed for %s", needed_for);
}

/* A folder that is not there yet is judged by the one that it would be made in. */
static void check_folder(report *to, const char *name, const char *folder) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s", folder);
  for (char *slash; access(path, F_OK) < 0 && (slash = strrchr(path + 1, '/'));) *slash = '\0';
  struct statvfs space;
  if (access(path, W_OK | X_OK) < 0 || statvfs(path, &space) < 0) {
    add(to, name, "error", "make it writable, or set AGENTBOX_HOME to another folder",
        "cannot write to %s", ABX__SHOWN(folder));
    return;
  }
  uint64_t room = (uint64_t)space.f_bavail * space.f_frsize;
  bool tight = room < LITTLE_SPACE;
  add(to, name, tight ? "warning" : "ok", tight ? "free some space, or set AGENTBOX_HOME" : NULL,
      "%s, %s free", ABX__SHOWN(folder), ABX__SIZE_TEXT(room));
}

static void check_tls(report *to) {
  add(to, "tls", "ok", NULL, "OpenSSL %s to servers; mbedtls %s, with TLS 1.2%s, to the guest",
      OpenSSL_version(OPENSSL_VERSION_STRING), MBEDTLS_VERSION_STRING,
      abx__tls_has_13() ? " and 1.3" : "");
}

static void check_ping(report *to) {
  int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, IPPROTO_ICMP);
  if (fd >= 0)
    add(to, "ping", "ok", NULL, "this user may open ping sockets");
  else
    add(to, "ping", "warning", "run `sudo sysctl net.ipv4.ping_group_range='0 2147483647'`",
        "this user may not open ping sockets, so icmp:// rules will not work");
  abx__close(&fd);
}

json_t *abx__machine_checks(abx__job *job, const abx__folders *folders, const char *kernel,
                            const abx__error *trial) {
  report to = {.checks = json_array()};
  check_vmm(&to, job, folders->cache);
  check_kernel(&to, folders->cache, kernel);
  if (trial && trial->code)
    add(&to, "boot", "error", NULL, "%s", trial->text);
  else if (trial)
    add(&to, "boot", "ok", NULL, "a VM came up, and its template is ready");
  check_program(&to, "busybox", "the busybox image",
                "install the package busybox-static or busybox");
  check_program(&to, "git", "git inside the host image", "install the package git");
  check_folder(&to, "data", folders->data);
  check_folder(&to, "cache", folders->cache);
  check_tls(&to);
  check_ping(&to);
  if (!to.bad) return to.checks;
  json_decref(to.checks);
  return NULL;
}
