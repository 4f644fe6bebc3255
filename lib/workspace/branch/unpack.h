/* Has the guest's object files unpacked and checked by a helper, lib/helper/verify.c. Blocking.
 *
 * The request is one run of bytes, which abx__unpack_run() writes and the helper reads. It answers
 * with END, once it has written the records to its second descriptor. */
#pragma once

#include "workspace/branch/verify.h"

/* Each record is a u8 type, a u64 size and the object's bytes. */
enum { ABX__RECORD_HEAD = 9 };

typedef struct abx__unpack_spec {
  const abx__git_walk *walk; /* only its sets and limits count */
  const abx__oid *tip;
  const char *folder; /* with the guest's files in raw/, and sound objects in checked/ */
  const char *host_objects;
  json_t *outside; /* as keys, the other places that the user's repository leads to */
  int out;
} abx__unpack_spec;

/* What `out` then holds is still untrusted. */
int abx__unpack_run(abx__job *job, const abx__unpack_spec *spec, abx__error *error);
