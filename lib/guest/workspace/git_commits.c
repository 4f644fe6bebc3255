/* Tells the host of the commits that were made in the box, so that it can show them without a VM.
 * After `git gc` they share a pack with the user's history, so the newest are listed first. */
#include <stdlib.h>

#include "core/text.h"
#include "guest/workspace/git_objects.h"

enum { MAX_COMMIT = 16 << 20, MAX_ID = 64, MAX_SUBJECT = 200, MAX_IDS_SIZE = 256 << 10 };

typedef struct commit {
  long long time;
  guest_found found;
  abx__buf record; /* the body of an ABX__FILES_COMMIT */
} commit;

bool guest_commits_add(abx__buf *ids, const char *id) {
  size_t len = strspn(id, "0123456789abcdef");
  if (len < 2 || len > MAX_ID || (ids->len && memmem(ids->data, ids->len, id, len))) return false;
  /* The refs that come last are loose, and so the likeliest to have moved. */
  if (ids->len > MAX_IDS_SIZE) abx__buf_consume(ids, strlen((char *)ids->data) + 1);
  abx__buf_add(ids, id, len);
  abx__buf_u8(ids, 0);
  return !ids->bad;
}

static void describe(commit *self, const char *id, char *text) {
  char *blank = strstr(text, "\n\n"), *subject = blank ? blank + 2 : text + strlen(text);
  if (blank) *blank = '\0';
  subject[ABX__MIN(strcspn(subject, "\n"), (size_t)MAX_SUBJECT)] = '\0';
  abx__buf_string(&self->record, id);
  abx__buf_string(&self->record, subject);
  size_t parents = 0;
  for (char *rest, *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
    if (abx__starts_with(line, "committer ") && strchr(line, '>'))
      self->time = strtoll(strrchr(line, '>') + 1, NULL, 10);
    if (abx__starts_with(line, "parent ") && strlen(line) <= strlen("parent ") + MAX_ID &&
        ++parents <= ABX__MAX_LISTED_PARENTS)
      abx__buf_string(&self->record, line + strlen("parent "));
  }
}

/* Adds the commit to `queue`, unless it is missing or came with the first copy. */
static void enqueue(const guest_objects *objects, const char *id, abx__buf *queue) {
  abx__buf text = {.max = MAX_COMMIT};
  commit new = {.found = guest_objects_read_commit(objects, id, &text)};
  if (new.found && text.len) describe(&new, id, (char *)text.data);
  if (new.record.len && !new.record.bad) abx__buf_add(queue, &new, sizeof new);
  if (new.record.bad || queue->bad) abx__buf_free(&new.record);
  abx__buf_free(&text);
}

/* A loose commit comes before any packed one, whatever date it was given. */
static bool comes_before(const commit *a, const commit *b) {
  return a->found != b->found ? a->found == GUEST_LOOSE : a->time > b->time;
}

static commit take_newest(abx__buf *queue) {
  commit *all = (void *)queue->data, *newest = all;
  size_t count = queue->len / sizeof *all;
  for (size_t i = 1; i < count; i++)
    if (comes_before(&all[i], newest)) newest = &all[i];
  commit taken = *newest;
  *newest = all[count - 1];
  queue->len -= sizeof *all;
  return taken;
}

static void send_commit(guest_workspace *workspace, const commit *self) {
  abx__transfer_send(&workspace->channel,
                     self->found == GUEST_PACKED ? ABX__FILES_PACKED_COMMIT : ABX__FILES_COMMIT,
                     self->record.data, self->record.len);
}

static void enqueue_parents(const guest_objects *objects, const commit *child, abx__buf *ids,
                            abx__buf *queue) {
  abx__cur record = abx__cur_of(child->record.data, child->record.len);
  abx__cur_string(&record);
  abx__cur_string(&record);
  while (record.left && !record.bad) {
    const char *parent = abx__cur_string(&record);
    if (guest_commits_add(ids, parent)) enqueue(objects, parent, queue);
  }
}

void guest_commits_send(guest_workspace *workspace, const char *folder, abx__buf *ids) {
  if (!ids->len || ids->bad) return;
  guest_objects objects;
  abx__buf queue = {0};
  const char *tips = (char *)ids->data;
  guest_objects_open(&objects, workspace, folder, strlen(tips) / 2);
  for (size_t at = 0; at < ids->len; at += strlen(tips + at) + 1)
    enqueue(&objects, tips + at, &queue);
  for (size_t sent = 0; queue.len && sent < ABX__MAX_LISTED_COMMITS; sent++) {
    commit next = take_newest(&queue);
    send_commit(workspace, &next);
    enqueue_parents(&objects, &next, ids, &queue);
    abx__buf_free(&next.record);
  }
  commit *rest = (void *)queue.data;
  for (size_t i = 0; i < queue.len / sizeof *rest; i++) abx__buf_free(&rest[i].record);
  abx__buf_free(&queue);
  guest_objects_close(&objects);
}
