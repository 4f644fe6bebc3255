/* Finds a repository's object format. libgit2 cannot open a SHA-256 repository, but it can find one
 * and read its configuration. */
#include "workspace/git/object_format.h"

#include "core/fs.h"
#include "workspace/git/includes.h"
#include "workspace/git/libgit.h"

/* A linked worktree has the configuration of the repository that it belongs to. */
static int find_config(const char *git_folder, char out[PATH_MAX]) {
  abx__buf text = {.max = PATH_MAX};
  ABX__TRY(abx__path(out, NULL, "%s/commondir", git_folder));
  const char *common = abx__read_file(out, &text, NULL) == 0 && text.len ? (char *)text.data : ".";
  int rc = abx__path(out, NULL, "%s/%.*s/config", *common == '/' ? "" : git_folder,
                     (int)strcspn(common, "\r\n"), common);
  abx__buf_free(&text);
  return rc;
}

bool abx__uses_sha256(const char *folder) {
  char path[PATH_MAX];
  git_buf found = {0}, format = {0};
  git_config *config = NULL;
  if (abx__git_start(NULL) < 0) return false;
  bool uses = git_repository_discover(&found, folder, 0, NULL) == 0 &&
              find_config(found.ptr, path) == 0 && abx__git_check_includes("", path, NULL) == 0 &&
              git_config_open_ondisk(&config, path) == 0 &&
              git_config_get_string_buf(&format, config, "extensions.objectformat") == 0 &&
              strcmp(format.ptr, "sha256") == 0;
  git_config_free(config);
  git_buf_dispose(&format);
  git_buf_dispose(&found);
  return uses;
}
