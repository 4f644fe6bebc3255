/* Runs a fuzz target over each file of some folders, for builds without libFuzzer. */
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

/* Gives the number of files, or -1. */
static int replay_folder(const char *path) {
  DIR *folder = opendir(path);
  if (!folder) {
    perror(path);
    return -1;
  }
  int count = 0;
  for (struct dirent *entry; count >= 0 && (entry = readdir(folder));) {
    if (entry->d_name[0] != '.') count = replay(path, entry->d_name) < 0 ? -1 : count + 1;
  }
  closedir(folder);
  return count;
}

int main(int argc, char **argv) {
  int total = 0;
  for (int i = 1; i < argc; i++) {
    int count = replay_folder(argv[i]);
    if (count < 0) return 1;
    total += count;
  }
  if (total == 0) fprintf(stderr, "there is no input; usage: %s CORPUS_FOLDER...\n", argv[0]);
  return total > 0 ? 0 : 1;
}
