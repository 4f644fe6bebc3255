/* Hides what looks like a credential in text that is to be logged or shared. Does no I/O. */
#pragma once

#include <stddef.h>

/* Overwrites with asterisks: tokens in a known format, the login in a URL, the word after "Bearer",
 * the value in PASSWORD=value and its like, and the body of a private key. Lines stay. */
void abx__redact(char *text, size_t len);
