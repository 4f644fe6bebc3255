/* Reads the arguments that git in the guest gave to ssh. They only select one of the policy's
 * remotes; none of them reaches the host's ssh. No I/O. */
#pragma once

#include "policy/settings.h"

enum { ABX__SSH_PORT = 22 };
enum { ABX__SSH_NAME_SIZE = 256, ABX__SSH_PATH_SIZE = 1024, ABX__SSH_URL_SIZE = 1600 };

typedef enum abx__ssh_service {
  ABX__SSH_FETCH,
  ABX__SSH_PUSH,
  ABX__SSH_LFS_AUTHENTICATE,
  ABX__SSH_LFS_TRANSFER,
} abx__ssh_service;

/* Its text has no control character, quote or backslash, and no part starts with a dash. */
typedef struct abx__ssh_request {
  abx__ssh_service service;
  char user[ABX__SSH_NAME_SIZE], host[ABX__SSH_NAME_SIZE], path[ABX__SSH_PATH_SIZE];
  uint16_t port; /* 0: none was given */
  bool wants_version_2;
} abx__ssh_request;

/* `words` is the request's blob; see wire/git_ssh.h. */
int abx__ssh_request_parse(abx__cur words, abx__ssh_request *out, abx__error *error);
/* As git would write it. Returns `out`. */
const char *abx__ssh_request_url(const abx__ssh_request *request, char out[ABX__SSH_URL_SIZE]);
/* How well it names `remote`: 2 exactly, 1 in another usual spelling, and 0 not at all. */
int abx__ssh_request_names(const abx__ssh_request *request, const abx__ssh_remote *remote);
