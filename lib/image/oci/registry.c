/* Makes HTTP requests to an image registry. */
#include "image/oci/registry.h"

#include <curl/curl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/shortage.h"
#include "core/text.h"
#include "image/oci/docker_config.h"
#include "wire/trust.h"

enum { ATTEMPTS = 4, FIRST_PAUSE_MS = 250, STALL_SECONDS = 60, MAX_COMPLAINT = 4096 };

struct abx__registry {
  abx__job *job;
  abx__reference reference;
  abx__pull_options options;
  CURL *curl;
  abx__buf roots;
  abx__login login;
  bool asked_for_login, plain, uses_basic;
  char *token;

  /* These belong to the request that is under way. */
  abx__sink *sink;
  abx__error sink_error;
  bool body_began;
  abx__buf complaint;
  char challenge[2048], curl_error[CURL_ERROR_SIZE];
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

static long status_of(abx__registry *self) {
  long status = 0;
  curl_easy_getinfo(self->curl, CURLINFO_RESPONSE_CODE, &status);
  return status;
}

static size_t on_header(char *line, size_t size, size_t len, void *user) {
  static const char name[] = "www-authenticate:";
  abx__registry *self = user;
  long redirects = 0;
  curl_easy_getinfo(self->curl, CURLINFO_REDIRECT_COUNT, &redirects);
  /* Where a redirect leads must not be able to ask for the login. */
  if (redirects || len < sizeof name || strncasecmp(line, name, strlen(name)) != 0)
    return size * len;
  size_t start = strlen(name), end = len;
  while (start < end && line[start] == ' ') start++;
  while (end > start && (line[end - 1] == '\r' || line[end - 1] == '\n')) end--;
  if (strncasecmp(self->challenge, "bearer", 6) != 0)
    snprintf(self->challenge, sizeof self->challenge, "%.*s", (int)(end - start), line + start);
  return size * len;
}

static size_t on_body(char *data, size_t size, size_t len, void *user) {
  abx__registry *self = user;
  abx__sink *sink = self->sink;
  long status = status_of(self);
  if (status != 200 && status != 206) {
    abx__buf_add(&self->complaint, data, len);
    return self->complaint.bad ? 0 : size * len;
  }
  if (!self->body_began && status == 200 && sink->restart(sink, &self->sink_error) < 0) return 0;
  self->body_began = true;
  return sink->write(sink, data, len, &self->sink_error) < 0 ? 0 : size * len;
}

static int on_progress(void *job, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d) {
  (void)a, (void)b, (void)c, (void)d;
  return abx__job_cancelled(job);
}

static void prepare_request(abx__registry *self, const char *url, abx__sink *sink) {
  CURL *curl = self->curl;
  struct curl_blob roots = {self->roots.data, self->roots.len, CURL_BLOB_NOCOPY};
  curl_easy_reset(curl);
  curl_easy_setopt(curl, CURLOPT_URL, url);
#if CURL_AT_LEAST_VERSION(7, 85, 0)
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, self->plain ? "http,https" : "https");
#else
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS, CURLPROTO_HTTPS | (self->plain ? CURLPROTO_HTTP : 0L));
#endif
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "agentbox/" ABX_VERSION);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)STALL_SECONDS);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_SECONDS);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 256L * 1024);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, self->curl_error);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, self);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, self);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, self->job);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  if (roots.len) curl_easy_setopt(curl, CURLOPT_CAINFO_BLOB, &roots);
  if (self->options.proxy) curl_easy_setopt(curl, CURLOPT_PROXY, self->options.proxy);
  self->sink = sink;
  self->sink_error.code = 0;
  self->body_began = false;
  self->challenge[0] = self->curl_error[0] = 0;
  abx__buf_clear(&self->complaint);
}

