/* Sends FUSE requests to a mount server, as a guest's kernel would. */
#include "support/fuse_client.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fs.h"

static void must(bool worked) {
  if (!worked) abort();
}

const char *fuse_fixture_path(const fuse_fixture *fixture, const char *path, char out[PATH_MAX]) {
  must(abx__path(out, NULL, "%s/%s", fixture->folder, path) == 0);
  return out;
}

void fuse_fixture_write(const fuse_fixture *fixture, const char *path, const char *text,
                        mode_t mode) {
  char whole[PATH_MAX];
  must(abx__write_file(fuse_fixture_path(fixture, path, whole), text, strlen(text), false, NULL) ==
       0);
  must(chmod(whole, mode) == 0);
}

void fuse_fixture_make(fuse_fixture *fixture) {
  static const char *const folders[] = {"root", "root/sub", "root/state", "root/.ssh", "outside"};
  static const char *const secrets[] = {"outside/secret", "root/.env", "root/state/secret",
                                        "root/.ssh/config"};
  char path[PATH_MAX], target[PATH_MAX];
  *fixture = (fuse_fixture){.folder = "/tmp/agentbox-mount-XXXXXX"};
  must(mkdtemp(fixture->folder) != NULL);
  for (size_t i = 0; i < ABX__COUNT(folders); i++)
    must(mkdir(fuse_fixture_path(fixture, folders[i], path), 0755) == 0 && chmod(path, 0755) == 0);
  for (size_t i = 0; i < ABX__COUNT(secrets); i++)
    fuse_fixture_write(fixture, secrets[i], FUSE_CANARY, 0644);
  fuse_fixture_write(fixture, "root/key.pem", "-----BEGIN PRIVATE KEY-----" FUSE_CANARY, 0644);
  fuse_fixture_write(fixture, "root/cert.pem", "-----BEGIN CERTIFICATE-----", 0644);
  fuse_fixture_write(fixture, "root/file", "hello", 0644);
  fuse_fixture_write(fixture, "root/sub/inner", "inner", 0644);
  must(symlink("../outside/secret", fuse_fixture_path(fixture, "root/link", path)) == 0);
  must(symlink(fuse_fixture_path(fixture, "outside", target),
               fuse_fixture_path(fixture, "root/out", path)) == 0);
  must(mkfifo(fuse_fixture_path(fixture, "root/fifo", path), 0644) == 0);

  must(realpath(fuse_fixture_path(fixture, "root/state", path), fixture->state) != NULL);
  fixture->hidden[0] = fixture->state;
  must(abx__vfs_host(&fixture->tree, "/", fuse_fixture_path(fixture, "root", path)) != NULL);
  abx__vfs_text(&fixture->tree, "/made", "generated");
  fixture->options = (abx__mount_options){
      .root = fixture->tree.root, .checks_opens = true, .hidden = fixture->hidden};
}

void fuse_fixture_free(fuse_fixture *fixture) {
  abx__vfs_free(&fixture->tree);
  abx__remove_tree(fixture->folder, NULL);
}

static uint64_t digest;

static int add_to_digest(const char *path, const struct stat *info, int type, struct FTW *place) {
  (void)type, (void)place;
  for (; *path; path++) digest = digest * 31 + (uint8_t)*path;
  digest = digest * 31 + info->st_mode + (uint64_t)info->st_size + (uint64_t)info->st_ctim.tv_nsec;
  return 0;
}

uint64_t fuse_fixture_digest(const fuse_fixture *fixture) {
  digest = 0;
  must(nftw(fixture->folder, add_to_digest, 8, FTW_PHYS) == 0);
  return digest;
}

int fuse_call(abx__mount *mount, uint32_t opcode, uint64_t node, const void *body, size_t len,
              abx__buf *reply) {
  struct fuse_in_header in = {
      .len = (uint32_t)(sizeof in + len), .opcode = opcode, .unique = 7, .nodeid = node};
  struct fuse_out_header out = {0};
  abx__buf request = {0};
  abx__buf_add(&request, &in, sizeof in);
  abx__buf_add(&request, body, len);
  abx__buf_clear(reply);
  must(abx__mount_handle(mount, abx__cur_of(request.data, request.len), reply, NULL) ==
       (int)in.len);
  abx__buf_free(&request);
  if (reply->len == 0) return 0;
  memcpy(&out, reply->data, sizeof out);
  must(out.len == reply->len && out.unique == in.unique);
  must(out.error == 0 || (out.error < 0 && out.len == sizeof out));
  abx__buf_consume(reply, sizeof out);
  return out.error;
}
