/* Reads a secret's value from its source. No message here quotes a value, or what a command
 * printed. */
#include <stdlib.h>
#include <unistd.h>

#include "core/encode.h"
#include "core/fs.h"
#include "core/shortage.h"
#include "core/text.h"
#include "http/message/headers.h"
#include "login/login.h"
#include "loop/child.h"
#include "loop/projects.h"
#include "secrets/aws/keys.h"
#include "secrets/secrets.h"
#include "tls/roots.h"

enum { COMMAND_TIMEOUT_MS = 120 * 1000 }; /* long enough to type a passphrase */
enum { MAX_CREDENTIALS_FILE = 4 << 20 };

static bool is_space(char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; }

static int make_identity(const abx__secret *secret, const char *text, size_t len, char **out,
                         abx__error *error) {
  const char *file = secret->setting->certificate_file;
  abx__buf pem = {0};
  int rc = file ? abx__roots_read_file(file, &pem, error) : 0;
  if (rc < 0) abx__fail(error, rc, "the secret %s: %s", ABX__SHOWN(secret->name), error->text);
  abx__buf_printf(&pem, "%.*s\n", (int)len, text);
  if (rc == 0 && pem.bad) rc = abx__fail_memory(error);
  const char *fault = rc == 0 ? abx__tls_identity_fault((const char *)pem.data) : NULL;
  if (fault) rc = abx__fail(error, ABX_EINVAL, "the secret %s %s", ABX__SHOWN(secret->name), fault);
  if (rc == 0 && !(*out = strdup((const char *)pem.data))) rc = abx__fail_memory(error);
  abx__wipe_buf(&pem);
  return rc;
}

static int make_aws_keys(const abx__secret *secret, abx__cur text, char **out, abx__error *error) {
  abx__error why;
  int rc = abx__aws_keys_read(text, secret->setting->from.section, out, &why);
  return rc < 0 ? abx__fail(error, rc, "the secret %s %s", ABX__SHOWN(secret->name), why.text) : 0;
}

int abx__secret_clean(const abx__secret *secret, const char *text, size_t len, char **out,
                      abx__error *error) {
  const char *name = secret->name;
  size_t mark = abx__bom_length(text, len);
  text += mark;
  len -= mark;
  while (len > 0 && is_space(text[0])) text++, len--;
  while (len > 0 && is_space(text[len - 1])) len--;
  if (len == 0) return abx__fail(error, ABX_ENOENT, "the secret %s is empty", ABX__SHOWN(name));
  if (secret->setting->aws.count) return make_aws_keys(secret, abx__cur_of(text, len), out, error);
  if (len > ABX__MAX_SECRET_SIZE)
    return abx__fail(error, ABX_ELIMIT, "the secret %s is longer than 16 KiB", ABX__SHOWN(name));
  if (secret->setting->is_certificate) return make_identity(secret, text, len, out, error);
  if (!abx__header_value_valid(text, len))
    return abx__fail(error, ABX_EINVAL,
                     "the secret %s has more than one line, or a control character, so it cannot "
                     "go in a request; give the credential alone",
                     ABX__SHOWN(name));
  return (*out = strndup(text, len)) ? 0 : abx__fail_memory(error);
}

static int read_variable(const char *name, const char *variable, abx__buf *out, abx__error *error) {
  const char *value = getenv(variable);
  if (!value || !*value)
    return abx__fail(error, ABX_ENOENT,
                     "the secret %s has no value: set the environment variable %s, or run with "
                     "--no-secrets",
                     ABX__SHOWN(name), ABX__SHOWN(variable));
  abx__buf_text(out, value);
  if (abx__buf_lacked_memory(out, strlen(value))) return abx__fail_memory(error);
  return out->bad ? abx__fail(error, ABX_ELIMIT, "the secret %s is too long", ABX__SHOWN(name)) : 0;
}

static int read_file(const char *name, const char *path, abx__buf *out, abx__error *error) {
  int rc = abx__read_file(path, out, error);
  if (rc == 0) return 0;
  return abx__fail(error, rc, "the secret %s has no value: %s", ABX__SHOWN(name), error->text);
}

static int run_command(abx__job *job, const char *name, const abx__secret_source *from,
                       abx__buf *out, abx__error *error) {
  const char *const *argv = from->command.items;
  if (!from->command.count)
    return abx__fail(error, ABX_EPOLICY, "the secret %s has no source here", ABX__SHOWN(name));
  abx__child_spec spec = {
      .argv = argv, .host_variables = true, .cwd = from->cwd, .same_session = true};
  /* Only a path that a policy spells out can be the project's; the user wrote no built-in one. */
  int rc = from->built_in && strchr(argv[0], '/') && abx__from_project(argv[0])
               ? abx__fail(error, ABX_ENOENT, "%s is in the project", ABX__SHOWN(argv[0]))
               : abx__child_run(job, &spec, COMMAND_TIMEOUT_MS, out, error);
  if (rc == ABX_ESYS) /* that message quotes stderr, where a script may have traced the value */
    abx__fail(error, rc, "the secret %s has no value: its command, %s, failed; run it to see why",
              ABX__SHOWN(name), ABX__SHOWN(argv[0]));
  else if (rc < 0)
    abx__fail(error, rc, "the secret %s has no value: %s", ABX__SHOWN(name), error->text);
  return rc;
}

/* The parser's own message could quote the value. */
static int take_member(const abx__secret *secret, const abx__buf *text, char **out,
                       abx__error *error) {
  const char *name = secret->name, *member = secret->setting->from.member;
  size_t mark = abx__bom_length(text->data, text->len);
  json_t *json = text->len ? abx__json_parse(text->data + mark, text->len - mark, NULL) : NULL;
  const json_t *value = json_object_get(json, member);
  int rc = json_is_string(value)
               ? abx__secret_clean(secret, json_string_value(value), json_string_length(value), out,
                                   error)
               : abx__fail(error, ABX_ENOENT,
                           "the secret %s has no value: its source is not a JSON object with the "
                           "string \"%s\"",
                           ABX__SHOWN(name), ABX__SHOWN(member));
  json_decref(json);
  return rc;
}

int abx__secret_add_hint(const abx__secret *secret, int rc, abx__error *error) {
  const char *hint = secret->setting->from.hint;
  return hint && error ? abx__fail(error, rc, "%s; %s", error->text, ABX__SHOWN(hint)) : rc;
}

int abx__secret_read(abx__job *job, const abx__secret *secret, char **out, abx__error *error) {
  const char *name = secret->name;
  const abx__secret_source *from = &secret->setting->from;
  abx__buf text = {.max = from->section ? MAX_CREDENTIALS_FILE : 4 * (size_t)ABX__MAX_SECRET_SIZE};
  int rc = secret->login                 ? abx__login_access_token(job, secret->login, &text, error)
           : from->kind == ABX__FROM_ENV ? read_variable(name, from->name, &text, error)
           : from->kind == ABX__FROM_FILE ? read_file(name, from->name, &text, error)
                                          : run_command(job, name, from, &text, error);
  if (rc == 0)
    rc = from->member ? take_member(secret, &text, out, error)
                      : abx__secret_clean(secret, (const char *)text.data, text.len, out, error);
  abx__wipe_buf(&text);
  return rc < 0 ? abx__secret_add_hint(secret, rc, error) : 0;
}
