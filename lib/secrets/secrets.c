/* Keeps a box's secrets, their placeholders and the hosts that they are bound to. */
#include "secrets/secrets.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "core/encode.h"
#include "core/fs.h"
#include "core/text.h"
#include "os/clock.h"
#include "policy/rules/match.h"
#include "secrets/aws/keys.h"

/* Letters, digits and _ only, so that it survives a URL, a shell and any configuration file. */
#define PLACEHOLDER_PREFIX "agentbox_placeholder_"

enum { RANDOM_BYTES = 16, RETRY_MS = 1000, MAX_RETRY_MS = 5 * 60 * 1000 };

typedef struct refresh {
  abx__secret *secret;
  char *value;
} refresh;

/* This clock counts the time that the host is suspended, since tokens expire then too. */
static uint64_t now_ms(void) {
  struct timespec now;
  clock_gettime(ABX__CLOCK_WITH_SLEEP, &now);
  return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

int abx__placeholder_make(char out[ABX__PLACEHOLDER_SIZE], abx__error *error) {
  uint8_t random[RANDOM_BYTES];
  ABX__TRY(abx__random(random, sizeof random, error));
  memcpy(out, PLACEHOLDER_PREFIX, sizeof PLACEHOLDER_PREFIX);
  abx__hex(out + strlen(PLACEHOLDER_PREFIX), random, sizeof random);
  return 0;
}

bool abx__placeholder_valid(const char *text) {
  uint8_t random[RANDOM_BYTES];
  return text && strlen(text) == ABX__PLACEHOLDER_SIZE - 1 &&
         abx__starts_with(text, PLACEHOLDER_PREFIX) &&
         abx__unhex(random, text + strlen(PLACEHOLDER_PREFIX), sizeof random);
}

int abx__secrets_new(abx_ctx *ctx, const abx__settings *settings, const json_t *placeholders,
                     abx__secrets **out, abx__error *error) {
  if (settings->secrets.count > ABX__MAX_SECRETS)
    return abx__fail(error, ABX_ELIMIT, "a box can have at most %d secrets", ABX__MAX_SECRETS);
  abx__secrets *secrets = calloc(1, sizeof *secrets);
  if (!secrets) return abx__fail_memory(error);
  secrets->ctx = ctx;
  abx__settings_copy(&secrets->settings, settings);
  for (size_t i = 0; i < settings->secrets.count; i++) {
    const abx__secret_setting *setting = &settings->secrets.items[i];
    abx__secret *secret = &secrets->items[secrets->count++];
    *secret = (abx__secret){.name = setting->name,
                            .header = setting->header,
                            .query = setting->query,
                            .segment = setting->segment,
                            .setting = setting,
                            .owner = secrets,
                            .due = UINT64_MAX};
    snprintf(secret->placeholder, sizeof secret->placeholder, "%s",
             abx__json_string(placeholders, setting->name));
  }
  *out = secrets;
  return 0;
}

static bool has_source(const abx__secret *secret) {
  return secret->setting->from.kind != ABX__FROM_API &&
         secret->setting->from.kind != ABX__FROM_FOUND;
}

static void prepare_signing(abx__secret *secret) {
  secret->signing_key = (abx__sigv4_cache){0};
  abx__masker_free(&secret->aws_masks);
  abx__aws_keys_mask(secret->value, &secret->aws_masks);
  if (secret->previous) abx__aws_keys_mask(secret->previous, &secret->aws_masks);
}

void abx__secret_set_value(abx__secret *secret, char *value) {
  if (secret->value && strcmp(secret->value, value) != 0) {
    abx__wipe_text(secret->previous);
    secret->previous = secret->value;
  } else {
    abx__wipe_text(secret->value);
  }
  secret->value = value;
  secret->owner->changes++;
  if (secret->setting->aws.count) prepare_signing(secret);
  int64_t ttl = secret->setting->ttl_ms;
  int64_t lifetime = secret->setting->aws.count ? abx__aws_keys_lifetime(value) : 0;
  if (lifetime && (!ttl || lifetime < ttl)) ttl = lifetime;
  secret->due = ttl > 0 && has_source(secret) ? now_ms() + (uint64_t)ttl : UINT64_MAX;
  secret->failed = secret->left_out = false;
  secret->retry_ms = 0;
  secret->overtaken = secret->job != NULL;
}

int abx__secrets_load(abx__secrets *secrets, abx__job *job, abx__error *error) {
  for (size_t i = 0; i < secrets->count; i++) {
    abx__secret *secret = &secrets->items[i];
    /* A login is first read when a request needs it, so that no start waits for a refresh. */
    if (secret->setting->from.kind == ABX__FROM_LOGIN) secret->due = 0;
    if (secret->setting->lazy && has_source(secret) && !secret->value) secret->due = 0;
    if (secret->value || !has_source(secret) || secret->due == 0) continue;
    char *value = NULL;
    int rc = abx__secret_read(job, secret, &value, error);
    if (rc == 0)
      abx__secret_set_value(secret, value);
    else if ((rc == ABX_ENOENT || rc == ABX_ESYS) && secret->setting->optional)
      secret->left_out = true;
    else
      return rc;
  }
  return 0;
}

abx__secret *abx__secrets_find(abx__secrets *secrets, const char *name) {
  for (size_t i = 0; i < secrets->count; i++)
    if (strcmp(secrets->items[i].name, name) == 0) return &secrets->items[i];
  return NULL;
}

static bool lists_host(abx__strings hosts, const char *host, uint16_t port) {
  for (size_t i = 0; i < hosts.count; i++)
    if (abx__host_matches(hosts.items[i], host, port)) return true;
  return false;
}

abx__secret_set abx__secrets_naming(const abx__secrets *secrets, const char *host, uint16_t port) {
  abx__secret_set naming = 0;
  for (size_t i = 0; i < secrets->count; i++)
    if (lists_host(secrets->items[i].setting->hosts, host, port) ||
        lists_host(secrets->items[i].setting->guarded_hosts, host, port))
      naming |= (abx__secret_set)1 << i;
  return naming;
}

abx__secret_set abx__secrets_bound_to(const abx__secrets *secrets, const char *host,
                                      uint16_t port) {
  abx__secret_set bound = abx__secrets_naming(secrets, host, port);
  for (size_t i = 0; i < secrets->count; i++)
    if (secrets->items[i].left_out) bound &= ~((abx__secret_set)1 << i);
  return bound;
}

const abx__secret *abx__secrets_certificate_for(const abx__secrets *secrets, const char *host,
                                                uint16_t port) {
  for (size_t i = 0; i < secrets->count; i++) {
    const abx__secret *secret = &secrets->items[i];
    if (secret->setting->is_certificate && !secret->left_out &&
        lists_host(secret->setting->hosts, host, port))
      return secret;
  }
  return NULL;
}

bool abx__secret_serves(const abx__secret *secret, const char *host, const abx__question *request) {
  const abx__secret_setting *setting = secret->setting;
  for (size_t i = 0; i < setting->scopes.count; i++) {
    const abx__secret_scope *scope = &setting->scopes.items[i];
    if (lists_host(scope->hosts, host, request->port) && abx__paths_allow(scope->paths, request))
      return true;
  }
  return !setting->scopes.items && lists_host(setting->hosts, host, request->port);
}

static int refresh_work(abx__job *job, void *user, abx__error *error) {
  refresh *state = user;
  return abx__secret_read(job, state->secret, &state->value, error);
}

/* Requests fail for a while, so that a guest cannot have a failing source read without pause. A
 * command may prompt the user, so its pause grows. */
static void note_failure(abx__secret *secret) {
  secret->failed = true;
  bool grows = secret->retry_ms && secret->setting->from.kind == ABX__FROM_COMMAND;
  secret->retry_ms = grows ? ABX__MIN(2 * secret->retry_ms, (uint64_t)MAX_RETRY_MS) : RETRY_MS;
  secret->due = now_ms() + secret->retry_ms;
}

static void refresh_done(void *user, const abx__error *error) {
  refresh state = *(refresh *)user;
  free(user);
  abx__secret *secret = state.secret;
  abx__secrets *secrets = secret->owner;
  secret->job = NULL;
  if (secret->overtaken || error) {
    abx__wipe_text(state.value);
    if (!secret->overtaken) note_failure(secret);
  } else {
    abx__secret_set_value(secret, state.value);
    /* However short the ttl, the requests that waited get this value. */
    if (secret->due < now_ms() + RETRY_MS / 2) secret->due = now_ms() + RETRY_MS / 2;
  }
  secret->overtaken = false;
  if (secrets->released)
    abx__secrets_free(secrets);
  else if (secrets->refreshed)
    secrets->refreshed(secrets->user, error);
}

static void start_refresh(abx__secret *secret) {
  refresh *state = malloc(sizeof *state);
  abx__job_spec spec = {.work = refresh_work, .done = refresh_done, .user = state};
  if (state) *state = (refresh){.secret = secret};
  if (state && abx__job_start(secret->owner->ctx, &spec, &secret->job, NULL) == 0) return;
  free(state);
  note_failure(secret);
}

static int report_failure(const abx__secret *secret, abx__error *error) {
  if (!secret->value && secret->setting->lazy)
    abx__fail(error, ABX_ESYS, "the host could not read the secret %s", secret->name);
  else
    abx__fail(error, ABX_ESYS, "the secret %s has expired, and the host could not renew it",
              secret->name);
  return abx__secret_add_hint(secret, ABX_ESYS, error);
}

int abx__secrets_freshen(abx__secrets *secrets, abx__secret_set wanted, abx__error *error) {
  int rc = 0;
  for (size_t i = 0; i < secrets->count; i++) {
    abx__secret *secret = &secrets->items[i];
    if (!(wanted >> i & 1)) continue;
    if (!secret->job && secret->due != UINT64_MAX && now_ms() >= secret->due) start_refresh(secret);
    if (secret->job && !secret->overtaken)
      rc = ABX_EAGAIN;
    else if (secret->failed)
      return report_failure(secret, error);
    else if (!secret->value)
      return abx__fail(error, ABX_ENOENT, "the secret %s has not been given a value yet",
                       secret->name);
  }
  return rc;
}

#define BASIC_FORM ":basic:"

/* The length of the ${NAME} or ${NAME:basic:USER} that `text` starts with, or 0. */
static size_t reference_length(const char *text, size_t len, const char *name) {
  size_t at = strlen(name) + 2, form = strlen(BASIC_FORM);
  if (len <= at || text[0] != '$' || text[1] != '{' || memcmp(text + 2, name, at - 2) != 0)
    return 0;
  if (text[at] == '}') return at + 1;
  if (len - at <= form || memcmp(text + at, BASIC_FORM, form) != 0) return 0;
  const char *end = memchr(text + at, '}', len - at);
  return end ? (size_t)(end - text) + 1 : 0;
}

static void add_placeholder(const abx__secret *secret, const char *reference, size_t len,
                            abx__buf *out) {
  size_t user = strlen(secret->name) + 2 + strlen(BASIC_FORM);
  if (len <= user) {
    abx__buf_text(out, secret->placeholder);
    return;
  }
  abx__buf login = {0};
  abx__buf_add(&login, reference + user, len - user - 1);
  abx__buf_printf(&login, ":%s", secret->placeholder);
  if (login.bad)
    out->bad = true;
  else
    abx__base64_encode(out, login.data, login.len);
  abx__buf_free(&login);
}

/* The length of the reference that `text` starts with, or 0. */
static size_t expand_one(abx__secrets *secrets, const char *text, size_t len, abx__buf *out) {
  size_t used = 0;
  for (size_t i = 0; !used && i < secrets->count; i++) {
    const abx__secret *secret = &secrets->items[i];
    used = reference_length(text, len, secret->name);
    if (used && !secret->left_out) add_placeholder(secret, text, used, out);
  }
  abx__strings dropped = secrets->settings.dropped_secrets;
  for (size_t i = 0; !used && i < dropped.count; i++)
    used = reference_length(text, len, dropped.items[i]);
  return used;
}

void abx__secrets_expand(abx__secrets *secrets, const char *text, size_t len, abx__buf *out) {
  for (size_t at = 0; at < len;) {
    size_t used = text[at] == '$' ? expand_one(secrets, text + at, len - at, out) : 0;
    if (!used) abx__buf_add(out, text + at, 1);
    at += used ? used : 1;
  }
}

void abx__secrets_free(abx__secrets *secrets) {
  if (!secrets) return;
  secrets->released = true;
  bool busy = false;
  for (size_t i = 0; i < secrets->count; i++) {
    if (!secrets->items[i].job) continue;
    abx__job_cancel(secrets->items[i].job);
    busy = true;
  }
  if (busy) return; /* the last job to end comes back here */
  for (size_t i = 0; i < secrets->count; i++) {
    abx__wipe_text(secrets->items[i].value);
    abx__wipe_text(secrets->items[i].previous);
    explicit_bzero(&secrets->items[i].signing_key, sizeof(abx__sigv4_cache));
    abx__masker_free(&secrets->items[i].aws_masks);
    json_decref(secrets->items[i].login);
  }
  abx__buf_free(&secrets->issued);
  abx__settings_free(&secrets->settings);
  free(secrets);
}
