/* Declares a box's store, which holds what the host knows of the box's workspace.
 * docs/internals/formats.md lists its files.
 *
 * `origin` is what was copied in, and never changes. Two small tables lie over it: `moved` makes it
 * the baseline, and the latest set's `seen` makes it the guest's files. Only a path in one of those
 * two can be a change. Everything here blocks. */
#pragma once

#include "core/fs.h"
#include "workspace/path/ignore.h"
#include "workspace/sets/changeset.h"
#include "workspace/sets/table.h"

/* workspace.json has the later version only if it lists dependencies, which change the disk. */
enum { ABX__STORE_VERSION = 1, ABX__STORE_WITH_DEPENDENCIES = 2, ABX__KEPT_SETS = 16 };

typedef struct abx__store {
  char folder[PATH_MAX];
  json_t *facts; /* workspace.json */
  int pack;
  abx__table origin, moved;
  abx__ignores rules;
  abx__buf origin_bytes, moved_bytes;
} abx__store;

/* Reads it as it is now, and waits for nobody. Its contents stay readable until it is closed, even
 * if the baseline moves on. Close it even after a failure. */
int abx__store_open(abx__store *store, const char *folder, abx__error *error);
void abx__store_close(abx__store *store);
/* The entry in `over`, else the origin's, else an absent one. */
const abx__file_entry *abx__store_find(const abx__store *store, const abx__table *over,
                                       const char *path);

/* The table borrows from `bytes`. */
int abx__store_load_table(const abx__store *store, const char *name, abx__buf *bytes,
                          abx__table *out, abx__error *error);
int abx__store_save_table(const char *folder, const char *name, const abx__table *table,
                          int pack_fd, bool durable, abx__error *error);
int abx__store_save_rules(const char *folder, const abx__ignores *rules, abx__error *error);
int abx__store_load_facts(const char *folder, json_t **out, abx__error *error);
int abx__store_save_facts(const char *folder, json_t *facts, bool durable, abx__error *error);
/* Reads past the magic number of a binary file. */
int abx__store_check_magic(abx__cur *bytes, const char *path, abx__error *error);

/* Whether the guest's disk is known to be as the latest set saw it. These do not block for long. */
bool abx__store_is_current(const char *folder);
int abx__store_set_current(const char *folder, bool current, abx__error *error);

/* As abx__baseline_set(), noting that the host's file has this content and stamp. */
int abx__baseline_set_stamped(abx__baseline *baseline, const char *path,
                              const abx__content *content, uint64_t host_stamp, abx__error *error);

/* ---- Sets ------------------------------------------------------------------------------------ */

/* A set's file has the contents that came from the guest, then these, then their offset. */
typedef struct abx__set_tables {
  abx__table seen;          /* the guest's files, where they are not the origin's */
  abx__table before, after; /* of each change */
  json_t *facts;            /* new_repositories, refs, tracked, ignored, hidden, by_name */
} abx__set_tables;
void abx__set_tables_free(abx__set_tables *tables);

struct abx__set_storage {
  abx__set_tables tables;
  abx__buf bytes;
  int fd, pack;
  bool owns_pack;
};

/* The ending of an empty file beside a set; see abx__changeset_announce(). */
#define ABX__SET_ANNOUNCED ".announced"

bool abx__is_set_id(const char *id);
/* "latest" and "pinned" each hold an id. It is "" if there is none. */
void abx__changeset_read_mark(const char *store, const char *name, char id[ABX__SET_ID_SIZE]);
/* With its contents in the open store's pack, where they last only until the next freeze. */
int abx__changeset_load_in(const abx__store *store, const char *id, abx__changeset **out);
/* The set that was frozen last, with its contents in the open store's pack; or NULL. */
abx__changeset *abx__changeset_latest(const abx__store *store);
/* Makes the file `draft`, which is complete, the latest set, and trims the store. */
int abx__changeset_publish(const abx__store *store, const char *draft, const char *id,
                           uint64_t room, abx__error *error);
/* Only for the end of a freeze: no other set may be in the making, and afterwards no content may be
 * read through `store` unless the latest set refers to it. Older sets keep at most `limit` bytes.
 */
void abx__store_trim(const abx__store *store, const char *latest, uint64_t limit);
