/* Reads the host's workspace without ever following a link or leaving it. */
#pragma once

#include "core/fs.h"
#include "core/hash.h"
#include "workspace/file/content.h"

typedef enum abx__state_kind {
  ABX__IS_ABSENT,
  ABX__IS_FILE,
  ABX__IS_LINK,
  ABX__IS_FOLDER,
  ABX__IS_SPECIAL,
} abx__state_kind;

/* What a path holds. A link's content is its target. Zeroed, it is absent. */
typedef struct abx__state {
  abx__state_kind kind;
  bool executable;
  uint32_t mode; /* permission bits; 0 where the umask is to decide */
  uint64_t size;
  uint8_t hash[ABX__HASH_SIZE];
} abx__state;

static inline bool abx__has_content(const abx__state *state) {
  return state->kind == ABX__IS_FILE || state->kind == ABX__IS_LINK;
}

bool abx__same_content(const abx__state *a, const abx__state *b);
/* The same content and executable bit. Other permissions are the user's business. */
bool abx__same_state(const abx__state *a, const abx__state *b);

/* The start of the names that an export gives its temporary files. */
#define ABX__TEMPORARY_PREFIX ".agentbox-tmp-"

/* Why nothing may be written at this relative path, or NULL. */
const char *abx__path_refusal(const char *path);

/* The length of the folder part of `path`, and its last name. */
static inline size_t abx__parent_len(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? (size_t)(slash - path) : 0;
}

static inline const char *abx__last_name(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? slash + 1 : path;
}

/* Opens the folder that the first `len` bytes of `path` name, with ABX__O_HANDLE. Gives -1 and
 * errno, which is ENOTDIR where a link or a file is in the way. */
int abx__open_folder(int root, const char *path, size_t len);

int abx__look_at(int folder, const char *name, abx__state *out, abx__error *error);
/* What lies behind a link or a file is absent. */
int abx__look(int root, const char *path, abx__state *out, abx__error *error);

/* Content together with what it borrows. Zero it to start; close it even after a failure. */
typedef struct abx__opened {
  abx__content content;
  bool has_fd;
  int fd;
  abx__buf bytes;
} abx__opened;

/* Opens a file or a link. */
int abx__open_content(int root, const char *path, abx__opened *out, abx__error *error);
void abx__opened_close(abx__opened *opened);

/* The state that `content` would give a path, but for its hash. */
abx__state abx__state_of(const abx__content *content);
/* From this size on, a state's hash leaves out blocks of zeros, so that holes cost no time. It is
 * the complement of the SHA-256 of each other block's offset and bytes, and then the size. Below
 * it, the hash is the content's SHA-256. */
enum { ABX__SPARSE_HASH_FROM = 1 << 20 };
/* Sets the hash in `state`, and appends the content with its holes to `to` unless that is -1. */
int abx__pour(const abx__content *content, int to, abx__state *state, abx__error *error);
/* The same into `sink`, which gets NULL data for a hole. */
int abx__pour_into(const abx__content *content, abx__content_sink sink, void *user,
                   abx__state *state, abx__error *error);
int abx__content_sha256(const abx__content *content, uint8_t out[ABX__HASH_SIZE],
                        abx__error *error);
/* Appends at most `max` bytes. */
int abx__content_head(const abx__content *content, size_t max, abx__buf *out, abx__error *error);

/* Calls `each` with the names in a folder until it gives something other than 0, and gives that.
 * Gives -1 and errno if the folder cannot be read. */
int abx__each_name(int folder, int (*each)(void *user, int folder, const char *name), void *user);
