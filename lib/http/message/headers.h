/* Declares a list of HTTP header fields, in order, with names as they were spelt. Look-ups ignore
 * case. */
#pragma once

#include "core/buf.h"

/* Both end in a NUL and hold no other. They share one allocation. */
typedef struct abx__header {
  char *name, *value;
  size_t name_len, value_len;
} abx__header;

/* Zero it to start. */
typedef struct abx__headers {
  abx__header *items;
  size_t count;
  size_t bytes; /* of all names and values */
  size_t capacity;
} abx__headers;

enum { ABX__MAX_HEADERS = 512, ABX__MAX_HEADER_BYTES = 256 << 10 };

/* A name is a token. A value has no control character but tab. */
bool abx__header_name_valid(const char *name, size_t len);
bool abx__header_value_valid(const char *value, size_t len);
/* Host, and the fields that frame a message or belong to one hop: no hook may set these. */
bool abx__header_is_reserved(const char *name);
/* Many servers let these stand in for a request's method, path or host. */
bool abx__header_overrides_method(const char *name);
bool abx__header_overrides_path(const char *name);
bool abx__header_overrides_host(const abx__header *field);
/* What stands between the values of a repeated field. */
const char *abx__header_separator(const char *name);

/* These copy, and give ABX_EINVAL for an invalid field, ABX_ELIMIT or ABX_ENOMEM. */
int abx__headers_add(abx__headers *headers, const char *name, size_t name_len, const char *value,
                     size_t value_len);
/* Leaves one field of that name, or with a NULL value none. */
int abx__headers_set(abx__headers *headers, const char *name, const char *value);
int abx__headers_replace_at(abx__headers *headers, size_t index, const char *value, size_t len);
void abx__headers_remove_at(abx__headers *headers, size_t index);

/* The next field of that name, starting at `from`; or `count`. */
size_t abx__headers_find(const abx__headers *headers, const char *name, size_t from);
/* Appends all the values of that name. */
void abx__headers_join(const abx__headers *headers, const char *name, abx__buf *out);
/* The first value, or NULL. */
const char *abx__headers_get(const abx__headers *headers, const char *name);
size_t abx__headers_count(const abx__headers *headers, const char *name);
/* Leaves it empty and ready for use. */
void abx__headers_free(abx__headers *headers);
