/* Tests the Dockerfile parser. */
#include "build/context/context.h"
#include "build/dockerfile.h"
#include "support/unit.h"

static void words_expand_as_in_docker(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"$A${A}x$Ax", "a.b.ca.b.cx"},
      {"'$A' \"$A\" \\$A", "$A a.b.c $A"},
      {"\"a\\\"b\\c\"", "a\"b\\c"},
      {"${EMPTY:-d} ${EMPTY-d} ${NONE-d} ${A:-d}", "d  d a.b.c"},
      {"${EMPTY:+d} ${EMPTY+d} ${NONE+d} ${A:+d}", " d  d"},
      {"${NONE:-${EMPTY:-'}'}}", "}"},
      {"${A#*.} ${A##*.} ${A%.*} ${A%%.*} ${A#x}", "b.c c a.b a a.b.c"},
      {"${A/./-} ${A//./-} ${A/b*}", "a-b.c a-b-c a."},
      {"$QUOTED 5$", "'$A' 5$"},
      {"${A", NULL},
      {"${}", NULL},
      {"${A:1}", NULL},
      {"${A:-x", NULL},
      {"${EMPTY:?}", NULL},
      {"\"open", NULL},
  };
  json_t *variables = json_pack("{ss ss ss}", "A", "a.b.c", "EMPTY", "", "QUOTED", "'$A'");
  for (size_t i = 0; i < ABX__COUNT(cases); i++) {
    json_t *word;
    abx__expansion how = {.variables = variables, .escape = '\\'};
    assert_int_equal(abx__dockerfile_expand(&how, cases[i][0], &word, NULL),
                     cases[i][1] ? 0 : ABX_EINVAL);
    if (cases[i][1]) assert_string_equal(json_string_value(word), cases[i][1]);
    json_decref(word);
  }
  json_decref(variables);
}

static void mistakes_give_their_line(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"", "D:1: there is no FROM"},
      {"# a\n\nRUN x", "D:3: RUN comes before any FROM"},
      {"# escape=x\nFROM a", "D:1: the escape character"},
      {"# a\rFROM a\r", "D:1: lines end in a lone CR"},
      {"FROM a b", "D:1: FROM needs IMAGE [AS NAME]"},
      {"FROM a\nRUN a \\\n b\n && c", "D:4: unknown instruction '&&'"},
      {"FROM a\nCOPY a", "D:2: COPY needs"},
      {"FROM a\nCOPY --unpack a b", "D:2: COPY --unpack is not supported"},
      {"FROM a\nCOPY --from a b", "D:2: --from needs a value"},
      {"FROM a\nRUN <<END\nx\n", "D:2: no line ends the here-document END"},
      {"FROM a\nSHELL bash -c", "D:2: SHELL needs a JSON list"},
      {"FROM a\nENV A=1 B", "D:2: ENV needs"},
      {"FROM a\n\033[2J", "D:2: unknown instruction '\\x1b[2J'"},
  };
  json_t *file;
  abx__error error;
  for (size_t i = 0; i < ABX__COUNT(cases); i++) {
    assert_true(abx__dockerfile_read("D", cases[i][0], strlen(cases[i][0]), &file, &error) < 0);
    assert_contains(error.text, cases[i][1]);
  }
  assert_int_equal(abx__dockerfile_read("D",
                                        "\xff\xfe"
                                        "F\0R\0",
                                        6, &file, &error),
                   ABX_EINVAL);
  assert_contains(error.text, "save the file as UTF-8");
}

static void shell_text_is_not_mistaken_for_syntax(void **state) {
  (void)state;
  static const char text[] =
      "FROM a\nRUN [ -f x ] && echo $((1 << 2)) '<<A' <<<b # c\nRUN echo \\\\\nCMD [\"a\"]\n";
  json_t *file;
  assert_int_equal(abx__dockerfile_read("D", text, strlen(text), &file, NULL), 0);
  const json_t *steps = json_object_get(file, "steps");
  assert_int_equal(json_array_size(steps), 4);
  assert_string_equal(abx__json_string(json_array_get(steps, 1), "text"),
                      "[ -f x ] && echo $((1 << 2)) '<<A' <<<b # c");
  assert_false(abx__json_bool(json_array_get(steps, 1), "exec"));
  assert_true(abx__json_bool(json_array_get(steps, 3), "exec"));
  json_decref(file);
}

static void dockerignore_starts_at_the_top(void **state) {
  (void)state;
  static const char *const hidden[] = {"a.md", "tmp/x/y", "src/a/b.log", "b.log", "out/x", "d/t1"};
  static const char *const shown[] = {"src/a.md", "README.md", "src/tmp", "tmp/keep/z", "d/e/t1"};
  json_t *patterns = abx__dockerignore_read(
      "\xef\xbb\xbf*.md\r\n! README.md\r\n# src\n./tmp/\r!tmp/keep\n**/*.log\n /out \n*/t?\n");
  for (size_t i = 0; i < ABX__COUNT(hidden); i++)
    assert_true(abx__dockerignore_hides(patterns, hidden[i]));
  for (size_t i = 0; i < ABX__COUNT(shown); i++)
    assert_false(abx__dockerignore_hides(patterns, shown[i]));
  assert_true(abx__dockerignore_may_except(patterns, "tmp"));
  assert_false(abx__dockerignore_may_except(patterns, "out"));
  json_decref(patterns);
}

static void modes_change_as_with_chmod(void **state) {
  (void)state;
  uint32_t file = S_IFREG | 0664, folder = S_IFDIR | 0700;
  assert_true(abx__mode_change("u=rwX,go=rX", &file) && abx__mode_change("a+rX,g+s", &folder));
  assert_int_equal(file, S_IFREG | 0644);
  assert_int_equal(folder, S_IFDIR | 02755);
  assert_false(abx__mode_change("17777", &file) || abx__mode_change("u", &file) ||
               abx__mode_change("", &file));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(words_expand_as_in_docker),
      cmocka_unit_test(mistakes_give_their_line),
      cmocka_unit_test(shell_text_is_not_mistaken_for_syntax),
      cmocka_unit_test(dockerignore_starts_at_the_top),
      cmocka_unit_test(modes_change_as_with_chmod),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
