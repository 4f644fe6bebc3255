/* Keeps track of the policies that the user has trusted. Blocking. */
#pragma once

#include "core/json.h"
#include "loop/ctx.h"

/* Reads a policy file. `facts` describes those very bytes: named, path (with links resolved),
 * sha256, folder (the one it was named in, resolved) and links (where each link on the way lies).
 */
int abx__policy_file_read(const char *path, abx__buf *content, json_t **facts, abx__error *error);
/* Whether the file, or a link on the way to it, lies in one of the resolved `folders`. */
bool abx__policy_file_within(const json_t *facts, const json_t *folders);
/* ABX_EUNTRUSTED unless the user trusted these bytes, reached through whichever of these links lie
 * in `folders`. With `image` true in `facts`, trust as a file of an image will do. */
int abx__trust_verify(const abx__folders *state, const json_t *facts, const json_t *folders,
                      abx__error *error);
/* Both give {path, trusted, changed}, and recording also sha256. With `image`, the file may go into
 * an image, but is not trusted as a policy. */
int abx__trust_record(const abx__folders *state, const char *path, bool image,
                      const char *expected_sha256, json_t **result, abx__error *error);
/* Records nothing. Gives {path, sha256, trusted, source?, previous?: the source last trusted}. */
int abx__trust_compare(const abx__folders *state, const char *path, bool image, json_t **result,
                       abx__error *error);
int abx__trust_revoke(const abx__folders *state, const char *path, json_t **result,
                      abx__error *error);
/* Moves the trust in each file of a folder that has moved. It is still only for the same bytes. */
int abx__trust_follow(const abx__folders *state, const char *from, const char *to,
                      abx__error *error);
