/* Keeps each login in logins/NAME.json, the only file that holds a secret. It is replaced
 * atomically, so it is read without the lock. Whoever writes it holds NAME.json.lock. No message
 * here quotes it. */
#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "core/encode.h"
#include "core/fs.h"
#include "core/text.h"
#include "login/login.h"

enum { VERSION = 1, LOCK_POLL_MS = 25, LOCK_PATIENCE_MS = 90 * 1000, RETRY_MS = 5000 };

static int64_t now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static int lock_store(abx__job *job, const char *path, abx__error *error) {
  char lock[PATH_MAX];
  ABX__TRY(abx__path(lock, error, "%.*s", (int)(strrchr(path, '/') - path), path));
  ABX__TRY(abx__make_folders(lock, 0700, error));
  ABX__TRY(abx__path(lock, error, "%s.lock", path));
  for (int waited = 0;; waited += LOCK_POLL_MS) {
    int fd = abx__lock(lock, false, error);
    if (fd != ABX_EBUSY || waited >= LOCK_PATIENCE_MS) return fd;
    if (abx__job_cancelled(job)) return abx__fail(error, ABX_ECANCELED, "cancelled");
    nanosleep(&(struct timespec){.tv_nsec = LOCK_POLL_MS * 1000000L}, NULL);
  }
}

int abx__login_load(const char *path, const char *name, json_t **record, abx__error *error) {
  struct stat status;
  *record = NULL;
  if (stat(path, &status) == 0 && status.st_mode & 077)
    return abx__fail(error, ABX_EPOLICY, "other users have access to %s; run chmod 600 on it",
                     ABX__SHOWN(path));
  int rc = abx__json_load(path, VERSION, record, error);
  if (rc == ABX_ENOENT)
    return abx__fail(error, rc, "there is no login %s; run 'agentbox login %s'", name, name);
  if (rc < 0 && rc != ABX_EPROTO) return rc;
  if (rc == 0 && abx__json_string(*record, "access_token")) return 0;
  json_decref(*record);
  *record = NULL;
  return abx__fail(error, ABX_EPROTO, "%s is damaged; run 'agentbox login %s' again",
                   ABX__SHOWN(path), name);
}

static bool is_subset(const json_t *some, const json_t *all) {
  for (size_t i = 0; i < json_array_size(some); i++) {
    if (!abx__json_contains(all, json_array_get(some, i))) return false;
  }
  return true;
}

int abx__login_load_for(const json_t *login, json_t **record, abx__error *error) {
  const char *name = abx__json_string(login, "name");
  ABX__TRY(abx__login_load(abx__json_string(login, "store"), name, record, error));
  if (json_equal(json_object_get(login, "token_url"), json_object_get(*record, "token_url")) &&
      is_subset(json_object_get(login, "hosts"), json_object_get(*record, "hosts")))
    return 0;
  json_decref(*record);
  *record = NULL;
  return abx__fail(error, ABX_EPOLICY,
                   "this policy would send the login %s to a host or token_url that it was not "
                   "made for. If that is right, put it in the profile and run 'agentbox login %s'",
                   name, name);
}

int abx__login_create(abx__job *job, const json_t *login, json_t *client, const json_t *reply,
                      json_t **record, abx__error *error) {
  const char *path = abx__json_string(login, "store");
  *record =
      json_pack("{sO sO sO sI}", "token_url", json_object_get(login, "token_url"), "hosts",
                json_object_get(login, "hosts"), "client", client, "created", (json_int_t)now_ms());
  if (!*record) return abx__fail_memory(error);
  ABX__TRY(abx__login_absorb(*record, reply, now_ms(), error));
  int lock = lock_store(job, path, error);
  if (lock < 0) return lock;
  int rc = abx__json_save(path, *record, VERSION, true, error);
  close(lock);
  return rc;
}

int abx__login_remove(abx__job *job, const char *path, const char *name, abx__error *error) {
  if (access(path, F_OK) != 0 && errno == ENOENT)
    return abx__fail(error, ABX_ENOENT, "there is no login %s; 'agentbox login' lists them", name);
  int lock = lock_store(job, path, error);
  if (lock < 0) return lock;
  int rc = unlink(path) == 0 ? 0 : abx__fail_errno(error, "cannot remove %s", ABX__SHOWN(path));
  close(lock);
  return rc;
}

