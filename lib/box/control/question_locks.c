/* Takes, drops and tests the locks that stand for waiting questions. */
#include "box/control/question_locks.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "box/record.h"
#include "core/fs.h"
#include "os/range_lock.h"

struct abx__questions_state {
  int folder;
};

static int open_folder(const abx_box *box) {
  char folder[PATH_MAX];
  if (abx__record_folder(box->ctx, box->name, folder, NULL) < 0) return -1;
  return open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

void abx__question_lock(abx_box *box, uint64_t id) {
  if (!box->questions && (box->questions = malloc(sizeof *box->questions)))
    box->questions->folder = -1;
  if (!box->questions) return;
  if (box->questions->folder < 0) box->questions->folder = open_folder(box);
  abx__range_lock(box->questions->folder, ABX__SHARED_LOCK, (abx__byte_range){id, 1});
}

void abx__question_unlock(abx_box *box, uint64_t id) {
  if (box->questions)
    abx__range_lock(box->questions->folder, ABX__UNLOCKED, (abx__byte_range){id, 1});
}

void abx__question_locks_close(abx_box *box) {
  if (box->questions) abx__close(&box->questions->folder);
  free(box->questions);
  box->questions = NULL;
}

bool abx__question_waits(const abx_box *box, uint64_t id) {
  if (!id || id >= INT64_MAX) return false;
  for (size_t i = 0; i < ABX__COUNT(box->answered); i++)
    if (box->answered[i] == id) return false;
  int folder = open_folder(box);
  /* Where locks cannot be tested, the owner has the last word. */
  bool waits = folder >= 0 && abx__range_is_locked(folder, (abx__byte_range){id, 1}, NULL) != 0;
  abx__close(&folder);
  return waits;
}

/* The system names any one lock in a range, so both sides of it are searched. */
static uint64_t count_locked(int folder, uint64_t start, uint64_t end) {
  abx__byte_range held;
  if (start >= end ||
      abx__range_is_locked(folder, (abx__byte_range){start, end - start}, &held) != 1 || !held.len)
    return 0;
  return held.len + count_locked(folder, start, held.start) +
         count_locked(folder, held.start + held.len, end);
}

uint64_t abx__questions_waiting(const char *folder) {
  int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  uint64_t count = fd < 0 ? 0 : count_locked(fd, 1, INT64_MAX);
  abx__close(&fd);
  return count;
}

void abx__question_answered(abx_box *box, uint64_t id) {
  memmove(box->answered + 1, box->answered, sizeof box->answered - sizeof *box->answered);
  box->answered[0] = id;
}
