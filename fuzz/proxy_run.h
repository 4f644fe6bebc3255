/* Runs the HTTP proxy on one input, and checks what reached the servers. See fuzz_proxy.c. */
#pragma once

#include "fuzz.h"

#include <sys/socket.h>
#include <unistd.h>

#include "core/text.h"
#include "http/conn.h"
#include "http/message/h1.h"
#include "loop/loop.h"
#include "support/proxy_rig.h"
#include "tls/hello.h"

#define SECRET "the-secret-value"

enum { MAX_BYTES = 32 << 10, MAX_DIALS = 8, ITERATIONS = 20, MAX_UPLOAD = 20 };

static const char policy[] =
    "return { allow = { { 'a.test', max_upload = 20 } },"
    "  secrets = { KEY = { hosts = { 'a.test' }, from = { api = true } } },"
    "  on_request = function(r)"
    "    if r.path == '/body' then r:body(10) end"
    "    if r.path == '/denied' then return 'deny' end end }";

static proxy_rig rig;
static struct {
  abx__cur script;
  struct attempt {
    abx__task task;
    abx__http_dial_done done;
    void *user;
    int server;
  } attempts[MAX_DIALS];
  size_t dials, closes;
} run;

static int socket_with(abx__cur bytes, int *ours) {
  int pair[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) < 0 ||
      write(pair[0], bytes.at, bytes.left) != (ssize_t)bytes.left)
    abort();
  *ours = pair[0];
  return pair[1];
}

static void connect_now(void *user) {
  struct attempt *attempt = user;
  attempt->done(attempt->user, &(abx__http_dialled){socket_with(run.script, &attempt->server)});
}

static void *dial(void *user, bool plain, abx__http_dial_done done, void *done_user) {
  (void)user, (void)plain;
  if (run.dials == MAX_DIALS) return NULL;
  struct attempt *attempt = &run.attempts[run.dials++];
  *attempt = (struct attempt){.done = done, .user = done_user, .server = -1};
  abx__defer(rig.ctx, &attempt->task, connect_now, attempt);
  return attempt;
}

static void cancel_dial(void *user, void *attempt) {
  (void)user;
  abx__task_cancel(&((struct attempt *)attempt)->task);
}

static void closed(void *user, uint64_t sent, uint64_t received, const char *reason) {
  (void)user, (void)sent, (void)received, (void)reason;
  run.closes++;
}

static void set_up(void) {
  abx_ctx *ctx;
  if (abx_ctx_new(NULL, NULL, &ctx) < 0 ||
      proxy_rig_open(&rig, ctx, policy, NULL, &(abx__error){0}) < 0)
    abort();
  abx__secret_set_value(&rig.secrets->items[0], strdup(SECRET));
}

static void check_requests(abx__buf *sent) {
  abx__h1_parser parser = {0};
  for (bool more = true; more;) {
    abx__head head = {0};
    abx__pipe body = {0};
    int rc = abx__h1_read_head(&parser, ABX__H1_REQUEST, sent, &head);
    if (rc == 1) {
      if (strcmp(head.target, "/denied") == 0 || abx__starts_with(head.target, "/denied?")) abort();
      abx__h1_expect_body(&parser, &head);
      rc = abx__h1_read_body(&parser, sent, false, &body);
    }
    if (rc < 0 || body.data.len > MAX_UPLOAD) abort();
    more = body.ended && !head.websocket;
    abx__head_free(&head);
    abx__pipe_free(&body);
  }
}

static void check_frames(abx__cur frames) {
  enum { PREFACE = 24, DATA = 0, STREAMS = 64 };
  size_t uploaded[STREAMS] = {0};
  abx__cur_take(&frames, PREFACE);
  while (!frames.bad) {
    uint32_t size_and_type = abx__cur_u32(&frames);
    abx__cur_u8(&frames);
    uint32_t stream = abx__cur_u32(&frames);
    if (abx__cur_take(&frames, size_and_type >> 8) && (uint8_t)size_and_type == DATA &&
        stream < STREAMS && (uploaded[stream] += size_and_type >> 8) > MAX_UPLOAD)
      abort();
  }
}

static void check_attempt(const struct attempt *attempt) {
  static char data[4 * MAX_BYTES];
  if (attempt->task.node.list) abort();
  if (attempt->server < 0) return;
  abx__buf sent = {0};
  for (ssize_t len; (len = read(attempt->server, data, sizeof data)) > 0;)
    abx__buf_add(&sent, data, (size_t)len);
  if (sent.len && memmem(sent.data, sent.len, SECRET, strlen(SECRET))) abort();
  if (sent.len && sent.data[0] == ABX__TLS_HANDSHAKE_RECORD) abx__buf_clear(&sent);
  if (sent.len && memcmp(sent.data, "PRI * ", ABX__MIN(sent.len, 6U)) != 0)
    check_requests(&sent);
  else
    check_frames(abx__cur_of(sent.data, sent.len));
  abx__buf_free(&sent);
  close(attempt->server);
}

/* Without a frontend, the first part of the input is what a helper sends. */
static int run_proxy(const uint8_t *data, size_t len, bool has_frontend) {
  static const abx__http_events events = {dial, cancel_dial, NULL, closed};
  if (len == 0 || len > MAX_BYTES || memmem(data, len, SECRET, 4)) return 0;
  if (!rig.ctx) set_up();
  memset(&run, 0, sizeof run);
  run.script = abx__cur_of(data, len);
  abx__cur later = take_until(&run.script, "@@"), asked = take_until(&later, "##");

  int guest, fd = socket_with(asked, &guest);
  if (has_frontend) fd = proxy_rig_frontend(&rig, fd);
  abx__http_target target = {.host = "a.test", .port = 80, .inspect = true};
  abx__http_conn *conn = abx__http_accept(rig.http, fd, &target, &events, NULL);
  for (int iteration = 0; iteration < 2 * ITERATIONS && !run.closes; iteration++) {
    for (size_t i = 0; i < run.dials && iteration == ITERATIONS; i++)
      shutdown(run.attempts[i].server, SHUT_WR);
    if (iteration == ITERATIONS / 2) send(guest, later.at, later.left, MSG_NOSIGNAL);
    abx_ctx_run(rig.ctx, 0);
  }
  if (!run.closes) abx__http_close(conn, "it is over");
  abx__frontends_close(&rig.frontends);
  close(guest);
  for (size_t i = 0; i < run.dials; i++) check_attempt(&run.attempts[i]);
  if (run.closes != 1 || rig.http->exchanges || rig.http->extra_upstreams || rig.http->buffered ||
      rig.http->answers_in_flight)
    abort();
  return 0;
}
