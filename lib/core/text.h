/* Declares helpers that format, escape and compare text. */
#pragma once

#include "core/buf.h"

/* For free(); NULL when out of memory. */
char *abx__format(const char *format, ...) ABX__PRINTF(1, 2);

/* The length of the UTF-8 sequence at the start of `data`, or 0 if it is not valid. */
size_t abx__utf8_decode(const uint8_t *data, size_t len, uint32_t *code_point);
bool abx__utf8_valid(const void *data, size_t len);
/* The length of the UTF-8 byte-order mark that `data` starts with, or 0. */
size_t abx__bom_length(const void *data, size_t len);
/* Whether a terminal would act on it, or hide it, rather than show it. */
bool abx__is_invisible(uint32_t code_point);

/* Appends `data` with invisible characters and invalid UTF-8 as \n, \x1b or \u{202e}. */
void abx__escape(abx__buf *out, const void *data, size_t len);
/* The same into `out`, cut short with "..." where it does not fit. Returns `out`. */
const char *abx__escape_into(char *out, size_t size, const void *data, size_t len);
/* Untrusted text as an argument for "%s". It lives until the end of the enclosing block. */
#define ABX__SHOWN(text) abx__escape_into((char[320]){0}, 320, (text), strlen(text))

/* "1.5 MiB". Returns `out`. */
const char *abx__size_text(char out[24], uint64_t bytes);
#define ABX__SIZE_TEXT(bytes) abx__size_text((char[24]){0}, (bytes))

/* `out` holds 2 * len + 1. */
void abx__hex(char *out, const void *data, size_t len);
/* Reads 2 * len digits. */
bool abx__unhex(uint8_t *out, const char *hex, size_t len);

bool abx__starts_with(const char *text, const char *prefix);
bool abx__ends_with(const char *text, const char *suffix);
/* The one of `names` that `word` is most likely a misspelling of, or NULL. */
const char *abx__nearest(const char *word, const char *const *names, size_t count);
