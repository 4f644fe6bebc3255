#include "vm/backend.h"

#include <sys/stat.h>

#include "core/text.h"
#include "vm/host.h"

static const abx__backend *const backends[] = {&abx__qemu_backend};

int abx__backend_find(const char *name, abx__machine *machine, abx__error *error) {
  int rc = 0;
  for (size_t i = 0; i < ABX__COUNT(backends); i++) {
    if (name && strcmp(name, backends[i]->name) != 0) continue;
    machine->backend = backends[i];
    if (abx__find_program(backends[i]->program, machine->program)) return 0;
    rc = abx__fail(error, ABX_ENOENT, "%s is not in PATH; %s", backends[i]->program,
                   backends[i]->install);
  }
  if (rc < 0 || !name) return rc;
  return abx__fail(error, ABX_ENOTSUP, "the VMM \"%s\" is not supported; use \"qemu\"",
                   ABX__SHOWN(name));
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
