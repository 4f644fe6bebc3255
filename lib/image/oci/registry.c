/* Makes HTTP requests to an image registry. */
#include "image/oci/registry.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "core/encode.h"
#include "core/shortage.h"
#include "core/text.h"
#include "image/oci/docker_config.h"
#include "wire/fetch.h"
#include "wire/trust.h"

enum { ATTEMPTS = 4, FIRST_PAUSE_MS = 250, MAX_COMPLAINT = 4096 };

struct abx__registry {
  abx__job *job;
  abx__reference reference;
  abx__pull_options options;
  abx__call call;
  abx__buf roots;
  abx__login login;
  bool asked_for_login, plain, uses_basic;
  char *token;

  /* These belong to the request that is under way. */
  abx__sink *sink;
  bool body_began;
  abx__buf complaint;
  abx__fetch_result result;
};

static int write_text(abx__sink *sink, const void *data, size_t len, abx__error *error) {
  abx__buf *text = &((abx__text_sink *)sink)->text;
  abx__buf_add(text, data, len);
  if (abx__buf_lacked_memory(text, len)) return abx__fail_memory(error);
  return text->bad ? abx__fail(error, ABX_ELIMIT, "a reply is over %s", ABX__SIZE_TEXT(text->max))
                   : 0;
}

static int restart_text(abx__sink *sink, abx__error *error) {
  (void)error;
  abx__buf_clear(&((abx__text_sink *)sink)->text);
  return 0;
}

abx__text_sink abx__text_sink_of(size_t max) {
  return (abx__text_sink){.sink = {write_text, restart_text}, .text.max = max};
}

bool abx__challenge_parameter(const char *challenge, const char *name, char *out, size_t size) {
  for (const char *at = challenge + strcspn(challenge, " "); *at;) {
    at += strspn(at, " \t,");
    size_t name_len = strcspn(at, "=,"), len = 0;
    bool wanted = name_len == strlen(name) && strncasecmp(at, name, name_len) == 0;
    at += name_len;
    if (*at != '=') continue;
    bool quoted = *++at == '"';
    for (at += quoted; *at && *at != (quoted ? '"' : ','); at++) {
      if (quoted && *at == '\\' && at[1]) at++;
      if (wanted && len + 1 >= size) return false;
      if (wanted) out[len++] = *at;
    }
    if (wanted) return out[len] = 0, true;
    if (*at) at++;
  }
  return false;
}

/* ---- One request ---- */

static int take_body(void *user, int status, abx__cur data, abx__error *error) {
  abx__registry *self = user;
  abx__sink *sink = self->sink;
  if (status != 200 && status != 206) {
    abx__buf_add(&self->complaint, data.at, data.left);
    return self->complaint.bad;
  }
  if (!self->body_began && status == 200) ABX__TRY(sink->restart(sink, error));
  self->body_began = true;
  ABX__TRY(sink->write(sink, data.at, data.left, error));
  return 0;
}

static abx__fetch_request request_for(abx__registry *self, const char *url, bool with_login) {
  return (abx__fetch_request){.url = url,
                              .proxy = self->options.proxy,
                              .user = with_login ? self->login.user : NULL,
                              .password = with_login ? self->login.password : NULL,
                              .user_agent = "agentbox/" ABX_VERSION,
                              .roots = abx__cur_of(self->roots.data, self->roots.len),
                              .allows_plain = self->plain,
                              .take = take_body,
                              .context = self};
}

static int fail_with_status(abx__registry *self, long status, abx__error *error) {
  json_t *json = abx__json_parse(self->complaint.data, self->complaint.len, NULL);
  const char *said =
      abx__json_string(json_array_get(json_object_get(json, "errors"), 0), "message");
  bool denied = status == 401 || status == 403;
  int rc =
      abx__fail(error, status == 404 ? ABX_ENOENT : ABX_ESYS, "the registry answered %ld%s%s%s",
                status, said ? ": " : "", ABX__SHOWN(said ? said : ""),
                denied ? "; check the name, or log in with 'docker login'" : "");
  json_decref(json);
  return rc;
}

