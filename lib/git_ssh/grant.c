/* Finds the remote that a request names, and says what to add to the policy if there is none. */
#include "git_ssh/grant.h"

#include "policy/verdict.h"

/* An alias of the user's ssh need not be a host's name, and then no rule is about it. */
static bool ask_about(const abx__ssh_request *request, char host[ABX__HOST_SIZE],
                      abx__question *out) {
  *out = (abx__question){.hook = ABX__ON_CONNECT,
                         .port = request->port ? request->port : ABX__SSH_PORT};
  if (abx__address_parse(request->host, &out->address)) return true;
  out->host = host;
  return abx__host_normalize(request->host, strlen(request->host), host);
}

bool abx__ssh_is_denied(const abx__policy *policy, const abx__ssh_request *request,
                        abx__verdict *verdict) {
  char host[ABX__HOST_SIZE];
  abx__question question;
  return ask_about(request, host, &question) &&
         abx__policy_revoked(policy, &question, NULL, verdict);
}

bool abx__ssh_is_open(const abx__policy *policy, const abx__ssh_request *request) {
  char host[ABX__HOST_SIZE];
  abx__question question;
  return ask_about(request, host, &question) && abx__policy_has_allow_rule(policy, &question);
}

static const abx__ssh_remote *best_match(const abx__settings *settings,
                                         const abx__ssh_request *request) {
  const abx__ssh_remote *best = NULL;
  int best_fit = 0;
  for (size_t i = 0; i < settings->ssh_remotes.count; i++) {
    const abx__ssh_remote *remote = &settings->ssh_remotes.items[i];
    int fit = abx__ssh_request_names(request, remote);
    if (fit <= best_fit || (request->service == ABX__SSH_PUSH && !remote->push)) continue;
    best = remote;
    best_fit = fit;
  }
  return best;
}

static void gather_limits(const abx__settings *settings, const abx__ssh_remote *chosen,
                          json_t *limits) {
  for (size_t i = 0; i < settings->ssh_remotes.count; i++) {
    const abx__ssh_remote *remote = &settings->ssh_remotes.items[i];
    if (remote->push && strcmp(remote->url, chosen->url) == 0)
      json_array_append(limits, remote->push);
  }
}

static void suggest_grant(const abx__ssh_request *request, abx__verdict *verdict) {
  bool pushes = request->service == ABX__SSH_PUSH;
  abx__verdict_deny(
      verdict, "default",
      "no rule allows this %s; add to the policy's use: { \"git\", remote = \"%s\"%s }",
      pushes ? "push" : "fetch", abx__ssh_request_url(request, (char[ABX__SSH_URL_SIZE]){0}),
      pushes ? ", write = true" : "");
}

const abx__ssh_remote *abx__ssh_grant(const abx__policy *policy, const abx__ssh_request *request,
                                      json_t *limits, abx__verdict *verdict) {
  const abx__settings *settings = abx__policy_settings(policy);
  const abx__ssh_remote *remote = best_match(settings, request);
  if (settings->offline) {
    abx__verdict_deny(verdict, "offline", "the box is offline");
  } else if (abx__ssh_is_denied(policy, request, verdict)) {
    return NULL;
  } else if (settings->no_secrets) {
    abx__verdict_deny(verdict, "no_secrets", "the box has no secrets, so it cannot use your ssh");
  } else if (!remote) {
    suggest_grant(request, verdict);
  } else {
    abx__verdict_allow(verdict, remote->url);
    gather_limits(settings, remote, limits);
    return remote;
  }
  return NULL;
}
