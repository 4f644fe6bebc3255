/* Tests export on random trees with random edits on both sides, against a model that knows nothing
 * of diffs: a text file is three regions, each with a version, and a merge goes region by
 * region. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "loop/child.h"
#include "os/anonymous_file.h"
#include "support/host_tree.h"
#include "workspace/diff/patch.h"

enum { NAMES = 3, PATHS = 3 + 9 + 27, REGIONS = 3, ROUNDS = 300 };
static const char *const names[NAMES] = {"a", "a b", "\xff\n\"\xc3\xa9"};

typedef enum kind { ABSENT, TEXT, CRLF_TEXT, BINARY, EMPTY, LINK } kind;

typedef struct node {
  kind kind;
  unsigned identity, regions[REGIONS];
  bool executable;
} node;

typedef struct tree {
  node at[PATHS];
} tree;

static char paths[PATHS][64];
static uint64_t seed;

static unsigned below(unsigned limit) {
  seed = seed * 6364136223846793005U + 1442695040888963407U;
  return (unsigned)(seed >> 33) % limit;
}

static int by_text(const void *a, const void *b) { return strcmp(a, b); }

static int name_paths(void **state) {
  (void)state;
  for (int i = 0; i < PATHS; i++) {
    char parent[64] = "";
    if (i >= NAMES) snprintf(parent, sizeof parent, "%.30s/", paths[i / NAMES - 1]);
    snprintf(paths[i], sizeof paths[i], "%.31s%s", parent, names[i % NAMES]);
  }
  qsort(paths, PATHS, sizeof paths[0], by_text);
  return 0;
}

static bool collides(int a, int b) {
  return a != b && (abx__path_within(paths[a], paths[b]) || abx__path_within(paths[b], paths[a]));
}

static void place(tree *into, int index, node value) {
  for (int i = 0; i < PATHS; i++)
    if (collides(i, index)) into->at[i] = (node){0};
  into->at[index] = value;
}

static bool is_text(const node *one) { return one->kind == TEXT || one->kind == CRLF_TEXT; }

static node random_node(void) {
  static const kind kinds[] = {TEXT, TEXT, TEXT, TEXT, CRLF_TEXT, BINARY, EMPTY, LINK};
  node made = {.kind = kinds[below(ABX__COUNT(kinds))]};
  if (made.kind != EMPTY) made.identity = below(1000000);
  made.executable = made.kind != LINK && below(4) == 0;
  return made;
}

static void edit_randomly(tree *one, unsigned edits) {
  while (edits--) {
    int index = (int)below(PATHS), other = (int)below(PATHS);
    for (int tries = 0; tries < 8 && !one->at[index].kind; tries++) index = (int)below(PATHS);
    node *target = &one->at[index], moved = *target;
    unsigned choice = below(10);
    if (choice < 2 || !target->kind) {
      place(one, choice ? other : index, random_node());
    } else if (choice < 4) {
      *target = (node){0};
      if (choice == 3) place(one, other, moved);
    } else if (choice == 4) {
      target->executable = target->kind != LINK && !target->executable;
    } else if (target->kind != EMPTY) {
      target->regions[below(REGIONS)] = 1 + below(2);
    }
  }
}

static abx__content render(const node *one, abx__buf *out) {
  const char *end = one->kind == CRLF_TEXT ? "\r\n" : one->kind == LINK ? "/" : "\n";
  if (one->kind == BINARY) abx__buf_u8(out, 0);
  for (int region = 0; one->kind && one->kind != EMPTY && region < REGIONS; region++) {
    for (int line = 0; region > 0 && line < 8; line++)
      abx__buf_printf(out, "%u same %d %d%s", one->identity, region, line, end);
    abx__buf_printf(out, "%u version %u of %d", one->identity, one->regions[region], region);
    if (region < REGIONS - 1 || one->identity % 2) abx__buf_text(out, end);
  }
  uint32_t mode = one->kind == LINK ? ABX__MODE_LINK
                  : one->executable ? ABX__MODE_EXECUTABLE
                                    : ABX__MODE_FILE;
  return one->kind ? abx__content_of_bytes(mode, out->data, out->len) : (abx__content){0};
}

static host_tree build(void **state, const char *name, const tree *from) {
  host_tree made = host_tree_new(state, name);
  for (int i = 0; i < PATHS; i++) {
    abx__buf bytes = {0};
    abx__content content = render(&from->at[i], &bytes);
    if (content.mode) host_put(made.root, paths[i], content.mode, bytes.data, bytes.len);
    abx__buf_free(&bytes);
  }
  return made;
}

static void assert_tree(void **state, const host_tree *actual, const tree *expected) {
  char *snapshot = host_snapshot(build(state, "expected", expected).root);
  assert_snapshot(actual->root, snapshot);
  free(snapshot);
}

static bool same_file(const node *a, const node *b) {
  return a->kind == b->kind && a->identity == b->identity;
}

static bool same_bytes(const node *a, const node *b) {
  return same_file(a, b) && !memcmp(a->regions, b->regions, sizeof a->regions);
}

static bool differs(const node *a, const node *b) {
  return !same_bytes(a, b) || a->executable != b->executable;
}

typedef struct set {
  abx__change changes[PATHS];
  abx__buf bytes[PATHS][2];
  abx__listing listing;
} set;

static void freeze(set *out, const tree *base, const tree *box, bool renames) {
  *out = (set){0};
  size_t count = 0;
  for (int i = 0; i < PATHS; i++)
    if (differs(&base->at[i], &box->at[i]))
      out->changes[count++] = (abx__change){paths[i], render(&base->at[i], &out->bytes[i][0]),
                                            render(&box->at[i], &out->bytes[i][1])};
  abx__error error;
  assert_int_equal(abx__listing_make(out->changes, count, &out->listing, &error), 0);
  if (renames) assert_int_equal(abx__listing_pair_renames(&out->listing, NULL, &error), 0);
}

static void release(set *frozen) {
  abx__listing_free(&frozen->listing);
  for (int i = 0; i < PATHS; i++) {
    abx__buf_free(&frozen->bytes[i][0]);
    abx__buf_free(&frozen->bytes[i][1]);
  }
}

static bool is_file(const node *one) { return one->kind && one->kind != LINK; }

/* False for a conflict. */
static bool model_merge(const node *base, const node *host, const node *box, node *out) {
  *out = *box;
  bool three_files = is_file(base) && is_file(host) && is_file(box);
  if (three_files && same_bytes(base, box)) {
    *out = *host;
  } else if (!same_bytes(host, base) && !same_bytes(host, box)) {
    if (!is_text(base) || !same_file(base, host) || !same_file(base, box)) return false;
    for (int i = 0; i < REGIONS; i++) {
      if (box->regions[i] == base->regions[i]) out->regions[i] = host->regions[i];
      if (host->regions[i] != base->regions[i] && host->regions[i] != out->regions[i]) return false;
    }
  }
  bool box_kept_mode = is_file(base) && base->executable == box->executable;
  if (is_file(out)) out->executable = (box_kept_mode && is_file(host) ? host : box)->executable;
  return true;
}

