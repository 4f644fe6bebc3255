/* Downloads the URLs and git repositories that ADD names. The host's curl or git fetches it inside
 * a box, so the policy applies as to a RUN, the image needs no tools, and nothing of the user's
 * configuration is near. The Dockerfile's words reach the scripts only as variables. What comes
 * back is a guest's layer. */
#include <unistd.h>

#include "build/remote_source.h"
#include "build/state.h"
#include "core/text.h"
#include "policy/policy.h"

enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64 };

#define FILE_PATH "/file"
#define BEGIN "mkdir /tmp/add; cd /tmp/add; exec 3>&1 >&2\n"
#define END "tar -cf - . >&3\n"

#define CURL                                                                                 \
  "curl -q --globoff --fail --silent --show-error --location --proto =http,https --retry 2 " \
  "--speed-limit 1 --speed-time 300 --url \"$url\" "
#define SET_UP_GIT                                                                  \
  "export GIT_ALLOW_PROTOCOL=http:https:git GIT_TERMINAL_PROMPT=0\n"                \
  "cat >~/.gitconfig <<'END'\n"                                                     \
  "[core]\nlogAllRefUpdates = false\n"                                              \
  "[http]\nlowSpeedLimit = 1\nlowSpeedTime = 300\n"                                 \
  "[credential]\nhelper = \"!f() { [ -z \\\"$GIT_AUTH_TOKEN\\\" ] || "              \
  "printf 'username=x-access-token\\\\npassword=%s\\\\n' $GIT_AUTH_TOKEN; }; f\"\n" \
  "END\n"

/* These two leave a file that differs whenever the source does. Only a strong ETag, in the answer
 * after the last redirect, spares the download. */
static const char file_version_script[] = BEGIN CURL
    "--head -o ../head 2>/dev/null || : >../head\n"
    "tac ../head | sed '/^HTTP/q' | grep -i '^etag: *\"' >file ||\n"
    "  { " CURL "-o ../body; sha256sum <../body >file; }\n" END;
static const char git_version_script[] =
    BEGIN SET_UP_GIT "git ls-remote \"$url\" \"${ref:-HEAD}\" >file\n" END;

static const char file_script[] = BEGIN CURL
    "--remote-time --dump-header ../head -o file\n"
    "grep -qi ^last-modified: ../head || touch -d @0 file\n"
    "chmod 600 file\n" END;

static const char git_script[] = BEGIN SET_UP_GIT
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

static int download(abx__step *step, const json_t *remote, const char *script, json_t **layers) {
  char digest[ABX__DIGEST_SIZE];
  ABX__TRY(need_program(step, is_repository(remote) ? "git" : "curl"));
  json_t *argv = json_pack("[sss]", "/bin/sh", "-ec", script);
  abx__build_run run = {.is_download = true,
                        .argv = abx__step_keep(step, argv),
                        .env = variables_of(step, remote),
                        .user = "0",
                        .cwd = "/"};
  if (!run.argv || !run.env) return abx__fail_memory(step->error);
  ABX__TRY(abx__build_in_box(step->builder, &run, digest));
  *layers = abx__step_keep(step, json_pack("[s]", digest));
  return *layers ? 0 : abx__fail_memory(step->error);
}

static bool is_pinned(const json_t *remote) {
  const char *ref = is_repository(remote) ? abx__json_string(remote, "ref") : "";
  size_t len = strlen(ref);
  return *abx__json_string(remote, "checksum") ||
         ((len == SHA1_DIGITS || len == SHA256_DIGITS) && strspn(ref, "0123456789abcdef") == len);
}

/* The answer is cached too, for a build that is offline and so cannot ask. */
static int ask_server(abx__step *step, const json_t *remote, json_t **layers) {
  abx__builder *builder = step->builder;
  char key[ABX__HASH_HEX_SIZE];
  json_t *image = NULL;
  json_t *inputs = json_pack("[sOo]", "version", remote, abx__json_text(builder->spec->context));
  ABX__TRY(abx__images_hash(abx__step_keep(step, inputs), key, step->error));
  if (abx__policy_settings(builder->spec->policy)->offline &&
      abx__images_recall(builder->store, key, &image, NULL) == 0) {
    *layers = json_object_get(abx__step_keep(step, image), "layers");
    return *layers ? 0 : abx__fail_memory(step->error);
  }
  ABX__TRY(download(step, remote, is_repository(remote) ? git_version_script : file_version_script,
                    layers));
  ABX__TRY(abx__images_put(builder->store, abx__step_keep(step, json_object()), *layers, false,
                           &image, step->error));
  int rc = abx__images_remember(builder->store, key, image, step->error);
  json_decref(image);
  return rc;
}

int abx__step_note_version(abx__step *step, json_t *remote) {
  char version[ABX__HASH_HEX_SIZE];
  json_t *layers;
  if (is_pinned(remote)) return 0;
  abx__sources answer = {.paths = abx__step_keep(step, json_pack("[s]", FILE_PATH))};
  if (!answer.paths) return abx__fail_memory(step->error);
  ABX__TRY(ask_server(step, remote, &layers));
  ABX__TRY(abx__build_view(step->builder, layers, &answer.from));
  int rc = abx__sources_digest(&answer, version, step->error);
  answer.from->close(answer.from);
  if (rc == 0 && json_object_set_new(remote, "version", json_string(version)) < 0)
    rc = abx__fail_memory(step->error);
  return rc;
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
  json_t *layers;
  ABX__TRY(download(step, remote, is_repository(remote) ? git_script : file_script, &layers));
  ABX__TRY(abx__build_view(step->builder, layers, &out->from));
  ABX__TRY(abx__sources_at(out, 0, &source, step->error));
  if (subdir && !S_ISDIR(source.file.mode))
    return abx__fail(step->error, ABX_ENOENT, "the repository has no folder '%s'",
                     ABX__SHOWN(subdir));
  if (subdir) return 0;
  if (!S_ISREG(source.file.mode))
    return abx__fail(step->error, ABX_EGUEST, "the download gave no file");
  return *checksum ? verify(step, &source, checksum) : 0;
}
