/* Keeps a terminal program's latest output in a bounded buffer. */
#include "box/exec/scrollback.h"

enum { ENQUIRY = 5, BELL = 7, ESCAPE = 27, MAX_NUMBERS = 16, MAX_BOUNDARY_SEARCH = 4096 };

static void note_mode(abx__scrollback *self, uint16_t number, char state) {
  size_t i = 0;
  while (i < self->mode_count && self->modes[i].number != number) i++;
  if (i == ABX__SCROLLBACK_MODES) return;
  self->modes[i] = (struct abx__terminal_mode){number, state};
  if (i == self->mode_count) self->mode_count++;
}

/* `text` follows an ESC. */
static void note_command(abx__scrollback *self, abx__cur text) {
  uint16_t numbers[MAX_NUMBERS] = {0};
  size_t last = 0;
  if (abx__cur_u16(&text) != ('[' << 8 | '?')) return;
  for (;;) {
    char byte = (char)abx__cur_u8(&text);
    if (byte >= '0' && byte <= '9' && numbers[last] < 1000) {
      numbers[last] = (uint16_t)(numbers[last] * 10 + byte - '0');
    } else if (byte == ';' && last + 1 < MAX_NUMBERS) {
      last++;
    } else {
      for (size_t i = 0; (byte == 'h' || byte == 'l') && i <= last; i++)
        note_mode(self, numbers[i], byte);
      return;
    }
  }
}

/* Cuts before a command or after a line, so that the replay starts with neither half of one. */
static size_t boundary_from(const abx__buf *text, size_t at) {
  for (size_t i = at; i < text->len && i < at + MAX_BOUNDARY_SEARCH; i++) {
    if (text->data[i] == ESCAPE || text->data[i - 1] == '\n') return i;
  }
  return at;
}

void abx__scrollback_add(abx__scrollback *self, const uint8_t *data, size_t len) {
  abx__buf *recent = &self->recent;
  abx__buf_add(recent, data, len);
  if (recent->bad) abx__buf_clear(recent);
  if (recent->len <= ABX__SCROLLBACK_SIZE) return;
  size_t cut = boundary_from(recent, recent->len - ABX__SCROLLBACK_SIZE);
  const uint8_t *at = recent->data, *end = at + recent->len;
  while ((at = memchr(at, ESCAPE, cut - (size_t)(at - recent->data)))) {
    at++;
    note_command(self, abx__cur_of(at, (size_t)(end - at)));
  }
  abx__buf_consume(recent, cut);
}

static bool is_among(uint8_t byte, const char *set) { return byte && strchr(set, byte); }

/* The length of the escape sequence at `text`, and whether it only draws or sets a mode. */
static size_t measure_command(const uint8_t *text, size_t len, bool *draws) {
  size_t end = 2;
  *draws = true; /* an unfinished one is completed by the output to come */
  if (len < 2) return len;
  if (is_among(text[1], "]PX^_")) {
    while (end < len && text[end] != BELL && text[end] != ESCAPE) end++;
    *draws = false;
    return end;
  }
  if (text[1] != '[') {
    *draws = text[1] >= ' ' && !is_among(text[1], "Z\\");
    return text[1] < ' ' ? 1 : end;
  }
  while (end < len && text[end] >= ' ' && text[end] < '@') end++;
  if (end == len) return len;
  *draws = is_among(text[end], text[2] == '?' ? "hl" : "@ABCDEFGHIJKLMPSTXZ`abdefghlmrsu") ||
           (text[end] == 'q' && text[end - 1] == ' ');
  return text[end] == ESCAPE ? end : end + 1;
}

void abx__scrollback_replay(const abx__scrollback *self, abx__buf *out) {
  for (size_t i = 0; i < self->mode_count; i++)
    abx__buf_printf(out, "\33[?%u%c", self->modes[i].number, self->modes[i].state);
  for (size_t at = 0, len; at < self->recent.len; at += len) {
    const uint8_t *text = self->recent.data + at;
    bool draws = *text != BELL && *text != ENQUIRY;
    len = *text == ESCAPE ? measure_command(text, self->recent.len - at, &draws) : 1;
    if (draws) abx__buf_add(out, text, len);
  }
}

void abx__scrollback_free(abx__scrollback *self) { abx__buf_free(&self->recent); }
