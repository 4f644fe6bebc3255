/* Fuzzes the parser of git indexes. The input is a git index. Whatever it says, its paths are
 * strings and are within their cap. */
#include <stdlib.h>

#include "workspace/path/index_paths.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  abx__index index;
  if (!abx__index_parse(abx__cur_of(data, len), &index)) return 0;
  abx__buf paths = {.max = 1 << 20};
  abx__index_paths(&index, index.deleted, &paths);
  size_t count = 0;
  for (size_t at = 0; at < paths.len; at += strlen((char *)paths.data + at) + 1, count++)
    if (!paths.data[at]) abort();
  if (count > index.count || (paths.len && paths.data[paths.len - 1])) abort();
  abx__buf_free(&paths);
  return 0;
}
