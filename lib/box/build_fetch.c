/* What ADD takes from the network. The host's curl or git fetches it inside a box, so the policy
 * applies as to a RUN, the image needs no tools, and nothing of the user's configuration is near.
 * The Dockerfile's words reach the scripts only as variables. What comes back is a guest's layer.
 */
#include <unistd.h>

#include "box/build_state.h"
#include "core/text.h"
#include "image/remote_source.h"

#define FILE_PATH "/file"
#define BEGIN "mkdir /tmp/add; cd /tmp/add; exec 3>&1 >&2\n"
#define END "tar -cf - . >&3\n"

static const char file_script[] = BEGIN
    "curl -q --globoff --fail --silent --show-error --location --proto =http,https --retry 2 "
    "--speed-limit 1 --speed-time 300 --remote-time --dump-header ../head -o file --url \"$url\"\n"
    "grep -qi ^last-modified: ../head || touch -d @0 file\n"
    "chmod 600 file\n" END;

static const char git_script[] = BEGIN
    "export GIT_ALLOW_PROTOCOL=http:https:git GIT_TERMINAL_PROMPT=0\n"
    "cat >~/.gitconfig <<'END'\n"
    "[core]\nlogAllRefUpdates = false\n"
    "[http]\nlowSpeedLimit = 1\nlowSpeedTime = 300\n"
    "[credential]\nhelper = \"!f() { [ -z \\\"$GIT_AUTH_TOKEN\\\" ] || "
    "printf 'username=x-access-token\\\\npassword=%s\\\\n' $GIT_AUTH_TOKEN; }; f\"\n"
    "END\n"
    "git init -q --template=\n"
    "git remote add origin \"$url\"\n"
    "if git fetch -q --depth=1 origin \"${ref:=HEAD}\"; then\n"
    "  commit=$(git rev-parse 'FETCH_HEAD^{commit}')\n"
    "  tag=${ref#refs/tags/}\n"
    "  if grep -qF \"\ttag '$tag' of \" .git/FETCH_HEAD; then\n"
    "    git update-ref \"refs/tags/$tag\" FETCH_HEAD\n"
    "  fi\n"
    "else\n"
    /* A server of plain files has no shallow fetch, and no server takes a short id. */
    "  echo 'trying with all of the history'\n"
    "  git fetch -q --tags origin\n"
    "  if git fetch -q origin \"$ref\" 2>/dev/null; then commit=FETCH_HEAD; else commit=$ref; fi\n"
    "  commit=$(git rev-parse -q --verify \"$commit^{commit}\") ||\n"
    "    { echo \"the repository has no branch, tag or commit $ref\"; exit 1; }\n"
    "fi\n"
    "case $commit in \"$checksum\"*) ;;\n"
    "  *) echo \"the commit is $commit, and the checksum says $checksum\"; exit 1\n"
    "esac\n"
    "git checkout -q --detach \"$commit\"\n"
    "[ -f .gitmodules ] || submodules=\n"
    "update='git submodule -q update --init --recursive'\n"
    "[ -z \"$submodules\" ] || $update --depth=1 || $update\n"
    "if [ \"$keeps_git\" ]; then\n"
    "  git remote set-url origin \"$origin\"\n"
    "  [ -z \"$submodules\" ] || git submodule -q sync --recursive\n"
    "  rm .git/FETCH_HEAD\n"
    "else\n"
    "  find . -name .git -prune -exec rm -rf {} +\n"
    "fi\n"
    "if find . -name '.wh.*' | grep .; then echo 'layers reserve .wh. names'; exit 1; fi\n" END;

static bool is_repository(const json_t *remote) { return json_object_get(remote, "ref"); }

int abx__step_read_remote(abx__step *step, const char *word, json_t **out) {
  const char *checksum;
  ABX__TRY(abx__step_flag(step, "checksum", &checksum));
  ABX__TRY(abx__remote_source_read(word, checksum, out, step->error));
  if (!abx__step_keep(step, *out)) return abx__fail_memory(step->error);
  const char *key = is_repository(*out) ? "keeps_git" : "unpacks";
  bool is_on = abx__json_bool(*out, key);
  ABX__TRY(abx__step_switch(step, is_repository(*out) ? "keep-git-dir" : "unpack", &is_on));
  return json_object_set(*out, key, json_boolean(is_on)) < 0 ? abx__fail_memory(step->error) : 0;
}

