/* usage: copy_in FOLDER STORE. Copies a workspace in with no VM, and prints its peak memory in KiB.
 */
#include "workspace/copy_in/copy_in.h"

#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  abx__error error;
  abx__buf status = {0};
  abx__folders folders = {argv[2], argv[2], argv[2], argv[2]};
  abx__copy_spec spec = {.folders = &folders,
                         .root = argv[1],
                         .store = argv[2],
                         .settings = &(abx__workspace_settings){0},
                         .disk_size = UINT64_C(20) << 30};
  /* Not getrusage(), which would count the process that started this one. */
  int rc = abx__copy_in(&spec, &error);
  if (rc == 0) rc = abx__read_file("/proc/self/status", &status, &error);
  const char *peak = rc == 0 ? strstr((char *)status.data, "VmHWM:") : NULL;
  if (peak) printf("%ld\n", strtol(peak + strlen("VmHWM:"), NULL, 10));
  if (rc < 0) fprintf(stderr, "%s\n", error.text);
  abx__buf_free(&status);
  return !peak;
}
