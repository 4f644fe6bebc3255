/* Decides which files are taken to hold credentials, by their names and by their content. */
#pragma once

#include "core/tokens.h"

typedef enum abx__credential {
  ABX__CREDENTIAL_NO,
  ABX__CREDENTIAL_YES,
  /* Such as *.pem, which is as often a public certificate: ask abx__holds_private_key(). */
  ABX__CREDENTIAL_IF_KEY,
} abx__credential;

enum {
  ABX__CREDENTIAL_SNIFF_SIZE = 32 * 1024,
  /* A larger file is known only by its name. */
  ABX__MAX_SEARCHED_FILE = 1024 * 1024,
};

/* ---- By name (credential_names.c). Letter case never matters. -------------------------------- */

/* For anything but a folder; a backup or a copy counts as its original. Give as much of the path as
 * is known, since the folders count too (.aws/config, .ssh/anything). */
abx__credential abx__credential_by_name(const char *path);
/* Whether a key there would be one that was made for tests or examples. */
bool abx__is_test_path(const char *path);
/* Whether it is beneath a folder such as node_modules. What is there has been published, so its
 * content is not searched. */
bool abx__is_installed_package(const char *path);

/* ---- By content (credential_content.c) ------------------------------------------------------- */

/* For a file whose name suggests a key: a header is enough. `data` is its start. */
bool abx__holds_private_key(const void *data, size_t len);
/* Whether a file that starts so is a program, an archive or a picture, which are not searched. */
bool abx__is_opaque(const void *start, size_t len);
/* Calls `each` with the tokens and private keys in a file until it gives something other than 0,
 * and gives that, or ABX_ENOMEM. */
int abx__each_credential(const void *data, size_t len,
                         int (*each)(void *user, const abx__token *found), void *user);
/* Whether it has any. A failure counts as a yes. */
bool abx__holds_credential(const void *data, size_t len);
/* The same, but for those that are also in `known`. */
bool abx__holds_new_credential(const void *data, size_t len, abx__cur known);
/* Whether it is all NAME=VALUE, and no name or address suggests a login. */
bool abx__holds_only_plain_settings(const void *data, size_t len);

/* ---- Files (credentials.c). Blocking. A link is not followed. -------------------------------- */

/* Appends at most `max` bytes of the file `name` in `folder_fd`, and none of what is no regular
 * file or is opaque. False, with errno, if it cannot be read. */
bool abx__read_searchable(int folder_fd, const char *name, size_t max, abx__buf *out);
/* By its name, which is `path`. It is opened only when that leaves doubt. */
bool abx__is_credential_file(int folder_fd, const char *name, const char *path);
/* By its content. */
bool abx__file_holds_credential(int folder_fd, const char *name);

/* Whether a file that git tracks, and whose name is a credential's, is known to be harmless: a
 * test's key, or an .npmrc with no login. */
bool abx__is_harmless_if_tracked(const char *path, const void *data, size_t len);
/* By name and by content, for a mount or an image's context, where nobody is asked. `path` is
 * absolute. Git is consulted only about a file that would otherwise be hidden. */
bool abx__is_hidden_file(int folder_fd, const char *name, const char *path);
/* tracked.c. The end of `path` that is its name in the nearest repository above it, if that tracks
 * it; else NULL. It runs git, so a helper defines its own. */
const char *abx__tracked_name(const char *path);
/* Appends `value` without the password or token that it may hold if it is a URL. */
void abx__git_strip_credentials(const char *value, abx__buf *out);
