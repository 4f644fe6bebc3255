/* Fuzzes diffs and patches with the content of a guest's files. Input, parted by "\n%\n": a path,
 * the file before, and the file after. Its patch speaks of that file alone and turns the one into
 * the other; hunks that are taken apart add up to the whole; and a changed install script is always
 * called a risk. */
#include "fuzz.h"

#include <sys/mman.h>
#include <unistd.h>

#include "workspace/diff/merge.h"
#include "workspace/diff/patch.h"
#include "workspace/path/paths.h"
#include "workspace/risks/risks.h"

static abx__content content_of(abx__cur bytes) {
  return abx__content_of_bytes(ABX__MODE_FILE, bytes.at, bytes.left);
}

static bool begins(abx__cur line, const char *start) {
  return line.left >= strlen(start) && memcmp(line.at, start, strlen(start)) == 0;
}

static void copy_line(abx__cur *old, abx__buf *out) {
  const uint8_t *start = old->at;
  require(old->left > 0);
  take_until(old, "\n");
  if (out) abx__buf_add(out, start, (size_t)(old->at - start));
}

/* False for a binary patch. */
static bool apply(abx__cur patch, abx__cur old, abx__buf *out) {
  long passed = 0;
  bool in_hunks = false;
  require(begins(take_until(&patch, "\n"), "diff --git "));
  while (patch.left) {
    abx__cur line = take_until(&patch, "\n");
    require(!begins(line, "diff "));
    if (!in_hunks && begins(line, "GIT binary patch")) return false;
    if (begins(line, "@@ -")) {
      char *end;
      long start = strtol((const char *)line.at + 4, &end, 10);
      for (start -= !abx__starts_with(end, ",0"); passed < start; passed++) copy_line(&old, out);
      in_hunks = true;
    } else if (in_hunks && begins(line, "+")) {
      abx__buf_add(out, line.at + 1, line.left - begins(patch, "\\"));
    } else if (in_hunks && !begins(line, "\\")) {
      require(begins(line, " ") || begins(line, "-"));
      require(old.left >= line.left - 1 && memcmp(old.at, line.at + 1, line.left - 1) == 0);
      copy_line(&old, begins(line, " ") ? out : NULL);
      passed++;
    }
  }
  abx__buf_add(out, old.at, old.left);
  return true;
}

static void check_patch(const abx__file *file, abx__cur before, abx__cur after) {
  abx__patch_writer writer = {.fd = memfd_create("patch", MFD_CLOEXEC)};
  abx__buf patch = {0}, applied = {0};
  require(abx__patch_add(&writer, file, NULL) == 0 && abx__patch_end(&writer, NULL) == 0);
  abx__content written =
      abx__content_of_fd(0, writer.fd, 0, (uint64_t)lseek(writer.fd, 0, SEEK_END));
  require(abx__content_load(&written, &patch, NULL) == 0);
  if (apply(abx__cur_of(patch.data, patch.len), before, &applied))
    require(holds(&applied, after.at, after.left));
  else
    for (size_t i = 0; i < patch.len; i++) require(patch.data[i] && patch.data[i] < 0x7f);
  close(writer.fd);
  abx__buf_free(&patch);
  abx__buf_free(&applied);
}

static void check_hunks(const abx__file *file, abx__cur before, abx__cur after) {
  abx__diff_counts counts;
  abx__buf halves[2] = {0}, merged = {0};
  require(abx__diff_count(file, &counts, NULL) == 0);
  if (counts.binary) return;
  require(abx__merge(&file->before, &file->before, &file->after, &merged, NULL) == 1);
  require(holds(&merged, after.at, after.left));
  for (size_t half = 0; half < 2 && counts.hunks > 1; half++) {
    json_t *take = json_array();
    for (size_t hunk = 1 + half; hunk <= counts.hunks; hunk += 2)
      json_array_append_new(take, json_integer((json_int_t)hunk));
    require(abx__diff_pick(file, take, &halves[half], NULL) == 1);
    json_decref(take);
  }
  if (counts.hunks > 1) require(halves[0].len + halves[1].len == before.left + after.left);
  abx__buf_free(&halves[0]);
  abx__buf_free(&halves[1]);
  abx__buf_free(&merged);
}

static json_t *install_script(abx__cur package) {
  json_t *parsed = json_loadb((const char *)package.at, package.left, 0, NULL);
  json_t *script = json_incref(json_object_get(json_object_get(parsed, "scripts"), "postinstall"));
  json_decref(parsed);
  return script;
}

static void check_risks(abx__file *file, abx__cur before, abx__cur after) {
  json_t *placeholders = json_pack("{ss}", "KEY", "made-up");
  json_t *old = install_script(before), *new = install_script(after);
  require(abx__content_risks(&(abx__risk_rules){.placeholders = placeholders}, file, NULL) == 0);
  require(abx__is_git_head(file, NULL) >= 0);
  for (size_t i = 0; i < json_array_size(file->risks); i++)
    require(is_printable(json_string_value(json_array_get(file->risks, i))));
  bool runs = json_is_string(new) && !json_equal(old, new) && !strcmp(file->path, "package.json") &&
              !begins(before, "\xef\xbb\xbf");
  if (runs || memmem(after.at, after.left, "made-up", 7)) require(json_array_size(file->risks) > 0);
  json_decref(file->risks);
  json_decref(placeholders);
  json_decref(old);
  json_decref(new);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  abx__cur after = abx__cur_of(data, len);
  char *path = text_of(take_until(&after, "\n%\n"));
  abx__cur before = take_until(&after, "\n%\n");
  abx__file file = {.path = path, .after = content_of(after)};
  if (before.left) file.before = content_of(before);
  if (abx__is_plain_path(path)) {
    check_patch(&file, before, after);
    check_hunks(&file, before, after);
    check_risks(&file, before, after);
  }
  free(path);
  return 0;
}
