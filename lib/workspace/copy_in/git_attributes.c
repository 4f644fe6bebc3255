/* Gives a box the git attributes that come from files which are not copied into it. Without them
 * the guest's git would convert line endings, encodings and $Id$ in another way. */
#include <stdlib.h>
#include <unistd.h>

#include "core/text.h"
#include "workspace/copy_in/git_copy.h"
#include "workspace/git/attributes.h"

typedef struct rewriter {
  abx__git_copy *copy;
  abx__buf in, out;
  abx__attribute_line line;
} rewriter;

static void add_line(rewriter *self, const char *start, const char *pattern) {
  abx__buf_printf(&self->out, "\"%s", start);
  for (; *pattern; pattern++)
    abx__buf_printf(&self->out, strchr("\"\\\n\r", *pattern) ? "\\%03o" : "%c", *pattern);
  abx__buf_printf(&self->out, "\" %s\n", self->line.states);
}

static void add_anchored(void *self, const char *pattern) { add_line(self, "/", pattern); }

/* Takes the text of a file that lies above the box's repository by `prefix`. */
static void take_from_above(rewriter *self, const char *prefix, bool has_macros) {
  const char *pattern = self->line.pattern;
  for (abx__cur text = abx__cur_of(self->in.data, self->in.len);
       abx__attributes_next(&text, &self->line);) {
    if (self->line.is_macro && !has_macros) continue;
    if (self->line.is_macro || !strchr(pattern, '/'))
      add_line(self, self->line.is_macro ? "[attr]" : "", pattern);
    else
      abx__pattern_past_prefix(pattern + (*pattern == '/'), prefix, self->copy->from->any_case,
                               add_anchored, self);
  }
  abx__buf_clear(&self->in);
}

/* Takes the text of a file in the box's repository's `folder`, which ends with a slash. */
static void take_from_beneath(rewriter *self, const char *folder) {
  const char *pattern = self->line.pattern;
  for (abx__cur text = abx__cur_of(self->in.data, self->in.len);
       abx__attributes_next(&text, &self->line);) {
    abx__buf joined = {0};
    for (const char *at = folder; *at; at++)
      abx__buf_printf(&joined, strchr("\\*?[", *at) ? "\\%c" : "%c", *at);
    abx__buf_printf(&joined, "%s%s", strchr(pattern, '/') ? "" : "**/",
                    pattern + (*pattern == '/'));
    if (!joined.bad && !self->line.is_macro) add_anchored(self, (const char *)joined.data);
    self->out.bad |= joined.bad;
    abx__buf_free(&joined);
  }
  abx__buf_clear(&self->in);
}

/* A .gitattributes that git ignores still counts. */
static int take_ignored(rewriter *self, const abx__scanned *item) {
  abx__git_copy *copy = self->copy;
  const abx__repository *from = copy->from;
  const abx__scan *scan = &copy->copier->scan;
  const abx__scanned *top = item;
  while (top != copy->top && !top->repository) top = &scan->items[top->parent];
  if (top != copy->top) return 0;
  char path[PATH_MAX], folder[PATH_MAX];
  const char *within = item->path + strlen(from->path) + (*from->path && item != top);
  if (abx__path(path, NULL, "%s%s.gitattributes", item->path, *item->path ? "/" : "") < 0 ||
      abx__path(folder, NULL, "%s%s%s", from->prefix, within, *within ? "/" : "") < 0 ||
      faccessat(scan->root_fd, path, R_OK, 0) != 0 ||
      abx__table_find(&copy->copier->by_path, path) ||
      abx__ignores_judge(&scan->rules, path, false) != ABX__IGNORED)
    return 0;
  abx__attributes source = {from};
  ABX__TRY(abx__attributes_read_folder(&source, folder, &self->in, copy->error));
  if (*within)
    take_from_beneath(self, folder + strlen(from->prefix));
  else
    take_from_above(self, "", !*from->prefix);
  return 0;
}

/* Those that the box's own .gitattributes files outweigh, the weakest first. */
static int take_outer(rewriter *self) {
  abx__git_copy *copy = self->copy;
  const abx__scan *scan = &copy->copier->scan;
  const char *prefix = copy->from->prefix;
  abx__attributes source = {copy->from};
  ABX__TRY(abx__attributes_read_system(&self->in, copy->error));
  take_from_above(self, prefix, true);
  ABX__TRY(abx__attributes_read_place(copy->from, ABX__USERS_ATTRIBUTES, &self->in, copy->error));
  take_from_above(self, prefix, true);
  for (const char *rest = prefix; *rest; rest = strchr(rest, '/') + 1) {
    char folder[PATH_MAX];
    ABX__TRY(abx__path(folder, copy->error, "%.*s", (int)(rest - prefix), prefix));
    ABX__TRY(abx__attributes_read_folder(&source, folder, &self->in, copy->error));
    take_from_above(self, rest, rest == prefix);
  }
  /* What is beneath a folder follows it, and has no earlier parent. */
  size_t top = (size_t)(copy->top - scan->items);
  for (size_t i = top; i < scan->count && (i == top || scan->items[i].parent >= top); i++)
    if (S_ISDIR(scan->items[i].status.st_mode)) ABX__TRY(take_ignored(self, &scan->items[i]));
  return 0;
}

static int write_files(rewriter *self, uint32_t info) {
  abx__git_copy *copy = self->copy;
  ABX__TRY(take_outer(self));
  copy->has_outer_attributes = self->out.len > 0;
  if (self->out.len || self->out.bad)
    ABX__TRY(abx__copier_text(copy->copier, info, ABX__OUTER_ATTRIBUTES, &self->out));
  abx__buf_clear(&self->out);
  ABX__TRY(abx__attributes_read_place(copy->from, ABX__INFO_ATTRIBUTES, &self->in, copy->error));
  take_from_above(self, copy->from->prefix, true);
  if (!self->out.len && !self->out.bad) return 0;
  return abx__copier_text(copy->copier, info, "attributes", &self->out);
}

int abx__git_copy_attributes(abx__git_copy *copy, uint32_t info) {
  rewriter self = {copy, .in.max = ABX__MAX_ATTRIBUTES};
  int rc = write_files(&self, info);
  abx__buf_free(&self.in);
  abx__buf_free(&self.out);
  return rc;
}
