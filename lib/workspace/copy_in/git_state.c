/* Copies the files in which git keeps an unfinished merge, rebase, cherry-pick, revert, am or
 * bisection, and those that it and its tools keep for later. */
#include "core/text.h"
#include "workspace/copy_in/git_copy.h"
#include "workspace/credentials/credentials.h"
#include "workspace/file/beneath.h"

/* In the work tree's own git folder. The commits that they name count as history. */
static const char *const unfinished[] = {"MERGE_HEAD",
                                         "MERGE_MODE",
                                         "MERGE_MSG",
                                         "MERGE_AUTOSTASH",
                                         "MERGE_RR",
                                         "SQUASH_MSG",
                                         "CHERRY_PICK_HEAD",
                                         "REVERT_HEAD",
                                         "sequencer",
                                         "rebase-merge",
                                         "rebase-apply",
                                         "BISECT_ANCESTORS_OK",
                                         "BISECT_EXPECTED_REV",
                                         "BISECT_FIRST_PARENT",
                                         "BISECT_HEAD",
                                         "BISECT_LOG",
                                         "BISECT_NAMES",
                                         "BISECT_START",
                                         "BISECT_TERMS",
                                         "NOTES_MERGE_PARTIAL",
                                         "NOTES_MERGE_REF",
                                         "NOTES_MERGE_WORKTREE"};
/* These outlive their operations, so each line is only offered. */
static const char *const lingering[] = {"ORIG_HEAD", "FETCH_HEAD", "REBASE_HEAD", "AUTO_MERGE"};
/* Of git-annex, git-branchless, GitButler, Graphite, git-machete and git-svn. */
static const char *const of_tools[] = {
    "description",           "annex/journal", "branchless", "gitbutler", ".graphite_cache_persist",
    ".graphite_repo_config", "machete",       "svn"};
static const char grafts[] = "info/grafts";

static int each_file(abx__git_copy *copy, const char *folder, const char *name,
                     abx__git_file_cb visit, void *user) {
  char to[PATH_MAX];
  ABX__TRY(abx__path(to, copy->error, ".git/%s", name));
  return abx__git_each_file(copy, folder, name, to, visit, user);
}

static int read_text(abx__git_copy *copy, const abx__git_file *file, abx__buf *out) {
  abx__buf_add(out, "", 0);
  int rc = S_ISREG(file->status.st_mode) ? abx__read_file(file->from, out, copy->error) : 0;
  return rc == ABX_ENOENT ? 0 : out->bad && rc == 0 ? abx__fail_memory(copy->error) : rc;
}

/* A commit's message or a patch, in which an id means nothing and no word may change. */
static bool is_free_text(const char *path) {
  const char *name = abx__last_name(path);
  return strcasestr(name, "msg") || strstr(name, "message") || !strcmp(name, "patch") ||
         !strcmp(name, "info") || !strcmp(name, "final-commit") || !strcmp(name, "author-script") ||
         !name[strspn(name, "0123456789")] || strstr(path, "NOTES_MERGE_WORKTREE");
}

/* It holds uncommitted edits, so like an entry of the stash it is only offered. */
static bool is_autostash(const char *path) {
  return abx__ends_with(path, "/autostash") || abx__ends_with(path, "MERGE_AUTOSTASH");
}

/* A blob has no name by which it could be judged. */
static int want_commit(abx__git_copy *copy, const char *word) {
  abx__oid id;
  if (!abx__oid_parse(word, copy->id_size, &id) || abx__git_is_wanted(copy, &id)) return 0;
  abx__buf bytes = {0};
  int type = abx__odb_read(copy->from->odb, &id, &bytes, NULL);
  abx__buf_free(&bytes);
  return type == GIT_OBJECT_COMMIT || type == GIT_OBJECT_TAG ? abx__git_want(copy, &id) : 0;
}

static int want_named(abx__git_copy *copy, const abx__git_file *file, void *unused) {
  (void)unused;
  if (S_ISDIR(file->status.st_mode)) return 1;
  if (is_free_text(file->to) || is_autostash(file->to)) return 0;
  abx__buf text = {0};
  int rc = read_text(copy, file, &text);
  for (const char *word = (const char *)text.data; rc == 0 && *word;) {
    rc = want_commit(copy, word);
    word += strcspn(word, " \t\n");
    word += strspn(word, " \t\n");
  }
  abx__buf_free(&text);
  return rc;
}

