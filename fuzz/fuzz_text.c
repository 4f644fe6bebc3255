/* Fuzzes the small readers of text. What is made for a terminal is printable, and a replay never
 * asks the terminal a question. JSON, Base64, percent signs and stored ignore rules read back as
 * written. */
#include "fuzz.h"

#include "box/exec/scrollback.h"
#include "core/encode.h"
#include "core/json.h"
#include "mount/git.h"
#include "vm/output_tail.h"
#include "workspace/credentials/credentials.h"
#include "workspace/path/ignore.h"
#include "workspace/path/paths.h"

static void check_scrollback(const uint8_t *data, size_t len) {
  static const char *const questions[] = {"\33[6n", "\33[c", "\33]11;?", "\33P+q", "\33Z"};
  static const uint8_t padding[ABX__SCROLLBACK_SIZE];
  abx__scrollback scrollback = {0};
  abx__scrollback_add(&scrollback, data, len);
  /* Pushes the first half out, so that its modes are read. It is slow, so not for every input. */
  if (len % 8 == 0)
    abx__scrollback_add(&scrollback, padding, sizeof padding - ABX__MIN(len / 2, sizeof padding));
  for (int round = 0; round < 2; round++) {
    abx__buf replay = {0};
    abx__scrollback_replay(&scrollback, &replay);
    require(replay.len <= ABX__SCROLLBACK_SIZE + 10 * ABX__SCROLLBACK_MODES);
    for (size_t i = 0; replay.len && i < ABX__COUNT(questions); i++)
      require(!memmem(replay.data, replay.len, questions[i], strlen(questions[i])));
    abx__buf_free(&replay);
    abx__scrollback_add(&scrollback, data, len);
  }
  abx__scrollback_free(&scrollback);
}

static void check_escaping(const uint8_t *data, size_t len) {
  char cut[24];
  abx__buf whole = {0}, heard = {0};
  abx__escape(&whole, data, len);
  require(whole.len >= len && (!len || is_printable((char *)whole.data)));
  require(is_printable(abx__escape_into(cut, sizeof cut, data, len)));

  abx__error error = {ABX_EGUEST, "it ended"};
  abx__output_tail_add(&heard, data, len);
  abx__output_tail_quote(&heard, "the guest", &error);
  require(is_printable(error.text) && error.code == ABX_EGUEST);
  require(!abx__output_tail_show_panic(&heard) || strstr(error.text, " said: "));
  require(!abx__output_tail_show_halt(&heard) || data[len - 1] == '\n');
  abx__buf_free(&whole);
  abx__buf_free(&heard);
}

/* Takes `value`. */
static void check_json(json_t *value) {
  abx__buf text = {0};
  abx__json_dump(&text, value, true);
  require(!text.bad && is_printable((char *)text.data));
  json_t *again = abx__json_parse(text.data, text.len, NULL);
  require(json_equal(value, again));
  json_decref(again);
  json_decref(value);
  abx__buf_free(&text);
}

static void check_encodings(const uint8_t *data, size_t len, const char *text) {
  abx__buf encoded = {0}, decoded = {0};
  abx__base64_encode(&encoded, data, len);
  require(abx__base64_decode(&decoded, (char *)encoded.data, encoded.len));
  require(holds(&decoded, data, len));
  abx__buf_clear(&encoded);
  abx__buf_clear(&decoded);
  abx__percent_encode(&encoded, text);
  abx__percent_decode(&decoded, (char *)encoded.data, encoded.len);
  require(holds(&decoded, text, strlen(text)));
  abx__buf_free(&encoded);
  abx__buf_free(&decoded);
}

/* The first line is a path, and the rest an ignore file. */
static void check_ignores(abx__cur input) {
  static abx__ignores rules, stored;
  char *path = text_of(take_until(&input, "\n"));
  abx__ignore_kind kind = input.left % ABX__RULES_ASKED;
  const char *prefix = kind == ABX__RULES_OUTSIDE ? "up/" : "";
  abx__buf outside = {0};
  require(abx__ignores_add(&rules, kind, "", prefix, input.at, input.left, NULL) == 0);
  require(abx__ignores_decode(&stored, abx__cur_of(rules.encoded.data, rules.encoded.len), NULL) ==
          0);
  abx__ignores_outside(&rules, "", &outside);
  if (abx__is_plain_path(path)) {
    abx__standing standing = abx__ignores_judge(&rules, path, true);
    char *inside = abx__format("%s/x", path);
    require(abx__ignores_judge(&stored, path, true) == standing);
    /* What is left out stays out with all that it holds, unless an `include` reaches into it. */
    if (abx__is_left_out(standing) && !abx__ignores_reach_into(&rules, standing, path))
      require(abx__is_left_out(abx__ignores_judge(&rules, inside, false)));
    free(inside);
  }
  abx__buf_free(&outside);
  abx__ignores_free(&rules);
  abx__ignores_free(&stored);
  free(path);
}

/* An export brings a guest's names and contents before these. */
static void check_credentials(const uint8_t *data, size_t len, const char *text) {
  char *backup = abx__format("%s~", text), *config = malloc(len);
  if (abx__credential_by_name(text) == ABX__CREDENTIAL_YES && abx__starts_with(text, ".ssh/"))
    require(abx__credential_by_name(backup) == ABX__CREDENTIAL_YES);
  if (abx__holds_only_plain_settings(data, len)) require(!abx__holds_credential(data, len));
  if (!memchr(data, 0, len))
    require(!abx__holds_new_credential(data, len, abx__cur_of(data, len)) ||
            memchr(data, 0xfe, len));
  abx__redact_git_config(memcpy(config, data, len), len);
  free(config);
  free(backup);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  if (len == 0) return 0;
  char *text = text_of(abx__cur_of(data, len));
  abx__error error = {0};
  if (memchr(data, '\33', len)) check_scrollback(data, len);
  check_escaping(data, len);
  check_json(abx__json_bytes(data, len));
  json_t *parsed = abx__json_parse(data, len, &error);
  if (worked(error.code, &error)) check_json(parsed);
  check_encodings(data, len, text);
  check_ignores(abx__cur_of(data, len));
  check_credentials(data, len, text);
  free(text);
  return 0;
}