static void write_refresh_request(const json_t *record, abx__buf *body) {
  const json_t *client = json_object_get(record, "client");
  json_t *parameters = json_pack("{ss ss}", "grant_type", "refresh_token", "refresh_token",
                                 abx__json_string(record, "refresh_token"));
  body->bad = json_object_update_missing(parameters, json_object_get(client, "parameters")) < 0;
  const char *name;
  json_t *unused;
  if (abx__json_bool(client, "json") && !body->bad) {
    abx__json_dump(body, parameters, false);
  } else {
    json_object_foreach(parameters, name, unused) {
      const char *value = abx__json_string(parameters, name);
      abx__buf_printf(body, "%s%s=", body->len ? "&" : "", name);
      abx__percent_encode(body, value ? value : "");
    }
  }
  json_decref(parameters);
}

static int refresh(const json_t *login, json_t *record, abx__error *error) {
  const char *name = abx__json_string(login, "name");
  if (!abx__json_string(record, "refresh_token"))
    return abx__fail(error, ABX_ENOENT, "it has no refresh token; run 'agentbox login %s'", name);
  abx__buf body = {0};
  json_t *reply = NULL;
  long status = 0;
  int64_t asked = now_ms();
  write_refresh_request(record, &body);
  int rc = abx__login_post(login, json_object_get(json_object_get(record, "client"), "headers"),
                           &body, &status, &reply, error);
  if (rc == 0 && status == 200)
    rc = abx__login_absorb(record, reply, asked, error);
  else if (rc == 0 && (status == 400 || status == 401))
    rc = abx__fail(error, ABX_EPOLICY, "the service has ended it; run 'agentbox login %s'", name);
  else if (rc == 0)
    rc = abx__fail(error, ABX_ESYS, "the token endpoint answered with status %ld", status);
  json_decref(reply);
  abx__wipe_buf(&body);
  return rc;
}

static bool has_passed(const json_t *record, const char *key) {
  return now_ms() >= abx__json_int(record, key, INT64_MAX);
}

/* A failure is stored too, so that the boxes that waited do not each try again. Saving first finds
 * a full disk while the refresh token is still unspent. */
static int renew(const json_t *login, json_t *record, abx__error *error) {
  const char *path = abx__json_string(login, "store");
  abx__error why;
  ABX__TRY(abx__json_save(path, record, VERSION, true, error));
  if (refresh(login, record, &why) < 0 &&
      (json_object_set_new(record, "failure", abx__json_text(why.text)) < 0 ||
       json_object_set_new(record, "renew_at", json_integer(now_ms() + RETRY_MS)) < 0))
    return abx__fail_memory(error);
  return abx__json_save(path, record, VERSION, true, error);
}

static int load_fresh(abx__job *job, const json_t *login, json_t **record, abx__error *error) {
  ABX__TRY(abx__login_load_for(login, record, error));
  if (!has_passed(*record, "renew_at")) return 0;
  int lock = lock_store(job, abx__json_string(login, "store"), error);
  if (lock < 0) return lock;
  json_decref(*record);
  int rc = abx__login_load_for(login, record, error);
  if (rc == 0 && has_passed(*record, "renew_at")) rc = renew(login, *record, error);
  close(lock);
  return rc;
}

int abx__login_access_token(abx__job *job, const json_t *login, abx__buf *out, abx__error *error) {
  json_t *record = NULL;
  int rc = load_fresh(job, login, &record, error);
  const char *failure = abx__json_string(record, "failure");
  if (rc == 0 && failure && has_passed(record, "expires"))
    rc = abx__fail(error, ABX_EPOLICY, "the login %s has expired, and could not be renewed: %s",
                   abx__json_string(login, "name"), failure);
  if (rc == 0) abx__buf_text(out, abx__json_string(record, "access_token"));
  json_decref(record);
  return rc == 0 && out->bad ? abx__fail_memory(error) : rc;
}
