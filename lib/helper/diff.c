/* Compares texts with libgit2, as workspace/diff/compare.h asks. It can open nothing. */
#include <git2.h>
#include <git2/sys/hashsig.h>
#include <stdlib.h>

#include "helper/helper.h"
#include "workspace/diff/compare.h"

static abx__transfer channel = {.fd = ABX__HELPER_FD};
static abx__buf old, new, answer;

/* An empty range is named by the line before it. */
static int add_edit(const git_diff_delta *delta, const git_diff_hunk *hunk, void *user) {
  (void)delta, (void)user;
  uint32_t old_start = (uint32_t)(hunk->old_start - (hunk->old_lines > 0));
  uint32_t new_start = (uint32_t)(hunk->new_start - (hunk->new_lines > 0));
  abx__edit edit = {old_start, old_start + (uint32_t)hunk->old_lines, new_start,
                    new_start + (uint32_t)hunk->new_lines};
  abx__buf_add(&answer, &edit, sizeof edit);
  return 0;
}

static int find_edits(abx__cur request, abx__error *error) {
  git_diff_options options = {.version = GIT_DIFF_OPTIONS_VERSION, .flags = GIT_DIFF_FORCE_TEXT};
  if (abx__cur_u8(&request)) options.flags |= GIT_DIFF_INDENT_HEURISTIC;
  ABX__TRY(abx__call_read_whole(&channel, &old, error));
  ABX__TRY(abx__call_read_whole(&channel, &new, error));
  int rc = git_diff_buffers(old.data, old.len, NULL, new.data, new.len, NULL, &options, NULL, NULL,
                            add_edit, NULL, NULL);
  return rc < 0 ? abx__fail_memory(error) : 0;
}

static int find_likeness(abx__cur request, abx__error *error) {
  size_t old_count = abx__cur_u32(&request), count = old_count + abx__cur_u32(&request);
  git_hashsig **signatures = (git_hashsig **)calloc(count + 1, sizeof(git_hashsig *));
  int rc = signatures ? 0 : abx__fail_memory(error);
  for (size_t i = 0; rc == 0 && i < count; i++) {
    rc = abx__call_read_whole(&channel, &old, error);
    /* It refuses a file with too few lines to tell, which then is like no other. */
    if (rc == 0 && old.len &&
        git_hashsig_create(&signatures[i], (const char *)old.data, old.len,
                           GIT_HASHSIG_SMART_WHITESPACE) < 0)
      signatures[i] = NULL;
  }
  for (size_t i = 0; rc == 0 && i < old_count; i++) {
    for (size_t j = old_count; j < count; j++) {
      bool both = signatures[i] && signatures[j];
      abx__buf_u8(&answer, both ? (uint8_t)git_hashsig_compare(signatures[i], signatures[j]) : 0);
    }
  }
  for (size_t i = 0; signatures && i < count; i++)
    if (signatures[i]) git_hashsig_free(signatures[i]);
  free((void *)signatures);
  return rc;
}

int main(void) {
  abx__error error;
  abx__cur request;
  abx__helper_confine(&(abx__helper_jail){.name = "agentbox-diff", .memory = UINT64_C(2) << 30});
  if (git_libgit2_init() < 0) abx__helper_fail(&(abx__error){.text = "cannot start libgit2"});
  for (int kind; (kind = abx__transfer_receive(&channel, &request, &error)) >= 0;) {
    abx__buf_clear(&answer);
    int rc = (kind == ABX__COMPARE_EDITS ? find_edits : find_likeness)(request, &error);
    if (rc == 0 && answer.bad) rc = abx__fail_memory(&error);
    if (rc < 0)
      abx__call_send_failure(&channel, &error);
    else
      abx__call_send_whole(&channel, answer.data, answer.len);
  }
  abx__helper_exit(0);
}
