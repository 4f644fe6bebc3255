/* Makes the `debian` image from packages that the host downloads. */
#include "image/debian.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/text.h"
#include "image/apt.h"
#include "loop/child.h"
#include "loop/environment.h"
#include "os/arch.h"

#define PACKAGES "--include=ca-certificates curl git less netbase openssh-client procps"

enum { MAX_MIRRORS = 8, QUERY_TIMEOUT_MS = 60 * 1000, BOOTSTRAP_TIMEOUT_MS = 60 * 60 * 1000 };

typedef struct mirrors {
  const char *suite, *lines[MAX_MIRRORS];
  size_t count;
} mirrors;

/* Lines are "SUITE deb URL SUITE main". The image's sources.list gets them, so one with a password
 * is left out. */
static void pick_mirrors(char *text, mirrors *out) {
  for (char *line; (line = strsep(&text, "\n")) && out->count < MAX_MIRRORS;) {
    const char *suite = strsep(&line, " ");
    if (!line || strchr(line, '@') || !abx__starts_with(line, "deb http")) continue;
    if (!out->suite && !strchr(suite, '-')) out->suite = suite;
    out->lines[out->count++] = line;
  }
}

static int find_mirrors(abx__job *job, abx__buf *answer, mirrors *out, abx__error *error) {
  static const char *const query[] = {"apt-get",
                                      "indextargets",
                                      "--format",
                                      "$(CODENAME) deb $(REPO_URI) $(CODENAME) main",
                                      "Origin: Debian",
                                      "Identifier: Packages",
                                      "Component: main",
                                      ("Architecture: " ABX__ARCH_DEBIAN),
                                      NULL};
  ABX__TRY(abx__apt_run(job, query, "/", QUERY_TIMEOUT_MS, answer, error));
  pick_mirrors((char *)answer->data, out);
  if (out->suite) return 0;
  abx__fail(error, ABX_ENOTSUP, "apt knows no public Debian mirror");
  return ABX_ENOTSUP;
}

static int bootstrap(abx__job *job, bool with_docker, const char *tar, abx__error *error) {
  char program[PATH_MAX];
  if (!abx__find_program("mmdebstrap", program))
    return abx__fail(error, ABX_ENOTSUP, "mmdebstrap is not installed");
  abx__buf answer = {.max = 1 << 20};
  mirrors found = {0};
  int rc = find_mirrors(job, &answer, &found, error);
  const char *argv[11 + MAX_MIRRORS] = {
      program, "--quiet", "--variant=minbase", "--format=tar",
      with_docker ? PACKAGES " " ABX__DOCKER_PACKAGES : PACKAGES,
      with_docker ? "--include=" ABX__DOCKER_EXTRAS : "--include=apt",
      /* It copies the host's. */
      "--customize-hook=rm -f \"$1/etc/resolv.conf\" \"$1/etc/hostname\"", found.suite, tar};
  memcpy(argv + 9, found.lines, sizeof found.lines);
  if (rc == 0) {
    abx__job_notice(job, "image",
                    "making Debian %s with mmdebstrap; this takes a few minutes, once",
                    ABX__SHOWN(found.suite));
    rc = abx__apt_run(job, argv, "/", BOOTSTRAP_TIMEOUT_MS, NULL, error);
  }
  abx__buf_free(&answer);
  return rc;
}

static int copy_to_blob(const char *tar, abx__blob_writer *writer, abx__error *error) {
  uint8_t chunk[64 * 1024];
  int fd = open(tar, O_RDONLY | O_CLOEXEC), rc = 0;
  for (ssize_t len; rc == 0 && (len = abx__read_full(fd, chunk, sizeof chunk)) != 0;)
    rc = len < 0 ? abx__fail_errno(error, "cannot read what mmdebstrap made")
                 : abx__blob_write(writer, chunk, (size_t)len, error);
  abx__close(&fd);
  return rc;
}

static int put_image(abx__image_store *store, const char *digest, json_t **image,
                     abx__error *error) {
  json_t *config = json_pack("{ss ss s{s[ss] s[s]}}", "architecture", ABX__ARCH_OCI, "os", "linux",
                             "config", "Env", ABX__SYSTEM_PATH, "LANG=C.UTF-8", "Cmd", "bash");
  json_t *layers = json_pack("[s]", digest);
  int rc = config && layers ? abx__images_put(store, config, layers, true, image, error)
                            : abx__fail_memory(error);
  json_decref(config);
  json_decref(layers);
  return rc;
}

int abx__debian_bootstrap(abx__image_store *store, bool with_docker, json_t **image,
                          abx__error *error) {
  char tar[PATH_MAX] = "", digest[ABX__DIGEST_SIZE];
  abx__blob_writer writer;
  ABX__TRY(abx__blob_begin(store, &writer, error));
  int rc = abx__path(tar, error, "%s/debian.tar", store->staging);
  if (rc == 0 && (rc = bootstrap(store->job, with_docker, tar, error)) < 0 && rc != ABX_ECANCELED)
    rc = error->code = ABX_ENOTSUP;
  if (rc == 0) rc = copy_to_blob(tar, &writer, error);
  unlink(tar);
  if (rc < 0) {
    abx__blob_abandon(&writer);
    return rc;
  }
  ABX__TRY(abx__blob_finish(store, &writer, NULL, digest, error));
  return put_image(store, digest, image, error);
}