static void send_login(abx__registry *self) {
  curl_easy_setopt(self->curl, CURLOPT_USERNAME, self->login.user);
  curl_easy_setopt(self->curl, CURLOPT_PASSWORD, self->login.password);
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
static int perform(abx__registry *self, CURLcode *code, bool *again, abx__error *error) {
  *code = curl_easy_perform(self->curl);
  long status = status_of(self);
  *again = false;
  if (self->sink_error.code) return (*error = self->sink_error).code;
  if (*code == CURLE_ABORTED_BY_CALLBACK) return abx__fail(error, ABX_ECANCELED, "cancelled");
  if (*code == CURLE_OK && (status == 200 || status == 206)) return 0;
  if (*code == CURLE_OK || status >= 400) {
    *again = status == 408 || status == 429 || status >= 500;
    return fail_with_status(self, status, error);
  }
  bool untrusted = *code == CURLE_PEER_FAILED_VERIFICATION;
  *again = !untrusted && *code != CURLE_COULDNT_RESOLVE_HOST && *code != CURLE_TOO_MANY_REDIRECTS &&
           *code != CURLE_UNSUPPORTED_PROTOCOL;
  const char *why = self->curl_error[0] ? self->curl_error : curl_easy_strerror(*code);
  return abx__fail(error, ABX_ESYS, "%s%s", ABX__SHOWN(why),
                   untrusted ? "; name its root with --ca" : "");
}

/* ---- Logging in ---- */

static void add_field(abx__registry *self, abx__buf *form, const char *name, const char *value) {
  char *escaped = curl_easy_escape(self->curl, value, 0);
  abx__buf_printf(form, "%s%s=%s", form->len ? "&" : "", name, escaped ? escaped : "");
  form->bad |= !escaped;
  curl_free(escaped);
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
  if (!abx__challenge_parameter(self->challenge, "realm", realm, sizeof realm))
    return abx__fail(error, ABX_EPROTO, "the registry does not say where to log in");
  abx__buf form = {0};
  if (abx__challenge_parameter(self->challenge, "service", value, sizeof value))
    add_field(self, &form, "service", value);
  snprintf(value, sizeof value, "repository:%s:pull", self->reference.repository);
  add_field(self, &form, "scope", value);
  bool posts = self->login.is_identity_token;
  if (posts) {
    add_field(self, &form, "grant_type", "refresh_token");
    add_field(self, &form, "client_id", "agentbox");
    add_field(self, &form, "refresh_token", self->login.password);
  }
  char *url = form.bad ? NULL
              : posts  ? strdup(realm)
                       : abx__format("%s%c%s", realm, strchr(realm, '?') ? '&' : '?', form.data);
  abx__text_sink reply = abx__text_sink_of(1 << 20);
  CURLcode code;
  prepare_request(self, url, &reply.sink);
  if (posts)
    curl_easy_setopt(self->curl, CURLOPT_POSTFIELDS, form.data);
  else if (self->login.user)
    send_login(self);
  int rc = url ? perform(self, &code, again, error) : abx__fail_memory(error);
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
  if (strncasecmp(self->challenge, "bearer", 6) == 0) return fetch_token(self, again, error);
  self->uses_basic = self->login.user && strncasecmp(self->challenge, "basic", 5) == 0;
  return self->uses_basic ? 0 : (*error = refusal).code;
}

/* ---- The session ---- */

static int request(abx__registry *self, const char *kind, const char *name, abx__sink *sink,
                   CURLcode *code, bool *again, abx__error *error) {
  static const char accept[] =
      "Accept: application/vnd.oci.image.index.v1+json, "
      "application/vnd.oci.image.manifest.v1+json, "
      "application/vnd.docker.distribution.manifest.list.v2+json, "
      "application/vnd.docker.distribution.manifest.v2+json, */*";
  char url[PATH_MAX], range[32];
  bool is_default = strcmp(self->reference.registry, ABX__DEFAULT_REGISTRY) == 0;
  ABX__TRY(abx__path(url, error, "%s://%s%s/v2/%s/%s/%s", self->plain ? "http" : "https",
                     is_default ? "registry-1." : "", self->reference.registry,
                     self->reference.repository, kind, name));
  struct curl_slist *headers = curl_slist_append(NULL, accept);
  if (!headers) return abx__fail_memory(error);
  prepare_request(self, url, sink);
  /* libcurl keeps credentials from any other host, port or scheme that it is redirected to. */
  curl_easy_setopt(self->curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(self->curl, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(self->curl, CURLOPT_HTTPHEADER, headers);
  snprintf(range, sizeof range, "%llu-", (unsigned long long)sink->offset);
  if (sink->offset) curl_easy_setopt(self->curl, CURLOPT_RANGE, range);
  if (self->token) {
    curl_easy_setopt(self->curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(self->curl, CURLOPT_XOAUTH2_BEARER, self->token);
  } else if (self->uses_basic) {
    send_login(self);
  }
  int rc = perform(self, code, again, error);
  curl_slist_free_all(headers);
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
    CURLcode code = CURLE_OK;
    bool again = false;
    uint64_t offset = sink->offset;
    int rc = request(self, kind, name, sink, &code, &again, error);
    if (rc == 0) return 0;
    /* As with Docker, a registry on this machine may do without TLS. */
    if (code == CURLE_SSL_CONNECT_ERROR && !self->plain && is_loopback(self->reference.registry)) {
      self->plain = true;
      continue;
    }
    if (status_of(self) == 416 && offset) {
      ABX__TRY(sink->restart(sink, error));
      continue;
    }
    if (status_of(self) == 401 && !logged_in) {
      rc = log_in(self, &again, error);
      logged_in = rc == 0;
      if (logged_in) continue;
    }
    /* Progress resets the count of attempts, and a token may have expired meanwhile. */
    if (sink->offset > offset && status_of(self) == 206) failures = logged_in = false;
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

static void start_curl(void) { curl_global_init(CURL_GLOBAL_DEFAULT); }

int abx__registry_open(abx__job *job, const abx__reference *reference,
                       const abx__pull_options *options, abx__registry **out, abx__error *error) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start_curl);
  abx__registry *self = malloc(sizeof *self);
  if (!self) return abx__fail_memory(error);
  *self = (abx__registry){.job = job,
                          .reference = *reference,
                          .options = *options,
                          .curl = curl_easy_init(),
                          .complaint.max = MAX_COMPLAINT};
  int rc = self->curl ? gather_roots(self, error) : abx__fail_memory(error);
  if (rc < 0)
    abx__registry_close(self);
  else
    *out = self;
  return rc;
}

void abx__registry_close(abx__registry *self) {
  if (!self) return;
  curl_easy_cleanup(self->curl);
  abx__login_free(&self->login);
  abx__buf_free(&self->roots);
  abx__buf_free(&self->complaint);
  free(self->token);
  free(self);
}
