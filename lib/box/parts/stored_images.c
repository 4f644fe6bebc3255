/* Finds an image in the store, or pulls it under a policy. */
#include "box/parts/stored_images.h"

#include "core/text.h"
#include "image/oci/import.h"
#include "policy/load/load.h"
#include "policy/policy.h"

int abx__images_obtain(const abx_ctx *ctx, abx__image_store *store, const abx__policy *policy,
                       const char *name, bool refresh, json_t **image, abx__error *error) {
  int rc = refresh ? ABX_ENOENT : abx__images_find(store, name, image, error);
  if (rc != ABX_ENOENT || (!refresh && abx__digest_hex(name))) return rc;
  const abx__settings *settings = abx__policy_settings(policy);
  if (settings->offline)
    return abx__fail(error, ABX_ENOENT,
                     "the image '%s' is not here and the policy is offline; pull it first",
                     ABX__SHOWN(name));
  abx__pull_options options = {
      .ca = settings->ca,
      .proxy = settings->no_proxy ? "" : abx__policy_proxy(policy),
      .user_home = ctx->folders.user_home,
  };
  return abx__image_pull(store, name, &options, image, error);
}
