/* Declares the encodings in which a credential can be sent. */
#pragma once

#include "core/buf.h"

void abx__base64_encode(abx__buf *out, const void *data, size_t len);
/* Padding may be missing. False if it is not base64, or out of memory. */
bool abx__base64_decode(abx__buf *out, const char *text, size_t len);
/* Escapes all but letters, digits and -._~ */
void abx__percent_encode(abx__buf *out, const char *text);
void abx__percent_decode(abx__buf *out, const char *text, size_t len);

/* Both overwrite the memory before they free it, and accept NULL data. */
void abx__wipe_text(char *text);
void abx__wipe_buf(abx__buf *buf);
