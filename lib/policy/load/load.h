/* Loads a configuration's layers into one policy. */
#pragma once

#include "loop/job.h"
#include "policy/settings.h"

typedef struct abx__policy abx__policy;

/* A configuration as a document that can be stored, with absolute paths. Borrowed. */
json_t *abx__config_document(const abx_config *config);
/* Refuses a configuration that lacks a layer because a call on it failed. Accepts NULL. */
int abx__config_check_built(const abx_config *config, abx__error *error);

/* Blocking. Reads, checks and merges the layers. Afterwards the policy belongs to the loop. */
int abx__policy_load(abx_ctx *ctx, abx__job *job, const json_t *document, abx__policy **out,
                     abx__error *error);
void abx__policy_free(abx__policy *policy);

/* They change only when a sign-in begins. Borrowed. */
const abx__settings *abx__policy_settings(const abx__policy *policy);
/* The policy that `setup` runs under, or NULL. It lives as long as `policy`. */
abx__policy *abx__policy_of_setup(const abx__policy *policy);
/* The bytes of settings.image.dockerfile, as they were trusted. */
const abx__buf *abx__policy_dockerfile(const abx__policy *policy);
/* Of every layer's content, in hex. */
const char *abx__policy_hash(const abx__policy *policy);
/* Whether a package manager's profile makes the box ask, so that answers start as read-only. */
bool abx__policy_asks_for_downloads(const abx__policy *policy);
/* The token that a built-in profile found for a secret with from = { found = label }, or NULL. */
const json_t *abx__policy_found(const abx__policy *policy, const char *label);
