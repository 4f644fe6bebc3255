/* Declares the rules that say what stays out of a workspace and out of its change sets: git's
 * ignore files as they were on the host, and the policy's lists. They are a value that can be
 * stored and sent, so an edit in the guest cannot alter them. Shared with the guest agent; does no
 * I/O. */
#pragma once

#include "core/buf.h"

typedef enum abx__ignore_kind {
  ABX__RULES_IGNORE,     /* ignore patterns; of those for one folder, the later win */
  ABX__RULES_OUTSIDE,    /* the same, from a file that is not in the workspace */
  ABX__RULES_REPOSITORY, /* the same, and rules of folders above do not reach past it */
  ABX__RULES_EXCLUDE,    /* these beat all others */
  ABX__RULES_INCLUDE,    /* these beat ignore patterns */
  ABX__RULES_ASKED,      /* one literal path that is wanted whatever the others say */
  ABX__RULES_DEPENDENCY, /* one literal path that the box borrows from the host */
  ABX__RULES_KINDS,
} abx__ignore_kind;

/* These may be added to a kind. */
enum {
  ABX__RULES_ANY_CASE = 0x80,  /* as with core.ignoreCase */
  ABX__RULES_HOST_ONLY = 0x40, /* not to be stored, or shown to a guest */
};

typedef enum abx__standing {
  ABX__PLAIN,
  ABX__IGNORED,
  ABX__INCLUDED,
  ABX__EXCLUDED,
  ABX__ASKED,
} abx__standing;

static inline bool abx__is_left_out(abx__standing standing) {
  return standing == ABX__IGNORED || standing == ABX__EXCLUDED;
}

enum { ABX__RULE_BUCKETS = 512 };

/* Zero it to start. */
typedef struct abx__ignores {
  abx__buf encoded; /* all that was added, for abx__ignores_decode() */
  struct abx__rule_layer *by_folder[ABX__RULE_BUCKETS], *by_kind[ABX__RULES_KINDS];
} abx__ignores;

/* `text` is in gitignore form and applies beneath `folder` ("" is the top). For a file above the
 * workspace, `prefix` is the way down from it, such as "packages/app/"; else "". */
int abx__ignores_add(abx__ignores *rules, unsigned kind, const char *folder, const char *prefix,
                     const void *text, size_t len, abx__error *error);
int abx__ignores_decode(abx__ignores *rules, abx__cur encoded, abx__error *error);
void abx__ignores_free(abx__ignores *rules);

/* Whether it has the rules of a .gitignore in the folder that holds `path`. */
bool abx__ignores_have_file_beside(const abx__ignores *rules, const char *path);

/* Appends the patterns from outside the workspace that apply at `folder`, as one ignore file. */
void abx__ignores_outside(const abx__ignores *rules, const char *folder, abx__buf *out);

/* Calls `each` with patterns that together match, beneath the folder `prefix`, what the anchored
 * `text` matches from above it. */
void abx__pattern_past_prefix(const char *text, const char *prefix, bool any_case,
                              void (*each)(void *user, const char *rest), void *user);

/* For a walk: `parent` is the standing of the folder that holds `path`. */
abx__standing abx__ignores_step(const abx__ignores *rules, abx__standing parent, const char *path,
                                bool is_folder);
/* The same from the top. */
abx__standing abx__ignores_judge(const abx__ignores *rules, const char *path, bool is_folder);
/* Whether git would ignore it, whatever the policy's lists say and whatever was asked for. */
bool abx__ignores_by_git(const abx__ignores *rules, const char *path, bool is_folder);
/* Whether git would ignore a new file in the folder, unless a rule makes an exception of it. */
bool abx__ignores_cover_content(const abx__ignores *rules, const char *folder);

int abx__ignores_add_dependency(abx__ignores *rules, const char *path, abx__error *error);
/* Adds the dependencies of `old`, whose content stays ignored whatever the host has done since. */
int abx__ignores_keep_dependencies(abx__ignores *rules, const abx__ignores *old, abx__error *error);
/* Whether it is an ignored part of a dependency, which never leaves a box. */
bool abx__ignores_is_dependency(const abx__ignores *rules, const char *path, bool is_folder);

/* Whether a rule names something beneath a folder that is left out. */
bool abx__ignores_reach_into(const abx__ignores *rules, abx__standing standing, const char *folder);
