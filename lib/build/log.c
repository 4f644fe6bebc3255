/* Reports a build step's output as a limited number of notices, in whole lines, escaped and without
 * colours. */
#include "build/state.h"
#include "core/text.h"

enum { MAX_LINES_SHOWN = 20000, PLAIN = 0, AFTER_ESCAPE, IN_SEQUENCE };

static void end_line(abx__build_log *log) {
  char shown[2 * sizeof log->line];
  if (!log->len) return;
  abx__escape_into(log->last[log->lines++ % ABX__COUNT(log->last)], sizeof log->last[0], log->line,
                   log->len);
  abx__escape_into(shown, sizeof shown, log->line, log->len);
  log->len = 0;
  abx__job_notice(log->job, "build_output", "  %s", shown);
  if (log->lines < MAX_LINES_SHOWN) return;
  abx__job_notice(log->job, "build", "the rest of this step's output is not shown");
  log->job = NULL;
}

void abx__build_log_add(abx__build_log *log, const uint8_t *data, size_t len) {
  for (const uint8_t *at = data; at < data + len; at++) {
    if (*at == '\n' || *at == '\r') {
      log->escape_state = PLAIN;
      end_line(log);
    } else if (log->escape_state == AFTER_ESCAPE) {
      log->escape_state = *at == '[' ? IN_SEQUENCE : PLAIN;
    } else if (log->escape_state == IN_SEQUENCE) {
      if (*at >= '@') log->escape_state = PLAIN;
    } else if (*at == '\033') {
      log->escape_state = AFTER_ESCAPE;
    } else {
      log->line[log->len++] = (char)(*at == '\t' ? ' ' : *at);
      if (log->len == sizeof log->line) end_line(log);
    }
  }
}

void abx__build_log_end(abx__build_log *log, abx__error *failure) {
  size_t kept = ABX__COUNT(log->last);
  end_line(log);
  if (!failure || log->job) return;
  for (size_t i = log->lines - ABX__MIN(log->lines, kept); i < log->lines; i++)
    abx__fail(failure, failure->code, "%s\n  %s", failure->text, log->last[i % kept]);
}
