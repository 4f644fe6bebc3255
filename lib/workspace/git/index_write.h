/* Writes a git index under either hash, as gitformat-index(5) describes it. Does no I/O. */
#pragma once

#include "workspace/git/pack.h"

typedef struct abx__index_spec {
  size_t id_size;
  const abx__index_entry *entries; /* by name and stage */
  size_t count;
  abx__cur resolve_undo;       /* that extension of another index */
  const abx__oid_set *objects; /* that the repository has; the extensions refer to no others */
} abx__index_spec;

int abx__index_write(const abx__index_spec *spec, abx__buf *out, abx__error *error);