static int need_program(abx__step *step, const char *name) {
  static const char *const folders[] = {"/usr/bin", "/usr/local/bin"};
  char path[PATH_MAX];
  for (size_t i = 0; i < ABX__COUNT(folders); i++)
    if (abx__path(path, NULL, "%s/%s", folders[i], name) == 0 && access(path, X_OK) == 0) return 0;
  return abx__fail(step->error, ABX_ENOENT,
                   "ADD fetches this with the host's /usr/bin/%s; install it, or use a RUN", name);
}

/* Each member of `remote`; true is "1" and false is empty. NULL without memory. */
static json_t *variables_of(abx__step *step, const json_t *remote) {
  json_t *variables = abx__step_keep(step, json_object()), *value;
  const char *name;
  json_object_foreach((json_t *)remote, name, value) {
    json_t *text =
        json_is_string(value) ? json_incref(value) : json_string(json_is_true(value) ? "1" : "");
    if (json_object_set_new(variables, name, text) < 0) return NULL;
  }
  return variables;
}

static int download(abx__step *step, const json_t *remote, abx__context **out) {
  char digest[ABX__DIGEST_SIZE];
  ABX__TRY(need_program(step, is_repository(remote) ? "git" : "curl"));
  json_t *argv =
      json_pack("[sss]", "/bin/sh", "-ec", is_repository(remote) ? git_script : file_script);
  abx__build_run run = {.is_download = true,
                        .argv = abx__step_keep(step, argv),
                        .env = variables_of(step, remote),
                        .user = "0",
                        .cwd = "/"};
  if (!run.argv || !run.env) return abx__fail_memory(step->error);
  ABX__TRY(abx__build_in_box(step->builder, &run, digest));
  json_t *layers = abx__step_keep(step, json_pack("[s]", digest));
  return layers ? abx__build_view(step->builder, layers, out) : abx__fail_memory(step->error);
}

static int add_to_hash(void *hash, const void *data, size_t len, abx__error *error) {
  (void)error;
  abx__hash_add(hash, data, len);
  return 0;
}

static int verify(abx__step *step, const abx__source *source, const char *checksum) {
  abx__context *from = source->all->from;
  abx__hash hash;
  uint8_t bytes[ABX__HASH_SIZE];
  char found[ABX__HASH_HEX_SIZE];
  abx__hash_start(&hash);
  int rc = from->read(from, source->real, &source->file, add_to_hash, &hash, step->error);
  abx__hash_finish(&hash, bytes);
  abx__hex(found, bytes, sizeof bytes);
  if (rc < 0 || strcmp(found, abx__digest_hex(checksum)) == 0) return rc;
  return abx__fail(step->error, ABX_EPROTO,
                   "the download is " ABX__DIGEST_PREFIX "%s, and --checksum says %s", found,
                   checksum);
}

int abx__step_fetch(abx__step *step, const json_t *remote, abx__sources *out) {
  const char *subdir = abx__json_string(remote, "subdir");
  const char *checksum = abx__json_string(remote, "checksum");
  char path[PATH_MAX];
  abx__source source;
  ABX__TRY(abx__context_join(path, "/", subdir ? subdir : FILE_PATH, step->error));
  out->name = abx__json_string(remote, "name");
  out->unpacks = abx__json_bool(remote, "unpacks");
  if (!(out->paths = abx__step_keep(step, json_pack("[o]", abx__json_text(path)))))
    return abx__fail_memory(step->error);
  ABX__TRY(download(step, remote, &out->from));
  ABX__TRY(abx__sources_at(out, 0, &source, step->error));
  if (subdir && !S_ISDIR(source.file.mode))
    return abx__fail(step->error, ABX_ENOENT, "the repository has no folder '%s'",
                     ABX__SHOWN(subdir));
  if (subdir) return 0;
  if (!S_ISREG(source.file.mode))
    return abx__fail(step->error, ABX_EGUEST, "the download gave no file");
  return *checksum ? verify(step, &source, checksum) : 0;
}
