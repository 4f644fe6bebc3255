/* Keeps the last output of a VMM or a guest's console. */
#include "vm/output_tail.h"

#include "core/text.h"

#define PANIC "Kernel panic"

enum { QUOTED_LINES = 3, QUOTED_LINE_SIZE = 200 };

void abx__output_tail_add(abx__buf *heard, const void *data, size_t len) {
  abx__buf_add(heard, data, len);
  if (heard->len > ABX__OUTPUT_TAIL_SIZE)
    abx__buf_consume(heard, heard->len - ABX__OUTPUT_TAIL_SIZE);
}

static const uint8_t *find_panic(const abx__buf *heard) {
  const uint8_t *last = NULL, *from = heard->data;
  while (from &&
         (from = memmem(from, heard->len - (size_t)(from - heard->data), PANIC, strlen(PANIC))))
    last = from++;
  return last;
}

bool abx__output_tail_show_panic(const abx__buf *heard) { return find_panic(heard) != NULL; }

bool abx__output_tail_show_halt(const abx__buf *heard) {
  static const char *const endings[] = {"] reboot: System halted\r\n", "] reboot: Power down\r\n",
                                        ": System halted instead\r\n"};
  for (size_t i = 0; i < ABX__COUNT(endings); i++) {
    size_t len = strlen(endings[i]);
    if (heard->len >= len && !memcmp(heard->data + heard->len - len, endings[i], len)) return true;
  }
  return false;
}

static bool ends_line(uint8_t byte) { return byte == '\n' || byte == '\r'; }

/* After a panic's first line come only registers and a stack trace. */
static size_t end_of_news(const abx__buf *heard) {
  const uint8_t *panic = find_panic(heard);
  size_t end = panic ? (size_t)(panic - heard->data) : heard->len;
  while (end < heard->len && !ends_line(heard->data[end])) end++;
  return end;
}

/* Of the kernel's own lines, which start with their time, most are registers and addresses. */
static bool tells_something(const uint8_t *line, size_t len) {
  static const char *const signs[] = {PANIC, "BUG", "RIP: ", "memory", "error", "failed"};
  if (len == 0 || line[0] != '[') return len > 0;
  for (size_t i = 0; i < ABX__COUNT(signs); i++)
    if (memmem(line, len, signs[i], strlen(signs[i]))) return true;
  return false;
}

void abx__output_tail_quote(const abx__buf *heard, const char *who, abx__error *error) {
  char lines[QUOTED_LINES][QUOTED_LINE_SIZE];
  size_t count = 0;
  for (size_t end = end_of_news(heard); end > 0 && count < QUOTED_LINES;) {
    size_t start = end;
    while (start > 0 && !ends_line(heard->data[start - 1])) start--;
    if (tells_something(heard->data + start, end - start))
      abx__escape_into(lines[count++], QUOTED_LINE_SIZE, heard->data + start, end - start);
    end = start > 0 ? start - 1 : 0;
  }
  if (count > 0) abx__fail(error, error->code, "%s; %s said: %s", error->text, who, lines[--count]);
  while (count > 0) abx__fail(error, error->code, "%s | %s", error->text, lines[--count]);
}