int abx__git_want_unfinished(abx__git_copy *copy) {
  for (size_t i = 0; i < ABX__COUNT(unfinished); i++) {
    ABX__TRY(each_file(copy, copy->from->gitdir, unfinished[i], want_named, NULL));
    if (!is_autostash(unfinished[i]))
      ABX__TRY(want_commit(copy, abx__json_string(copy->refs, unfinished[i])));
  }
  return each_file(copy, copy->from->common, grafts, want_named, NULL);
}

/* The box has no signing key, so an operation goes on there without signing. */
static void drop_signing(abx__buf *options) {
  char *line = strstr((char *)options->data, "\tgpg-sign");
  if (line) memset(line, ' ', strcspn(line, "\n"));
}

static int put_autostash(abx__git_copy *copy, const abx__git_file *file) {
  abx__buf text = {0};
  abx__oid id;
  int rc = read_text(copy, file, &text);
  if (rc == 0 && abx__oid_parse((const char *)text.data, copy->id_size, &id))
    rc = abx__git_offer(copy, &id);
  if (rc == 0) abx__mention(&copy->left_out, "the autostash");
  if (rc > 0) rc = abx__git_put_text(copy, file->to, &text);
  abx__buf_free(&text);
  return rc;
}

static int put_state(abx__git_copy *copy, const abx__git_file *file, void *unused) {
  if (!S_ISREG(file->status.st_mode)) return abx__git_put_if_safe(copy, file, unused);
  if (abx__ends_with(file->to, "/gpg_sign_opt")) return 0;
  if (is_autostash(file->to)) return put_autostash(copy, file);
  if (is_free_text(file->to) || abx__ends_with(file->to, "index"))
    return abx__git_put_file(copy, file);
  abx__buf text = {0}, scrubbed = {0};
  int rc = read_text(copy, file, &text);
  if (rc == 0 && abx__ends_with(file->to, "sequencer/opts")) drop_signing(&text);
  if (rc == 0) abx__git_add_scrubbed(&scrubbed, (const char *)text.data, text.len);
  if (rc == 0) rc = abx__git_put_text(copy, file->to, &scrubbed);
  abx__buf_free(&text);
  abx__buf_free(&scrubbed);
  return rc;
}

static int put_offered_lines(abx__git_copy *copy, const abx__git_file *file, void *unused) {
  (void)unused;
  abx__buf text = {0}, kept = {0};
  int rc = read_text(copy, file, &text);
  for (const char *line = (const char *)text.data; rc >= 0 && *line;) {
    abx__oid id;
    size_t len = strcspn(line, "\n");
    len += line[len] != '\0';
    if (abx__oid_parse(line, copy->id_size, &id) && (rc = abx__git_offer(copy, &id)) > 0)
      abx__git_add_scrubbed(&kept, line, len);
    line += len;
  }
  if (rc >= 0 && (kept.len || kept.bad)) rc = abx__git_put_text(copy, file->to, &kept);
  abx__buf_free(&text);
  abx__buf_free(&kept);
  return rc < 0 ? rc : 0;
}

static bool names_withheld_file(const abx__git_copy *copy, const char *patch) {
  static const char *const labels[] = {"\n+++ ", "\n--- ", "\ndiff --git "};
  for (size_t i = 0; i < ABX__COUNT(labels); i++) {
    for (const char *at = patch; (at = strstr(at, labels[i]));) {
      char name[PATH_MAX];
      at += strlen(labels[i]);
      at += strcspn(at, "/\n"); /* the prefix a or b */
      const char *ends = i == 2 ? " \"\r\n" : "\t\"\r\n";
      if (*at == '/' && abx__path(name, NULL, "%.*s", (int)strcspn(at + 1, ends), at + 1) == 0 &&
          (abx__git_is_withheld(copy, name, false) ||
           (abx__credential_by_name(name) == ABX__CREDENTIAL_YES &&
            !abx__repository_entry(copy->from, name))))
        return true;
    }
  }
  return false;
}

