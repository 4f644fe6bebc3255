/* Describes the formats of tokens that their issuers have made recognisable. Does no I/O. */
#pragma once

#include "core/buf.h"

typedef struct abx__token {
  abx__cur text;
  const char *issuer; /* NULL for a private key that is no account's */
  bool is_key;
} abx__token;

/* Finds the next token in `text`, and moves `text` past it. Placeholders are passed over. */
bool abx__token_next(abx__cur *text, abx__token *out);
/* Whether `text` starts as a token does, whatever follows. */
bool abx__has_token_prefix(abx__cur text);
/* Whether it is what documentation has in place of a token or a key. */
bool abx__is_stand_in(abx__cur text);