/* Deletions go first, since they may clear the way. Moves `base` to what was taken. */
static void model_export(tree *base, tree *host, const tree *box) {
  for (int deleting = 1; deleting >= 0; deleting--) {
    for (int i = 0; i < PATHS; i++) {
      node merged;
      if ((box->at[i].kind == ABSENT) != deleting || !differs(&base->at[i], &box->at[i])) continue;
      bool blocked = !model_merge(&base->at[i], &host->at[i], &box->at[i], &merged);
      for (int j = 0; !deleting && j < PATHS; j++) blocked |= collides(i, j) && host->at[j].kind;
      if (blocked) continue;
      host->at[i] = merged;
      base->at[i] = box->at[i];
    }
  }
}

static tree random_tree(unsigned round) {
  seed = round;
  tree made = {0};
  for (int i = 0; i < 14; i++) place(&made, (int)below(PATHS), random_node());
  return made;
}

static void export_and_undo_match_the_model(void **state) {
  size_t merges = 0, conflicts = 0;
  for (unsigned round = 0; round < ROUNDS; round++) {
    tree base = random_tree(round), host = base, box = base, earlier[2];
    edit_randomly(&host, below(12));
    host_tree project = build(state, "project", &host);
    abx__error error;
    size_t exports = 0;
    for (int turn = 0; turn < 2; turn++) {
      edit_randomly(&box, 1 + below(12));
      set frozen;
      freeze(&frozen, &base, &box, false);
      assert_int_equal(host_export(&project, &frozen.listing, false, &error), 0);
      earlier[exports] = host;
      exports = host_history(&project);
      model_export(&base, &host, &box);
      assert_tree(state, &project, &host);
      for (int i = 0; i < PATHS; i++) {
        const abx__file *file = abx__listing_find(&frozen.listing, paths[i]);
        if (!file) continue;
        assert_int_equal(file->taken, !differs(&base.at[i], &box.at[i]));
        merges += file->outlook == ABX__MERGES;
        conflicts += file->outlook == ABX__CONFLICT;
      }
      release(&frozen);
    }
    while (exports-- > 0) {
      assert_int_equal(host_undo(&project, false, &error), 0);
      assert_tree(state, &project, &earlier[exports]);
    }
  }
  assert_true(merges > 20 && conflicts > 20);
}

