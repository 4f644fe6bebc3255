/* Which files are taken to hold credentials. Letter case never matters. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef enum abx__credential {
  ABX__CREDENTIAL_NO,
  ABX__CREDENTIAL_YES,
  /* Such as *.pem, which is as often a public certificate: ask abx__holds_private_key(). */
  ABX__CREDENTIAL_IF_KEY,
} abx__credential;

enum { ABX__CREDENTIAL_SNIFF_SIZE = 32 * 1024 };

/* By name alone, for anything but a folder. Give as much of the path as is known, since the
 * folders count too (.aws/config, .ssh/anything). */
abx__credential abx__credential_by_name(const char *path);
/* `data` is the start of a file; ABX__CREDENTIAL_SNIFF_SIZE bytes are enough. */
bool abx__holds_private_key(const void *data, size_t len);
/* Blocking. Both of the above, for the file `name` in the folder `folder_fd`, known as `path`. It
 * is opened only when its name leaves doubt, and a link is not followed. */
bool abx__is_credential_file(int folder_fd, const char *name, const char *path);
