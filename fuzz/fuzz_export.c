/* Fuzzes export. Exports one set after another into a workspace, taking what no risk holds back.
 * Each line of the input is "f PATH", "l PATH TARGET" or "d PATH", and an empty one ends a set.
 * Nothing outside the workspace or in .git may change, no link may lead there, and undo must
 * restore it all. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/host_tree.h"
#include "workspace/risks/risks.h"

enum { MAX_TEXT = 512, MAX_CHANGES = 16 };

typedef struct set {
  abx__change changes[MAX_CHANGES];
  abx__opened befores[MAX_CHANGES];
  size_t count;
} set;

static void require(bool condition) {
  if (!condition) abort();
}

static void add_change(set *into, int root, char *line) {
  if (into->count == MAX_CHANGES || !line[0] || line[1] != ' ') return;
  char *path = line + 2, *target = strchr(path, ' ');
  if (target) *target++ = 0;
  abx__opened *before = &into->befores[into->count];
  if (!abx__path_refusal(path)) abx__open_content(root, path, before, NULL);
  abx__content after = line[0] == 'd'             ? (abx__content){0}
                       : line[0] == 'l' && target ? link_content(target)
                                                  : text_content(line);
  if (before->content.mode || after.mode)
    into->changes[into->count++] = (abx__change){path, before->content, after};
  else
    abx__opened_close(before);
}

static void export_set(const host_tree *tree, set *frozen) {
  abx__listing listing;
  abx__error error;
  require(abx__listing_make(frozen->changes, frozen->count, &listing, &error) == 0);
  require(
      abx__find_risks(&(abx__risk_rules){.workspace = tree->root, .settings = &(abx__settings){0}},
                      &listing, NULL, &error) == 0);
  host_export(tree, &listing, false, &error);
  abx__listing_free(&listing);
  while (frozen->count) abx__opened_close(&frozen->befores[--frozen->count]);
}

static int check_links(void *user, int folder, const char *name) {
  const host_tree *tree = user;
  char path[PATH_MAX], real[PATH_MAX];
  int inner = abx__open_folder(folder, name, strlen(name));
  if (inner >= 0) {
    abx__each_name(inner, check_links, user);
    close(inner);
  } else if (abx__path(path, NULL, "/proc/self/fd/%d/%s", folder, name) == 0 &&
             realpath(path, real)) {
    require(abx__path_within(real, tree->root));
    require(!abx__path_within(real + strlen(tree->root), "/.git"));
  }
  return 0;
}

static void require_snapshot(const char *folder, const char *expected) {
  char *actual = host_snapshot(folder);
  require(!strcmp(actual, expected));
  free(actual);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  char text[MAX_TEXT + 1] = "", git[PATH_MAX];
  if (len) memcpy(text, data, ABX__MIN(len, (size_t)MAX_TEXT));
  void *state;
  require(host_memory_setup(&state) == 0);
  host_tree tree = host_tree_new(&state, "w"), outside = host_tree_new(&state, "o");
  host_write(&tree, "a/b", "b");
  host_write(&outside, "f", "f");
  snprintf(git, sizeof git, "%s/.git", tree.root);
  require(abx__make_folders(git, 0755, NULL) == 0);
  char *start = host_snapshot(tree.root), *untouched = host_snapshot(outside.root);

  abx__journal journal;
  abx__error error;
  require(abx__journal_open(&journal, NULL, tree.data, tree.root, &error) == 0);
  abx__close(&journal.lock);
  set frozen = {0};
  for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
    bool ends_set = !*line || !rest;
    add_change(&frozen, journal.root, line);
    if (!ends_set) continue;
    export_set(&tree, &frozen);
    abx__each_name(journal.root, check_links, &tree);
    require_snapshot(outside.root, untouched);
    require_snapshot(git, " 40755 \n");
  }
  abx__journal_close(&journal);

  while (host_history(&tree)) require(host_undo(&tree, false, &error) == 0);
  require_snapshot(tree.root, start);
  free(start);
  free(untouched);
  return host_memory_teardown(&state);
}
