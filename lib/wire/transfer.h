/* Defines the file protocol between the host and the guest's "workspace" service: records on a
 * blocking socket, each a u32 length, a u8 kind and its fields. Shared with the guest agent.
 *
 * The host sends DISK and then any number of requests:
 *   RULES... KNOWN... IN_BASELINE... NAMED... SCAN
 *                           answered by SUMMARY, TRACKED in path order, FILE or GONE in path order,
 *                           REPOSITORY, REF, COMMIT, LEFTOVER, END
 *   OUTSIDE                 answered by LEFTOVER..., END
 *   PUT... END              answered by VERDICTS, END
 *   OBJECTS                 answered by FILE..., END
 *   GET                     answered by FILE..., END
 *   UPDATE... END           answered by VERDICTS with one u8 for them all, END
 *   OWNER                   answered by END
 *   CHECKPOINT              answered by CHECKPOINT, END
 *   KNOWN... PROBE          answered by VERDICTS, END
 * A file's bytes follow its record as DATA or HOLE..., END. */
#pragma once

#include <sys/stat.h>

#include "core/buf.h"

enum {
  ABX__FILES_END,
  ABX__FILES_DATA,        /* bytes */
  ABX__FILES_DISK,        /* u8 index, u64 the ctime of what was copied in, u64 the nanosecond when
                             `setup` had ended or 0, string where commands see it */
  ABX__FILES_RULES,       /* part of abx__ignores.encoded */
  ABX__FILES_KNOWN,       /* (string path, u64 stamp, u64 size)..., in path order */
  ABX__FILES_SCAN,        /* u8 whether to look only at the named paths */
  ABX__FILES_SUMMARY,     /* u64 new or resized files, u64 their bytes, string the largest */
  ABX__FILES_FILE,        /* string path, u32 st_mode, u64 size at most, u64 stamp; bytes */
  ABX__FILES_GONE,        /* string path */
  ABX__FILES_REPOSITORY,  /* string folder */
  ABX__FILES_REF,         /* string name, string id; of the last REPOSITORY */
  ABX__FILES_PUT,         /* string path, u32 expected mode, u32 new mode, u8 if_different; the
                             bytes of both files */
  ABX__FILES_VERDICTS,    /* a u8 for each PUT, whether it was done; or an ABX__PROBE_* for each
                             known file */
  ABX__FILES_OBJECTS,     /* string folder of a repository */
  ABX__FILES_OWNER,       /* u32 old uid, u32 uid, u32 gid */
  ABX__FILES_CHECKPOINT,  /* u32 the number to write, or 0; in the answer, the one on the disk */
  ABX__FILES_PROBE,       /* nothing */
  ABX__FILES_IN_BASELINE, /* a u8 for each known file */
  ABX__FILES_NAMED,       /* string path, which counts although the guest's rules hide it */
  ABX__FILES_TRACKED,     /* string path of a new file that git tracks and the rules may ignore */
  ABX__FILES_LEFTOVER,    /* u8 an ABX__LEFTOVER_*, string path */
  ABX__FILES_OUTSIDE,     /* u8 the layer's disk or 255, (string a file that the host wrote)... */
  ABX__FILES_COMMIT,      /* string id, string subject, (string parent)... */
  ABX__FILES_GET,         /* string path of a file or folder, string pattern for the paths */
  ABX__FILES_UPDATE, /* string path, u8 an ABX__UPDATE_*; the bytes that are expected there, and
                        the new ones, both without holes */
  ABX__FILES_PACKED_COMMIT, /* as COMMIT, but it may be one of the user's */
  /* END, DATA and HOLE keep their numbers: agentbox.h has them, for the option `sparse`. */
  ABX__FILES_HOLE = 64, /* u64 length */
};

/* The last two have another stamp. A blank file is empty or all zeros. */
enum { ABX__PROBE_OTHER, ABX__PROBE_SAME_STAMP, ABX__PROBE_BLANK, ABX__PROBE_ENDS_IN_ZERO };

/* All but the last take git's lock and check the file. A missing file counts as empty. */
enum { ABX__UPDATE_CHECK, ABX__UPDATE_WRITE, ABX__UPDATE_DELETE, ABX__UPDATE_APPEND };
/* Further commits of a repository, and further parents of a commit, are left out. */
enum { ABX__MAX_LISTED_COMMITS = 500, ABX__MAX_LISTED_PARENTS = 16 };

/* See workspace/sets/leftovers.h. The cap is for each kind. */
enum { ABX__LEFTOVER_IGNORED, ABX__LEFTOVER_HIDDEN, ABX__LEFTOVER_OUTSIDE, ABX__LEFTOVER_KINDS };
enum { ABX__MAX_LEFTOVERS = 1000 };

enum { ABX__FILES_PIECE = 128 * 1024, ABX__FILES_MAX = 2 * ABX__FILES_PIECE };

/* A stamp sums up a file's inode, times, size and mode. These two are never a real one. */
enum { ABX__STAMP_UNKNOWN = 0, ABX__STAMP_ABSENT = 1 };
uint64_t abx__stamp_of(const struct stat *status);
/* The same, but unknown for a file so fresh that another write could leave its times as they are.
 */
uint64_t abx__settled_stamp_of(const struct stat *status, int64_t margin_ms);
enum { ABX__HOST_CLOCK_MARGIN_MS = 20 };

/* Zero it and set `fd`, which stays the caller's. A failure to send shows at the next flush. */
typedef struct abx__transfer {
  int fd;
  abx__buf in, out;
  size_t record_start, taken;
  int send_errno;
} abx__transfer;

/* Add the record's fields to the buffer that this returns, then end it. */
abx__buf *abx__transfer_begin(abx__transfer *channel, uint8_t kind);
void abx__transfer_end(abx__transfer *channel);
/* Bytes of any length, as records of `kind`; always at least one. */
void abx__transfer_send(abx__transfer *channel, uint8_t kind, const void *data, size_t len);
/* As DATA, or as HOLE if `data` is NULL. `channel` is an abx__transfer. */
int abx__transfer_send_part(void *channel, const void *data, size_t len, abx__error *error);
/* The file's first `max` bytes, or fewer if it ends, without END. A failure to read gives -1 and
 * errno. */
int abx__transfer_send_file(abx__transfer *channel, int fd, uint64_t max);
int abx__transfer_flush(abx__transfer *channel, abx__error *error);
/* Flushes, then returns the next record's kind. `body` lasts until the next call. ABX_ESTALE when
 * the peer has hung up. */
int abx__transfer_receive(abx__transfer *channel, abx__cur *body, abx__error *error);
/* The same from what has been added to `in`, with no I/O. ABX_EAGAIN until a record is whole. */
int abx__transfer_next(abx__transfer *channel, abx__cur *body, abx__error *error);
/* Whether the record is a part of a file. For a hole, `body` then has its length at NULL. */
bool abx__transfer_is_part(int kind, abx__cur *body);
/* For a record that is malformed or out of place. */
int abx__transfer_nonsense(abx__error *error);
void abx__transfer_free(abx__transfer *channel);
