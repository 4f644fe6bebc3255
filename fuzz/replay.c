/* Runs a fuzz target over each file of a folder, for builds without libFuzzer. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/fs.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

static int replay(const char *folder, const char *name) {
  char path[PATH_MAX];
  abx__error error;
  abx__buf input = {0};
  if (abx__path(path, &error, "%s/%s", folder, name) < 0 ||
      abx__read_file(path, &input, &error) < 0) {
    fprintf(stderr, "%s\n", error.text);
    abx__buf_free(&input);
    return -1;
  }
  /* An exact copy, so that a sanitizer sees a read past the end. */
  uint8_t *exact = malloc(input.len ? input.len : 1);
  if (!exact) abort();
  if (input.len) memcpy(exact, input.data, input.len);
  fprintf(stderr, "%s\n", name);
  LLVMFuzzerTestOneInput(exact, input.len);
  free(exact);
  abx__buf_free(&input);
  return 0;
}

int main(int argc, char **argv) {
  DIR *folder = argc == 2 ? opendir(argv[1]) : NULL;
  if (!folder) {
    fprintf(stderr, "usage: %s CORPUS_FOLDER\n", argv[0]);
    return 2;
  }
  int count = 0;
  for (struct dirent *entry; count >= 0 && (entry = readdir(folder));) {
    if (entry->d_name[0] != '.') count = replay(argv[1], entry->d_name) < 0 ? -1 : count + 1;
  }
  closedir(folder);
  if (count == 0) fprintf(stderr, "the corpus is empty\n");
  return count > 0 ? 0 : 1;
}
