/* Flags changes that could harm the host or its CI, or leak something, once they are there.
 * Blocking. */
#pragma once

#include "policy/settings.h"
#include "workspace/diff/listing.h"
#include "workspace/path/ignore.h"

/* All borrowed, and only read. */
typedef struct abx__risk_rules {
  const char *workspace; /* with links resolved */
  const abx__settings *settings;
  const json_t *placeholders;  /* {secret's name: placeholder}; may be NULL */
  const json_t *repositories;  /* new ones, as folders; may be NULL */
  const char *const *own;      /* agentbox's own folders, ending with NULL; may be NULL */
  const abx__ignores *ignores; /* what is kept from the box; may be NULL */
  size_t deleted_before;       /* deletions that count towards a mass deletion besides these */
  bool unreviewed;             /* nobody will look: add build files that an IDE runs on sight */
  bool only_history;           /* the changes are commits, and meet no edit of the user's */
} abx__risk_rules;

/* Adds the reasons to each file. */
int abx__find_risks(const abx__risk_rules *rules, abx__listing *listing, abx__job *job,
                    abx__error *error);

/* ---- Its parts ------------------------------------------------------------------------------- */

/* Risks that lie in a file's content: install scripts, attributes, credentials, placeholders. */
int abx__content_risks(const abx__risk_rules *rules, abx__file *file, abx__error *error);
/* Flags an ignore file whose change may uncover files on the host. */
int abx__ignore_risks(const abx__risk_rules *rules, int root, abx__file *file, abx__error *error);
/* Risks of a change to a file that the user has edited too. */
int abx__merge_risks(const abx__risk_rules *rules, int root, abx__file *file, abx__error *error);
/* Whether the file would make its folder a bare repository. */
int abx__is_git_head(const abx__file *file, abx__error *error);
/* Appends the commands that installing runs, from the text of a package.json, one to a line. */
void abx__install_commands(const abx__buf *package, abx__buf *out);

/* Appends {path, reason} to `found` for each file or folder in the workspace that this host is set
 * up to run or trust under another name: hook folders, what links and git's configuration point to,
 * the policy. */
int abx__find_host_risks(const abx__risk_rules *rules, int root, const abx__listing *listing,
                         json_t *found, abx__error *error);
/* The reason of a rule that covers the path, or with `above` one that covers something below it. */
const char *abx__risk_of_path(const abx__settings *settings, const char *path, bool above);

/* `sorted` holds the listing's links in order of path. Sets `reason` if the link may lead out of
 * the workspace or into .git, whichever of the other changes are taken. */
int abx__link_risk(int root, abx__file *const *sorted, size_t count, const abx__file *link,
                   const char **reason, abx__error *error);
