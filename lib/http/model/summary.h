/* Gathers the model, token counts and tool calls from the events of one response, by the JSON paths
 * that a policy's `model_formats` declares. No I/O. */
#pragma once

#include "core/json.h"

/* More of an input is kept than is logged, so that a credential at the cut is still recognised. */
enum { ABX__MAX_TOOL_CALLS = 128, ABX__MAX_KEPT_INPUT = 2048 };

typedef struct abx__tool_call {
  int64_t index; /* by which later events add to it, or -1 */
  char name[128], id[128];
  abx__buf input;
  bool is_streamed;
} abx__tool_call;

/* Set `format`, which is borrowed, and zero the rest. */
typedef struct abx__model_summary {
  const json_t *format;
  char model[128];
  json_t *counts; /* {path: the highest number seen there} */
  abx__tool_call *calls;
  size_t call_count;
  bool has_more_calls;
} abx__model_summary;

/* Whatever is missing from the event, or has another type, is passed over. */
void abx__model_summary_add(abx__model_summary *summary, const json_t *event);
/* The fields of a `model` record, and of a `tool` record. NULL when out of memory. */
json_t *abx__model_summary_record(const abx__model_summary *summary);
json_t *abx__tool_call_record(abx__tool_call *call);
void abx__model_summary_free(abx__model_summary *summary);
