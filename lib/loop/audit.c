/* Appends records to a box's audit log. */
#include "loop/audit.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"

/* Records that a guest can cause stop once one run of the box has written this much. Those that
 * come at any rate stop first, so that a flood of them cannot hide where it connects afterwards. */
#define MAX_DETAIL_BYTES (UINT64_C(256) << 20)
#define MAX_GUEST_BYTES (UINT64_C(512) << 20)
/* What the guest says of its processes is counted apart, so that it crowds out nothing. */
#define MAX_PROCESS_BYTES (UINT64_C(64) << 20)

struct abx__audit {
  int fd, copy_fd;
  json_t *box;
  int64_t seq;
  uint64_t written, written_of_processes;
  bool mid_line;
  abx__buf line;
  void (*observe)(void *user, json_t *record);
  void *user;
};

/* Continues the numbering. A crash may have torn the last line. */
static void resume(abx__audit *audit) {
  static const char start[] = "{\"seq\":";
  char chunk[65536];
  off_t size = lseek(audit->fd, 0, SEEK_END);
  for (off_t end = size; end > 0;) {
    off_t from = end - ABX__MIN(end, (off_t)sizeof chunk - 1);
    ssize_t len = pread(audit->fd, chunk, (size_t)(end - from), from);
    if (len <= 0) return;
    chunk[len] = 0;
    if (end == size) audit->mid_line = chunk[len - 1] != '\n';
    for (ssize_t at = len - 1; at >= 0; at--) {
      bool starts_line = at ? chunk[at - 1] == '\n' : from == 0;
      if (!starts_line || !abx__starts_with(chunk + at, start)) continue;
      char *after;
      long long seq = strtoll(chunk + at + strlen(start), &after, 10);
      if (*after != ',' || seq < 0 || seq > INT64_MAX / 2) continue;
      audit->seq = seq;
      return;
    }
    end = from ? from + 64 : 0;
  }
}

int abx__audit_open(const char *path, const char *copy_path, const char *box,
                    void (*observe)(void *user, json_t *record), void *user, abx__audit **out,
                    abx__error *error) {
  abx__audit *audit = malloc(sizeof *audit);
  if (!audit) return abx__fail_memory(error);
  *audit =
      (abx__audit){.copy_fd = -1, .box = abx__json_text(box), .observe = observe, .user = user};
  int flags = O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY;
  audit->fd = open(path, O_RDWR | flags, 0600);
  if (audit->fd >= 0 && copy_path) audit->copy_fd = open(copy_path, O_WRONLY | flags, 0600);
  if (audit->fd < 0 || (copy_path && audit->copy_fd < 0)) {
    const char *refused = audit->fd < 0 ? path : copy_path;
    int rc = abx__fail_errno(error, "cannot write the audit log %s", ABX__SHOWN(refused));
    abx__audit_close(audit);
    return rc;
  }
  resume(audit);
  *out = audit;
  return 0;
}

static json_t *time_now(void) {
  struct timespec now;
  struct tm parts;
  char text[32];
  clock_gettime(CLOCK_REALTIME, &now);
  strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &parts));
  return json_sprintf("%s.%03dZ", text, (int)(now.tv_nsec / 1000000));
}

/* Writes the whole line or nothing, so that each line stays a complete record. */
static void write_whole(int fd, const uint8_t *data, size_t len, bool *mid_line) {
  ssize_t count = write(fd, data, len);
  if (count == (ssize_t)len)
    *mid_line = false;
  else if (count > 0 && ftruncate(fd, lseek(fd, 0, SEEK_END) - count) < 0)
    *mid_line = true;
}

static uint64_t *count_of(abx__audit *audit, const char *kind) {
  return strcmp(kind, "process") == 0 ? &audit->written_of_processes : &audit->written;
}

/* A record that a full disk refuses shows as a gap in `seq`. */
static void append(abx__audit *audit, const char *kind, json_t *fields) {
  json_t *record = json_pack("{sI so sO ss}", "seq", (json_int_t)++audit->seq, "time", time_now(),
                             "box", audit->box, "kind", kind);
  if (!record) return;
  json_object_update_missing(record, fields);
  abx__buf *line = &audit->line;
  abx__buf_clear(line);
  abx__buf_u8(line, '\n');
  abx__json_dump(line, record, false);
  abx__buf_u8(line, '\n');
  if (!line->bad) {
    size_t skip = audit->mid_line ? 0 : 1;
    write_whole(audit->fd, line->data + skip, line->len - skip, &audit->mid_line);
    if (audit->copy_fd >= 0) abx__write_all(audit->copy_fd, line->data + 1, line->len - 1);
    *count_of(audit, kind) += line->len;
  }
  if (audit->observe) audit->observe(audit->user, record);
  json_decref(record);
}

static uint64_t cap_of(const char *kind, const json_t *fields) {
  if (!strcmp(kind, "box") || !strcmp(kind, "exec") || !strcmp(kind, "export")) return UINT64_MAX;
  if (!strcmp(kind, "process")) return MAX_PROCESS_BYTES;
  const char *event = abx__json_string(fields, "event");
  bool is_git_refusal =
      !strcmp(kind, "git") && !strcmp(abx__json_string_or_empty(fields, "verdict"), "deny");
  bool is_detail = is_git_refusal || !strcmp(kind, "request") || !strcmp(kind, "model") ||
                   !strcmp(kind, "tool") || (event && !strcmp(event, "print"));
  return is_detail ? MAX_DETAIL_BYTES : MAX_GUEST_BYTES;
}

static void note_if_full(abx__audit *audit, uint64_t before, uint64_t after, uint64_t cap,
                         const char *of) {
  if (before >= cap || after < cap) return;
  json_t *fields = json_pack("{ss ss}", "event", "log_full", "of", of);
  append(audit, "box", fields);
  json_decref(fields);
}

void abx__audit_write(abx__audit *audit, const char *kind, json_t *fields) {
  if (audit && fields && *count_of(audit, kind) < cap_of(kind, fields)) {
    uint64_t before = audit->written, of_processes = audit->written_of_processes;
    append(audit, kind, fields);
    note_if_full(audit, of_processes, audit->written_of_processes, MAX_PROCESS_BYTES, "processes");
    note_if_full(audit, before, audit->written, MAX_DETAIL_BYTES, "requests");
    note_if_full(audit, before, audit->written, MAX_GUEST_BYTES, "traffic");
  }
  json_decref(fields);
}

void abx__audit_close(abx__audit *audit) {
  if (!audit) return;
  abx__close(&audit->fd);
  abx__close(&audit->copy_fd);
  json_decref(audit->box);
  abx__buf_free(&audit->line);
  free(audit);
}