/* 0, or an error. `*again` says that trying once more might help. */
static int perform(abx__registry *self, const abx__fetch_request *request, abx__sink *sink,
                   bool *again, abx__error *error) {
  self->sink = sink;
  self->body_began = *again = false;
  abx__buf_clear(&self->complaint);
  ABX__TRY(abx__fetch(&self->call, self->job, request, &self->result, error));
  abx__fetch_outcome outcome = self->result.outcome;
  int status = self->result.status;
  if (outcome == ABX__FETCH_DONE && (status == 200 || status == 206)) return 0;
  if (outcome == ABX__FETCH_DONE || status >= 400) {
    *again = status == 408 || status == 429 || status >= 500;
    return fail_with_status(self, status, error);
  }
  *again = outcome == ABX__FETCH_BROKEN || outcome == ABX__FETCH_NO_TLS;
  return abx__fail(error, ABX_ESYS, "%s%s", self->result.why,
                   outcome == ABX__FETCH_UNTRUSTED ? "; name its root with --ca" : "");
}

/* ---- Logging in ---- */

static void add_field(abx__buf *form, const char *name, const char *value) {
  abx__buf_printf(form, "%s%s=", form->len ? "&" : "", name);
  abx__percent_encode(form, value);
}

static int take_token(abx__registry *self, const abx__buf *reply, abx__error *error) {
  json_t *json = abx__json_parse(reply->data, reply->len, NULL);
  const char *token = abx__json_string(json, "token");
  if (!token || !*token) token = abx__json_string(json, "access_token");
  free(self->token);
  self->token = token && !strpbrk(token, "\r\n") ? strdup(token) : NULL;
  json_decref(json);
  return self->token ? 0 : abx__fail(error, ABX_EPROTO, "the registry's login gave no token");
}

static int fetch_token(abx__registry *self, bool *again, abx__error *error) {
  char realm[1024], value[1024];
  if (!abx__challenge_parameter(self->result.challenge, "realm", realm, sizeof realm))
    return abx__fail(error, ABX_EPROTO, "the registry does not say where to log in");
  abx__buf form = {0};
  if (abx__challenge_parameter(self->result.challenge, "service", value, sizeof value))
    add_field(&form, "service", value);
  snprintf(value, sizeof value, "repository:%s:pull", self->reference.repository);
  add_field(&form, "scope", value);
  bool posts = self->login.is_identity_token;
  if (posts) {
    add_field(&form, "grant_type", "refresh_token");
    add_field(&form, "client_id", "agentbox");
    add_field(&form, "refresh_token", self->login.password);
  }
  char *url = form.bad ? NULL
              : posts  ? strdup(realm)
                       : abx__format("%s%c%s", realm, strchr(realm, '?') ? '&' : '?', form.data);
  abx__text_sink reply = abx__text_sink_of(1 << 20);
  abx__fetch_request request = request_for(self, url, !posts && self->login.user);
  if (posts) request.post = abx__cur_of(form.data, form.len);
  int rc = url ? perform(self, &request, &reply.sink, again, error) : abx__fail_memory(error);
  if (rc == 0) rc = take_token(self, &reply.text, error);
  free(url);
  abx__buf_free(&form);
  abx__buf_free(&reply.text);
  return rc;
}

/* `error` holds the refusal, which stands if there is nothing to answer with. */
static int log_in(abx__registry *self, bool *again, abx__error *error) {
  abx__error refusal = *error;
  if (!self->asked_for_login)
    ABX__TRY(abx__docker_login(self->job, self->options.user_home, self->reference.registry,
                               &self->login, error));
  self->asked_for_login = true;
  if (strncasecmp(self->result.challenge, "bearer", 6) == 0) return fetch_token(self, again, error);
  self->uses_basic = self->login.user && strncasecmp(self->result.challenge, "basic", 5) == 0;
  return self->uses_basic ? 0 : (*error = refusal).code;
}

/* ---- The session ---- */

