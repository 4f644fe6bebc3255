/* Fuzzes the checks of git objects. The input is a guest's commit or tree. If our check passes it,
 * libgit2 must read it too, find the same links in it, and no name that git would refuse. */
#include <stdlib.h>

#include "workspace/branch/verify.h"
#include "workspace/git/libgit.h"
#include "workspace/path/paths.h"

#include <git2/sys/mempack.h>

static void require(bool truth) {
  if (!truth) abort();
}

static void take_link(abx__cur *links, const git_oid *id) {
  const uint8_t *link = abx__cur_take(links, sizeof(abx__git_link));
  require(link && memcmp(link, id->id, ABX__OID_SIZE) == 0);
}

static void compare(git_object *object, abx__cur links) {
  if (git_object_type(object) == GIT_OBJECT_COMMIT) {
    git_commit *commit = (git_commit *)object;
    take_link(&links, git_commit_tree_id(commit));
    for (unsigned i = 0; i < git_commit_parentcount(commit); i++)
      take_link(&links, git_commit_parent_id(commit, i));
  } else {
    for (size_t i = 0; i < git_tree_entrycount((git_tree *)object); i++) {
      const git_tree_entry *entry = git_tree_entry_byindex((git_tree *)object, i);
      const char *name = git_tree_entry_name(entry);
      require(abx__is_plain_path(name) && !abx__has_git_part(name) && !strchr(name, '/'));
      require(git_tree_entry_byname((git_tree *)object, name) == entry);
      if (git_tree_entry_type(entry) != GIT_OBJECT_COMMIT)
        take_link(&links, git_tree_entry_id(entry));
    }
  }
  require(abx__cur_done(&links));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  git_object_t type = len && data[0] == 't' ? GIT_OBJECT_COMMIT : GIT_OBJECT_TREE;
  abx__buf links = {0};
  if (!(type == GIT_OBJECT_TREE ? abx__git_check_tree : abx__git_check_commit)(
          abx__cur_of(data, len), ABX__OID_SIZE, &links) &&
      len) {
    git_odb *odb = NULL;
    git_odb_backend *memory = NULL;
    git_repository *repository = NULL;
    git_object *object = NULL;
    git_oid id;
    require(abx__git_start(NULL) == 0 && git_odb_new(&odb) == 0 && git_mempack_new(&memory) == 0 &&
            git_odb_add_backend(odb, memory, 1) == 0 &&
            git_repository_wrap_odb(&repository, odb) == 0 &&
            git_odb_write(&id, odb, data, len, type) == 0 &&
            git_object_lookup(&object, repository, &id, type) == 0);
    compare(object, abx__cur_of(links.data, links.len));
    git_object_free(object);
    git_repository_free(repository);
    git_odb_free(odb);
  }
  abx__buf_free(&links);
  return 0;
}
