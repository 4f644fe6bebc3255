/* Passes a compressed body on as it came, a block at a time, once its content is known to hold no
 * secret. From the first block that holds one, it writes the masked content in uncompressed blocks
 * of the same stream. No I/O. */
#pragma once

#include "secrets/inflate.h"
#include "secrets/mask.h"

/* Zero it to start. */
typedef struct abx__recoder {
  abx__buf taken;   /* the compressed bytes that have not been passed on */
  abx__buf content; /* what the masker has made of them */

  /* Private. */
  abx__inflated passed; /* where the bytes that were passed on end */
  size_t block_start;   /* in `taken` */
  bool block_has_content, has_passed, rewrites;
} abx__recoder;

/* After each step of the inflater, whose output has gone through `masker` into `content`. False if
 * the body cannot go on without showing a secret. */
bool abx__recoder_step(abx__recoder *recoder, const abx__masker *masker, abx__inflated at,
                       bool had_output, abx__buf *out);
/* After the masker has finished. */
void abx__recoder_finish(abx__recoder *recoder, abx__buf *out);
void abx__recoder_free(abx__recoder *recoder);