static int request(abx__registry *self, const char *kind, const char *name, abx__sink *sink,
                   bool *again, abx__error *error) {
  static const char accept[] =
      "Accept: application/vnd.oci.image.index.v1+json, "
      "application/vnd.oci.image.manifest.v1+json, "
      "application/vnd.docker.distribution.manifest.list.v2+json, "
      "application/vnd.docker.distribution.manifest.v2+json, */*";
  char url[PATH_MAX];
  bool is_default = strcmp(self->reference.registry, ABX__DEFAULT_REGISTRY) == 0;
  ABX__TRY(abx__path(url, error, "%s://%s%s/v2/%s/%s/%s", self->plain ? "http" : "https",
                     is_default ? "registry-1." : "", self->reference.registry,
                     self->reference.repository, kind, name));
  abx__buf headers = {0};
  abx__buf_string(&headers, accept);
  abx__fetch_request get = request_for(self, url, !self->token && self->uses_basic);
  get.token = self->token;
  get.headers = abx__cur_of(headers.data, headers.len);
  get.from = sink->offset;
  get.follows = true;
  int rc = headers.bad ? abx__fail_memory(error) : perform(self, &get, sink, again, error);
  abx__buf_free(&headers);
  return rc;
}

static bool is_loopback(const char *registry) {
  char host[256];
  snprintf(host, sizeof host, "%.*s", (int)strcspn(registry, ":"), registry);
  return strcmp(host, "localhost") == 0 || abx__starts_with(registry, "[::1]") ||
         (abx__starts_with(host, "127.") && !host[strspn(host, "0123456789.")]);
}

int abx__registry_get(abx__registry *self, const char *kind, const char *name, abx__sink *sink,
                      abx__error *error) {
  bool logged_in = false;
  for (unsigned failures = 0;;) {
    bool again = false;
    uint64_t offset = sink->offset;
    int rc = request(self, kind, name, sink, &again, error);
    if (rc == 0) return 0;
    /* As with Docker, a registry on this machine may do without TLS. */
    if (self->result.outcome == ABX__FETCH_NO_TLS && !self->plain &&
        is_loopback(self->reference.registry)) {
      self->plain = true;
      continue;
    }
    if (self->result.status == 416 && offset) {
      ABX__TRY(sink->restart(sink, error));
      continue;
    }
    if (self->result.status == 401 && !logged_in) {
      rc = log_in(self, &again, error);
      logged_in = rc == 0;
      if (logged_in) continue;
    }
    /* Progress resets the count of attempts, and a token may have expired meanwhile. */
    if (sink->offset > offset && self->result.status == 206) failures = logged_in = false;
    if (!again || ++failures == ATTEMPTS || abx__job_cancelled(self->job)) return rc;
    usleep((FIRST_PAUSE_MS * 1000U) << (failures - 1));
  }
}

/* libcurl takes either its default roots or ours, so ours have to include them. */
static int gather_roots(abx__registry *self, abx__error *error) {
  static const char *const bundles[] = {ABX__TRUST_BUNDLES};
  const char *chosen = getenv("SSL_CERT_FILE");
  for (size_t i = 0; i < self->options.ca.count; i++) {
    ABX__TRY(abx__read_file(self->options.ca.items[i], &self->roots, error));
    abx__buf_u8(&self->roots, '\n');
  }
  ABX__TRY(
      abx__docker_roots(self->options.user_home, self->reference.registry, &self->roots, error));
  if (chosen && *chosen) return abx__read_file(chosen, &self->roots, error);
  for (size_t i = 0; self->roots.len && i < ABX__COUNT(bundles); i++) {
    if (abx__read_file(bundles[i], &self->roots, NULL) == 0) break;
  }
  return self->roots.bad ? abx__fail_memory(error) : 0;
}

int abx__registry_open(abx__job *job, const abx__reference *reference,
                       const abx__pull_options *options, abx__registry **out, abx__error *error) {
  abx__registry *self = malloc(sizeof *self);
  if (!self) return abx__fail_memory(error);
  *self = (abx__registry){
      .job = job, .reference = *reference, .options = *options, .complaint.max = MAX_COMPLAINT};
  int rc = gather_roots(self, error);
  if (rc < 0)
    abx__registry_close(self);
  else
    *out = self;
  return rc;
}

void abx__registry_close(abx__registry *self) {
  if (!self) return;
  abx__call_close(&self->call);
  abx__login_free(&self->login);
  abx__buf_free(&self->roots);
  abx__buf_free(&self->complaint);
  free(self->token);
  free(self);
}
