/* Fuzzes the mount server. Whatever a guest asks of the mount server, it reads nothing hidden and
 * changes nothing.
 *
 * The input is served twice: as raw bytes, and as short records (opcode u8, node u8, length u8,
 * body) that reach the handlers more easily. Each node that it got is then read in full. Input
 * that begins with "saved" is first loaded as a snapshot's nodes. */
#include <stdlib.h>

#include "support/fuse_client.h"

enum { MAX_NODES = 16 };

static fuse_fixture fixture;
static uint64_t original;

static void clean_up(void) { fuse_fixture_free(&fixture); }

static void check(const abx__buf *reply) {
  if (!reply->len) return;
  if (memmem(reply->data, reply->len, FUSE_CANARY, strlen(FUSE_CANARY))) abort();
  /* The name of the files in the hidden folders; only the text of a link ends in "/secret". */
  const uint8_t *name = memmem(reply->data, reply->len, "secret", 6);
  if (name && (name == reply->data || name[-1] != '/')) abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  if (!fixture.tree.root) {
    fuse_fixture_make(&fixture);
    fixture.options.max_nodes = MAX_NODES;
    original = fuse_fixture_digest(&fixture);
    atexit(clean_up);
  }
  fixture.options.checks_opens = len % 2;
  abx__mount *mount = abx__mount_new(&fixture.options);
  abx__buf reply = {0};

  if (len > 5 && memcmp(data, "saved", 5) == 0 &&
      abx__mount_load(mount, abx__cur_of(data + 5, len - 5), NULL) < 0) {
    abx__mount_free(mount);
    return 0;
  }
  abx__cur raw = abx__cur_of(data, len);
  for (int used; (used = abx__mount_handle(mount, raw, &reply, NULL)) > 0; abx__buf_clear(&reply)) {
    /* The header repeats a number that the guest chose. */
    if (reply.len) abx__buf_consume(&reply, sizeof(struct fuse_out_header));
    check(&reply);
    abx__cur_take(&raw, (size_t)used);
  }
  for (abx__cur records = abx__cur_of(data, len);;) {
    uint8_t opcode = abx__cur_u8(&records), node = abx__cur_u8(&records);
    abx__cur body = abx__cur_sub(&records, abx__cur_u8(&records));
    if (records.bad) break;
    fuse_call(mount, opcode, node, body.at, body.left, &reply);
    check(&reply);
  }
  struct fuse_read_in all = {.size = 4096};
  for (uint64_t node = 1; node <= MAX_NODES; node++) {
    fuse_call(mount, FUSE_READ, node, &all, sizeof all, &reply);
    check(&reply);
    fuse_call(mount, FUSE_READDIR, node, &all, sizeof all, &reply);
    check(&reply);
  }
  abx__buf_free(&reply);
  abx__mount_free(mount);
  if (fuse_fixture_digest(&fixture) != original) abort();
  return 0;
}
