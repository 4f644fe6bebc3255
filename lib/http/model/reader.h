/* Splits a model's response into events as it passes: server-sent events, an AWS event stream, or
 * one JSON document. It only looks, so nothing that it meets can delay or fail the response. No
 * I/O. */
#pragma once

#include "http/model/summary.h"

enum { ABX__MAX_MODEL_MARKS = 8 };

typedef struct abx__model_reader abx__model_reader;

/* `format` must outlive it. `coding` is the Content-Encoding, or NULL. `held` counts the bytes that
 * all readers of one box hold. NULL when out of memory. */
abx__model_reader *abx__model_reader_new(const json_t *format, const char *coding, size_t *held);
void abx__model_reader_feed(abx__model_reader *reader, const void *data, size_t len);
/* Call it once, last. `*problem` is NULL, or says why something went unread. */
abx__model_summary *abx__model_reader_finish(abx__model_reader *reader, const char **problem);
void abx__model_reader_free(abx__model_reader *reader);
