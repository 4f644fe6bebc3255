/* Fuzzes the check of an MCP message, and the filter of a server's listing. */
#include <stdlib.h>

#include "policy/body/mcp.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  abx__headers headers = {0};
  abx__headers_set(&headers, "Content-Type", "application/json");
  abx__question request = {.hook = ABX__ON_REQUEST, .headers = &headers};
  abx__body_check check = {&abx__mcp_format,
                           json_pack("[{s[s] s[s]}]", "tools", "read", "ask", "write")};
  abx__error error;
  int rc = abx__body_check_run(&check, &request, abx__cur_of(data, len), true, &error);

  /* A reader that takes the last of two keys finds no other tool in an allowed call. */
  json_t *message = json_loadb((const char *)data, len, 0, NULL), *tool;
  const char *name = abx__json_string_or_empty(json_object_get(message, "params"), "name");
  if (rc == 0 && strcmp(abx__json_string_or_empty(message, "method"), "tools/call") == 0 &&
      strcmp(name, *check.question ? "write" : "read") != 0)
    abort();

  size_t i;
  abx__mcp_hide(check.limits, message);
  json_array_foreach(json_object_get(json_object_get(message, "result"), "tools"), i, tool) {
    name = abx__json_string_or_empty(tool, "name");
    if (strcmp(name, "read") != 0 && strcmp(name, "write") != 0) abort();
  }
  json_decref(message);
  abx__body_check_free(&check);
  abx__headers_free(&headers);
  return 0;
}
