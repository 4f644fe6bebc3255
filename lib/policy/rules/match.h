/* Normalises and matches host names and URL paths. No I/O; any thread. Time is linear in the
 * text. */
#pragma once

#include "core/buf.h"
#include "core/glob.h"

enum { ABX__HOST_SIZE = 254, ABX__MAX_GLOB = 1024 };

/* Lower case, without a final dot. False unless it is labels of 1 to 63 letters, digits, - and _
 * whose last is not a number: resolvers read "127.1" and "0x7f000001" as addresses. */
bool abx__host_normalize(const char *name, size_t len, char out[ABX__HOST_SIZE]);
/* Whether one of a secret's `hosts` covers a normalised name, or an address in text form. The
 * pattern is "name", "*.name" or an address, on any port unless ":PORT" follows. */
bool abx__host_matches(const char *pattern, const char *host, uint16_t port);

/* Appends a request's path (no query) as it is judged, and as it must be sent on: escaped letters,
 * digits and -._~ decoded, then "." and ".." resolved. All else stays, such as %2f and "//". False
 * unless it is "*" or starts with "/", and for a control character, a space, "?", "#", or a stray
 * "%" that decoding would turn into an escape. */
bool abx__url_path_normalize(const char *path, size_t len, abx__buf *out);
/* Appends the loosest reading that a server might give a path: escapes decoded twice, backslashes
 * as slashes, ";parameters" and empty segments dropped, dots resolved. True if it met "..". */
bool abx__url_path_loosen(const char *path, abx__buf *out);
