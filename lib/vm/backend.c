/* Finds a back end by name, and checks the version of its VMM. */
#include "vm/backend.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "core/fs.h"
#include "core/text.h"
#include "loop/child.h"
#include "loop/environment.h"
#include "os/host.h"

enum { VERSION_TIMEOUT_MS = 30 * 1000, MAX_VERSION_TEXT = 4096 };

const abx__backend *const abx__backends[ABX__BACKENDS] = {
    &abx__cloud_hypervisor_backend, &abx__firecracker_backend, &abx__qemu_backend};

int abx__backend_find(const abx__backend *backend, abx__machine *machine, abx__error *error) {
  machine->backend = backend;
  if (abx__find_program(backend->program, machine->program)) return 0;
  if (abx__search_path(backend->program, NULL, machine->program))
    return abx__fail(error, ABX_ENOENT, "%s is not used, since it comes from the project; %s",
                     ABX__SHOWN(machine->program), backend->install);
  return abx__fail(error, ABX_ENOENT, "%s is not in PATH; %s", backend->program, backend->install);
}

int abx__backend_version(abx__job *job, const abx__machine *machine, char line[ABX__VERSION_SIZE],
                         abx__error *error) {
  const char *argv[] = {machine->program, "--version", NULL};
  abx__buf output = {.max = MAX_VERSION_TEXT};
  int rc =
      abx__child_run(job, &(abx__child_spec){.argv = argv}, VERSION_TIMEOUT_MS, &output, error);
  const char *text = rc == 0 && output.len ? (char *)output.data : "";
  abx__escape_into(line, ABX__VERSION_SIZE, text, strcspn(text, "\r\n"));
  abx__buf_free(&output);
  return rc;
}

int abx__backend_check_version(const abx__backend *backend, const char *line, abx__error *error) {
  char *rest = (char *)line + strcspn(line, "0123456789");
  unsigned long major = strtoul(rest, &rest, 10);
  unsigned long minor = *rest == '.' ? strtoul(rest + 1, NULL, 10) : 0;
  if (ABX__VMM_VERSION(major, minor) >= backend->oldest) return 0;
  return abx__fail(error, ABX_ENOTSUP, "%s %u.%u or newer is needed, and this is \"%s\"",
                   backend->title, backend->oldest >> 8, backend->oldest & UINT8_MAX, line);
}

void abx__backend_stamp(const abx__machine *machine, abx__buf *out) {
  struct stat status = {0};
  stat(machine->program, &status);
  abx__buf_string(out, machine->program);
  abx__buf_u64(out, (uint64_t)status.st_size);
  abx__buf_u64(out, (uint64_t)status.st_mtim.tv_sec);
  abx__buf_u32(out, machine->backend->revision);
  abx__host_cpu_stamp(out);
}