static int check_patch(abx__git_copy *copy, const abx__git_file *file, void *is_safe) {
  if (S_ISDIR(file->status.st_mode)) return 1;
  abx__buf text = {0};
  int rc = read_text(copy, file, &text);
  if (rc == 0 && (abx__holds_credential(text.data, text.len) ||
                  names_withheld_file(copy, (const char *)text.data)))
    *(bool *)is_safe = false;
  abx__buf_free(&text);
  return rc;
}

static int note_found(abx__git_copy *copy, const abx__git_file *file, void *found) {
  (void)copy, (void)file;
  *(bool *)found = true;
  return 0;
}

/* Unlike those of a rebase, the patches of an am are in no commit that has been searched. */
static int copy_unfinished(abx__git_copy *copy) {
  const char *gitdir = copy->from->gitdir;
  bool is_am = false, is_safe = true;
  ABX__TRY(each_file(copy, gitdir, "rebase-apply/applying", note_found, &is_am));
  if (is_am) ABX__TRY(each_file(copy, gitdir, "rebase-apply", check_patch, &is_safe));
  if (!is_safe) abx__mention(&copy->left_out, "the unfinished git am");
  for (size_t i = 0; i < ABX__COUNT(unfinished); i++)
    if ((is_safe || strcmp(unfinished[i], "rebase-apply") != 0) &&
        !json_object_get(copy->refs, unfinished[i]))
      ABX__TRY(each_file(copy, gitdir, unfinished[i], put_state, NULL));
  for (size_t i = 0; i < ABX__COUNT(lingering); i++)
    if (!json_object_get(copy->refs, lingering[i]))
      ABX__TRY(each_file(copy, gitdir, lingering[i], put_offered_lines, NULL));
  return 0;
}

/* A recorded resolution is a whole file without its name. So where it may be of one that stays
 * out, only those go in that MERGE_RR lists, which are for the conflicts at hand. */
static int put_resolution(abx__git_copy *copy, const abx__git_file *file, void *user) {
  const abx__buf *current = user;
  const char *name = abx__last_name(file->to);
  bool in_doubt = copy->copier->scan.rules.by_kind[ABX__RULES_EXCLUDE] != NULL;
  if (in_doubt && S_ISDIR(file->status.st_mode) && strcmp(name, "rr-cache") != 0 &&
      !(current->len && memmem(current->data, current->len, name, strlen(name))))
    return 0;
  return abx__git_put_if_safe(copy, file, NULL);
}

static int read_into(abx__git_copy *copy, const abx__git_file *file, void *out) {
  return read_text(copy, file, out);
}

static int copy_resolutions(abx__git_copy *copy) {
  abx__buf current = {0};
  int rc = each_file(copy, copy->from->gitdir, "MERGE_RR", read_into, &current);
  if (rc == 0) rc = each_file(copy, copy->from->common, "rr-cache", put_resolution, &current);
  abx__buf_free(&current);
  return rc;
}

/* Jujutsu's own repository, where it has one, holds snapshots and settings that nobody has read. */
static int copy_jujutsu(abx__git_copy *copy) {
  const char *top = copy->from->top;
  bool has_store = false, has_own_git = false;
  ABX__TRY(each_file(copy, top, ".jj/repo/store/git_target", note_found, &has_store));
  ABX__TRY(each_file(copy, top, ".jj/repo/store/git", note_found, &has_own_git));
  return has_store && !has_own_git
             ? abx__git_each_file(copy, top, ".jj", ".jj", abx__git_put_if_safe, NULL)
             : 0;
}

int abx__git_copy_state(abx__git_copy *copy) {
  const char *common = copy->from->common;
  ABX__TRY(copy_unfinished(copy));
  ABX__TRY(each_file(copy, common, grafts, put_state, NULL));
  ABX__TRY(copy_resolutions(copy));
  for (size_t i = 0; i < ABX__COUNT(of_tools); i++)
    ABX__TRY(each_file(copy, common, of_tools[i], abx__git_put_if_safe, NULL));
  return copy_jujutsu(copy);
}
