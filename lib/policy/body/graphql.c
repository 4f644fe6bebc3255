/* Reads the outline of a GraphQL document: its operations, and the top level of each mutation. The
 * rest is only checked to be well bracketed, and is the server's to validate. */
#include "policy/body/graphql.h"

#include "core/ascii.h"
#include "core/text.h"

enum { MAX_DEPTH = 128, MAX_FIELDS = 256 };
/* Any other token is a punctuator, and stands for itself. */
enum { END = 256, NAME, VALUE, INVALID };

typedef struct lexer {
  abx__cur rest, text;
  int token;
} lexer;

static bool starts_with(abx__cur text, const char *prefix) {
  return text.left >= strlen(prefix) && memcmp(text.at, prefix, strlen(prefix)) == 0;
}

static bool skip(abx__cur *text, const char *prefix) {
  return starts_with(*text, prefix) && abx__cur_take(text, strlen(prefix));
}

static bool is_among(abx__cur text, const char *characters) {
  return text.left && *text.at && strchr(characters, *text.at);
}

static bool is_in_name(abx__cur text) {
  return text.left && (abx__ascii_alnum(*text.at) || *text.at == '_');
}

/* Servers differ on what else ends a comment, so it stops at all that is not printable ASCII, and
 * that is refused unless it is a line's end. */
static bool skip_ignored(abx__cur *text) {
  for (;;) {
    if (skip(text, "#")) {
      while (text->left && ((*text->at >= ' ' && *text->at < 0x7f) || *text->at == '\t'))
        abx__cur_take(text, 1);
      if (text->left && !starts_with(*text, "\n") && !starts_with(*text, "\r\n")) return false;
    }
    if (!is_among(*text, " \t\r\n,")) return true;
    abx__cur_take(text, 1);
  }
}

static int read_string(abx__cur *text) {
  while (text->left && *text->at >= ' ') {
    if (skip(text, "\"")) return starts_with(*text, "\"") ? INVALID : VALUE;
    if (skip(text, "\\") && !is_among(*text, "\"\\/bfnrtu")) break;
    abx__cur_take(text, 1);
  }
  return INVALID;
}

/* Servers differ on quotes and backslashes in a block string, so it may have none. */
static int read_block_string(abx__cur *text) {
  while (text->left && *text->at && !is_among(*text, "\"\\")) abx__cur_take(text, 1);
  return skip(text, "\"\"\"") && !starts_with(*text, "\"") ? VALUE : INVALID;
}

static int read_token(abx__cur *text) {
  if (!text->left) return END;
  if (skip(text, "\"\"\"")) return read_block_string(text);
  if (skip(text, "\"")) return read_string(text);
  if (is_among(*text, "!$&().:=@[]{|}+-")) return abx__cur_u8(text);
  if (!is_in_name(*text)) return INVALID;
  int token = abx__ascii_digit(*text->at) ? VALUE : NAME;
  while (is_in_name(*text)) abx__cur_take(text, 1);
  return token;
}

static void advance(lexer *in) {
  if (in->token == INVALID) return;
  bool is_valid = skip_ignored(&in->rest);
  in->text = in->rest;
  in->token = is_valid ? read_token(&in->rest) : INVALID;
  in->text.left -= in->rest.left;
}

static bool take(lexer *in, int token) {
  if (in->token != token) return false;
  advance(in);
  return true;
}

static void expect(lexer *in, int token) {
  if (!take(in, token)) in->token = INVALID;
}

static bool take_word(lexer *in, const char *word) {
  return in->text.left == strlen(word) && starts_with(in->text, word) && take(in, NAME);
}

/* Skips a group in brackets, if one opens with `opening`. */
static bool skip_group(lexer *in, int opening) {
  int closings[MAX_DEPTH];
  size_t depth = 0;
  if (in->token != opening) return false;
  do {
    int token = in->token;
    int closing = token == '{' ? '}' : token == '(' ? ')' : token == '[' ? ']' : 0;
    bool closes = token == '}' || token == ')' || token == ']';
    if (closing && depth < MAX_DEPTH)
      closings[depth++] = closing;
    else if (closes && depth > 0 && closings[depth - 1] == token)
      depth--;
    else if (closing || closes || token == END)
      in->token = INVALID;
    advance(in);
  } while (depth > 0 && in->token != INVALID);
  return true;
}

static void skip_arguments_and_directives(lexer *in) {
  skip_group(in, '(');
  while (take(in, '@')) {
    expect(in, NAME);
    skip_group(in, '(');
  }
}

/* A fragment here would hide its fields, so it is refused as any other stray token is. */
static int read_mutation(lexer *in, json_t *fields, abx__error *error) {
  expect(in, '{');
  while (in->token == NAME) {
    abx__cur name = in->text;
    advance(in);
    if (take(in, ':')) {
      name = in->text;
      expect(in, NAME);
    }
    if (json_array_size(fields) == MAX_FIELDS)
      return abx__fail(error, ABX_ELIMIT, "the GraphQL document has over %d mutations", MAX_FIELDS);
    if (json_array_append_new(fields, abx__json_bytes(name.at, name.left)) < 0)
      return abx__fail_memory(error);
    skip_arguments_and_directives(in);
    skip_group(in, '{');
  }
  expect(in, '}');
  return 0;
}

static int read_definition(lexer *in, json_t *fields, abx__error *error) {
  bool mutates = take_word(in, "mutation");
  if (mutates || take_word(in, "query")) {
    take(in, NAME);
    skip_arguments_and_directives(in);
  } else if (take_word(in, "fragment")) {
    expect(in, NAME);
    if (!take_word(in, "on")) in->token = INVALID;
    expect(in, NAME);
    skip_arguments_and_directives(in);
  } else if (take_word(in, "subscription")) {
    return abx__fail(error, ABX_EPOLICY, "no rule allows a GraphQL subscription");
  }
  if (mutates) return read_mutation(in, fields, error);
  if (!skip_group(in, '{')) in->token = INVALID;
  return 0;
}

int abx__graphql_mutations(abx__cur document, json_t *fields, abx__error *error) {
  lexer in = {.rest = document};
  advance(&in);
  while (in.token != END && in.token != INVALID) ABX__TRY(read_definition(&in, fields, error));
  if (in.token == END) return 0;
  return abx__fail(error, ABX_EPROTO,
                   "the GraphQL document is malformed or ambiguous near byte %zu",
                   document.left - in.rest.left);
}