static void apply_with_git(const host_tree *project, const abx__listing *listing) {
  abx__error error;
  abx__patch_writer writer = {.fd = abx__scratch_file(project->data, &error)};
  for (size_t i = 0; i < listing->count; i++)
    assert_int_equal(abx__patch_add(&writer, &listing->files[i], &error), 0);
  assert_int_equal(abx__patch_end(&writer, &error), 0);
  lseek(writer.fd, 0, SEEK_SET);
  const char *const argv[] = {"/usr/bin/git", "apply", "--whitespace=nowarn", NULL};
  abx__child_spec spec = {.argv = argv, .cwd = project->root, .fds = &writer.fd, .fd_count = 1};
  if (abx__child_run(NULL, &spec, 60000, NULL, &error) < 0) fail_msg("%s", error.text);
  close(writer.fd);
}

static void git_apply_gives_the_same_tree_as_export(void **state) {
  size_t renames = 0;
  for (unsigned round = 0; round < ROUNDS; round++) {
    tree base = random_tree(round), box = base;
    edit_randomly(&box, 4 + below(12));
    set frozen;
    freeze(&frozen, &base, &box, true);
    for (size_t i = 0; i < frozen.listing.count; i++) renames += !!frozen.listing.files[i].old_path;

    abx__error error;
    host_tree exported = build(state, "exported", &base), patched = build(state, "patched", &base);
    assert_int_equal(host_export(&exported, &frozen.listing, false, &error), 0);
    assert_tree(state, &exported, &box);
    if (frozen.listing.count) apply_with_git(&patched, &frozen.listing);
    assert_tree(state, &patched, &box);
    release(&frozen);
  }
  assert_true(renames > 20);
}

/* The model has no renames, so with them the claim is only that nothing of the user's is lost. */
static void renames_keep_the_users_edits(void **state) {
  for (unsigned round = 0; round < ROUNDS; round++) {
    tree base = random_tree(round), host = base, box = base;
    edit_randomly(&box, 4 + below(12));
    for (int i = 0; i < PATHS; i++)
      if (host.at[i].kind && host.at[i].kind != EMPTY && below(2)) host.at[i].regions[1] = 7;
    host_tree project = build(state, "project", &host);
    set frozen;
    freeze(&frozen, &base, &box, true);
    abx__error error;
    assert_int_equal(host_export(&project, &frozen.listing, false, &error), 0);
    release(&frozen);

    char *snapshot = host_snapshot(project.root);
    for (int i = 0; i < PATHS; i++) {
      char line[64];
      snprintf(line, sizeof line, "%u version 7 of 1", host.at[i].identity);
      if (host.at[i].regions[1] == 7) assert_contains(snapshot, line);
    }
    free(snapshot);
    if (host_history(&project)) assert_int_equal(host_undo(&project, false, &error), 0);
    assert_tree(state, &project, &host);
  }
}

static void any_choice_of_hunks_gives_those_regions(void **state) {
  (void)state;
  for (unsigned choice = 1; choice < 32; choice++) {
    node old = {.kind = choice & 8 ? CRLF_TEXT : TEXT, .identity = choice / 16}, wanted = old;
    node new = {.kind = old.kind, .identity = old.identity, .regions = {1, 1, 1}};
    json_t *take = json_array();
    for (int i = 0; i < REGIONS; i++)
      if ((wanted.regions[i] = choice >> i & 1)) json_array_append_new(take, json_integer(i + 1));
    abx__buf bytes[4] = {0};
    abx__file file = {"f", .before = render(&old, &bytes[0]), .after = render(&new, &bytes[1])};
    render(&wanted, &bytes[2]);
    abx__error error;
    int rc = abx__diff_pick(&file, take, &bytes[3], &error);
    assert_int_equal(rc, choice % 8 == 0 ? ABX_EINVAL : choice % 8 != 7);
    if (rc == 1) assert_string_equal(bytes[3].data, bytes[2].data);
    for (int i = 0; i < 4; i++) abx__buf_free(&bytes[i]);
    json_decref(take);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      memory_test(export_and_undo_match_the_model),
      memory_test(git_apply_gives_the_same_tree_as_export),
      memory_test(renames_keep_the_users_edits),
      cmocka_unit_test(any_choice_of_hunks_gives_those_regions),
  };
  return cmocka_run_group_tests(tests, name_paths, NULL);
}
