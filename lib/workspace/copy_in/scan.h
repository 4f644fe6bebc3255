/* Walks a workspace on the host, and decides what belongs in its box. Blocking. */
#pragma once

#include <sys/stat.h>

#include "loop/job.h"
#include "policy/settings.h"
#include "policy/user/approvals.h"
#include "workspace/git/repository.h"
#include "workspace/path/ignore.h"
#include "workspace/path/mentions.h"

/* A file, a link or a folder. */
typedef struct abx__scanned {
  char *path;
  size_t parent; /* the index of its folder */
  struct stat status;
  abx__repository *repository; /* that has its top here; owned */
  bool needs_search;           /* whoever reads it must first ask abx__scan_admits() */
  uint32_t inode;              /* for copy-in: on the box's disk, or 0 if it is not there */
} abx__scanned;

enum {
  ABX__LEFT_OUT,
  ABX__UNAPPROVED,
  ABX__TRACKED_CREDENTIAL,
  ABX__UNREADABLE,
  ABX__WITHOUT_GIT,
  ABX__MENTION_KINDS
};

typedef struct abx__scan {
  /* Given. */
  abx__job *job;
  const abx__folders *folders; /* agentbox's own, which never go in */
  const char *root;            /* without links */
  const abx__workspace_settings *settings;
  abx__asker *asker;  /* or NULL */
  const json_t *only; /* NULL, or the paths to visit, without what is inside them */

  int root_fd;
  abx__scanned *items; /* the top first, and each folder before what is in it */
  size_t count, files;
  uint64_t bytes;
  abx__ignores rules;
  abx__mentions mentions[ABX__MENTION_KINDS];
  json_t *tokens;  /* whether each that was asked about may go in; see
                      workspace/copy_in/tracked_tokens.h */
  abx__buf passed; /* (u32 mode, string path)... of what is ignored */
  abx__buf memory;
} abx__scan;

/* Fill in what is given, with `root_fd` -1 and the rest zero. Free it even after a failure. */
int abx__scan_run(abx__scan *scan, abx__error *error);
/* Whether an item with this content may go in. A credential that is also in `known`, the version
 * that the box has, is no secret from it. */
bool abx__scan_admits(abx__scan *scan, const char *path, const abx__buf *content, abx__cur known);
/* Tells the user of its mentions. `told` is NULL, or keeps their counts from one scan to the next,
 * so that only news is told. */
void abx__scan_report(abx__scan *scan, size_t told[ABX__MENTION_KINDS]);
void abx__scan_free(abx__scan *scan);
/* Adds the `include` and `exclude` of a workspace's settings. */
int abx__scan_add_lists(abx__ignores *rules, const abx__workspace_settings *workspace,
                        abx__error *error);

/* Private to the scan: adds the policy's lists, and the rules that a repository starts with. */
int abx__scan_policy_rules(abx__scan *scan, abx__error *error);
int abx__scan_repository_rules(abx__scan *scan, const abx__repository *repository,
                               abx__error *error);
/* Adds the rules of a repository above the workspace, for paths from that one's top. */
int abx__scan_rules_from_top(const abx__repository *repository, abx__ignores *rules,
                             abx__error *error);
/* Whether a repository above the workspace ignores that folder: 1, 0 or an error. */
int abx__scan_is_ignored_above(const abx__repository *repository, abx__error *error);
/* Ignores all that is not tracked. */
int abx__scan_ignore_all(abx__scan *scan, abx__error *error);
/* Adds a folder's .gitignore. `repository` is the one that it belongs to, or NULL. */
int abx__scan_ignore_file(abx__scan *scan, const abx__repository *repository, int folder_fd,
                          const char *folder, abx__error *error);
