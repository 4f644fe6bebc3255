/* Fuzzes a whole box, with the input in the guest agent's place and on the control socket.
 *
 * The input is records: a subject u8, a kind u8, a length u8 and a body. If the subject is one of
 * the guest's services, the record is a message on its next stream; if it is CALL or CONTROL, the
 * kind names a method to call. A stream for which no record is left is answered honestly.
 *
 * Whatever is said, each call ends, all that is meant for the user is printable, an exit status is
 * one that a shell could give, no file outside the workspace or in git's configuration changes, and
 * no descriptor is left. */
#include "fuzz.h"

#include <git2.h>
#include <sys/socket.h>
#include <unistd.h>

#include "box/control/control.h"
#include "box/record.h"
#include "kernel/kernel.h"
#include "support/box_life.h"
#include "support/host_tree.h"
#include "wire/process.h"
#include "wire/transfer.h"
#include "workspace/git/libgit.h"

static const char *const services[] = {"workspace", "exec",    "read",  "write", "root",
                                       "network",   "quiesce", "flush", "fuse",  "heartbeat"};
enum { WORKSPACE, EXEC, FIRST_LASTING = 8, CALL = ABX__COUNT(services), CONTROL, SUBJECTS };
enum { GIT_SSH = SUBJECTS, GIT_SSH_BYTE = 0xfe }; /* a subject that only this one byte names */
enum { CLOSE = 0xff, MAX_CALLS = 12 }; /* CLOSE has nothing, or an error's code u8 and text */

static const struct {
  const char *name, *options;
} methods[] = {
    {"exec", "{\"argv\":[\"x\"],\"stdin\":true}"},
    {"read", "{\"path\":\"a\"}"},
    {"write", "{\"path\":\"a\"}"},
    {"changes", "{\"check\":true}"},
    {"patch", "{}"},
    {"export", "{}"},
    {"export_branch", "{\"branch\":\"new\"}"},
    {"refresh", "{}"},
    {"allow", "{\"rule\":\"a.test\"}"},
    {"questions", "{}"},
    {"stop", "{}"},
    {"inspect", "{}"},
    {"attach", "{}"},
    {"content", "{}"},
    {"nonsense", "{}"},
};

typedef struct record {
  unsigned subject;
  uint8_t kind;
  abx__cur body;
} record;

static abx__cur unread[GIT_SSH + 1];

static bool next_record(unsigned subject, unsigned or_subject, record *out) {
  for (abx__cur *rest = &unread[subject];;) {
    unsigned byte = abx__cur_u8(rest);
    out->subject = byte == GIT_SSH_BYTE ? GIT_SSH : byte % SUBJECTS;
    out->kind = abx__cur_u8(rest);
    out->body = abx__cur_sub(rest, abx__cur_u8(rest));
    if (rest->bad || out->subject == subject || out->subject == or_subject) return !rest->bad;
  }
}

/* ---- The agent ---- */

static bool close_at_end(void *stream, uint8_t kind, abx__cur body) {
  (void)body;
  if (kind == ABX__PIPE_END) abx__stream_close(stream, NULL);
  return true;
}

static void ignore_error(void *user, const abx__error *error) { (void)user, (void)error; }

static void say(abx__stream *stream, unsigned service, uint8_t kind, abx__cur body) {
  abx__transfer files = {.fd = -1};
  if (service == WORKSPACE) {
    abx__buf_add(abx__transfer_begin(&files, kind), body.at, body.left);
    abx__transfer_end(&files);
    body = abx__cur_of(files.out.data, files.out.len);
  }
  abx__stream_send(stream, service == WORKSPACE ? ABX__PIPE_DATA : kind, body.at, body.left);
  abx__transfer_free(&files);
}

static void say_nothing_new(abx__stream *stream, unsigned service) {
  static const char summary[21] = {[19] = 1}, exited[7] = {[5] = 1};
  if (service == EXEC) say(stream, service, ABX__EXEC_EXIT, abx__cur_of(exited, sizeof exited));
  if (service != WORKSPACE) return;
  say(stream, service, ABX__FILES_SUMMARY, abx__cur_of(summary, sizeof summary));
  say(stream, service, ABX__FILES_END, abx__cur_of("", 0));
}

static void answer(void *user, abx__stream *stream, const char *name, abx__cur request) {
  static const abx__stream_events events = {.message = close_at_end, .closed = ignore_error};
  (void)user, (void)request;
  if (strcmp(name, "host_ports") == 0) name = "network"; /* its answer has the same form */
  if (strcmp(name, "process_log") == 0) {                /* it has a fuzzer of its own */
    abx__stream_close(stream, NULL);
    return;
  }
  unsigned service = 0;
  while (service < CALL && strcmp(services[service], name) != 0) service++;
  if (strcmp(name, "git_ssh") == 0) service = GIT_SSH;
  require(service != CALL);
  abx__stream_listen(stream, &events, stream);
  record next = {0};
  size_t count = 0;
  for (; next_record(service, service, &next) && next.kind != CLOSE; count++)
    say(stream, service, next.kind, next.body);
  if (next.kind == CLOSE && next.body.left) {
    abx__error error = {.code = -(abx__cur_u8(&next.body) | 1)};
    memcpy(error.text, next.body.at, next.body.left);
    abx__stream_close(stream, &error);
    return;
  }
  if (!count) say_nothing_new(stream, service);
  if (service == WORKSPACE)
    abx__stream_send(stream, ABX__PIPE_END, NULL, 0);
  else if (service < FIRST_LASTING)
    abx__stream_close(stream, NULL);
}

/* ---- In the place of vm/vm.c and kernel/kernel.c, which the linker then leaves out ---- */

struct abx__vm {
  abx_ctx *ctx;
  abx__vm_events events;
  void *user;
  abx__link *agent;
  abx__task task;
  int frames;
  bool killed;
};

static void on_host_gone(void *user, const abx__error *error) {
  abx__vm *vm = user;
  abx__link_free(vm->agent, error);
  vm->agent = NULL;
}

static void advance_vm(void *user) {
  static const abx__link_events events = {.failed = on_host_gone, .accept = answer};
  abx__vm *vm = user;
  int channel[2], frames[2];
  if (vm->killed) {
    on_host_gone(vm, NULL);
    abx__close(&vm->frames);
    vm->events.ended(vm->user, NULL);
    abx__ctx_release(vm->ctx);
    free(vm);
    return;
  }
  require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, channel) == 0);
  require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, frames) == 0);
  vm->agent = abx__link_new(vm->ctx, channel[1], &events, vm);
  vm->frames = frames[1];
  vm->events.ready(vm->user, channel[0], frames[0]);
}

int abx__vm_start(abx_ctx *ctx, const abx__vm_spec *spec, const abx__vm_events *events, void *user,
                  abx__vm **out, abx__error *error) {
  (void)spec;
  if (!(*out = malloc(sizeof **out))) return abx__fail_memory(error);
  **out = (abx__vm){.ctx = ctx, .events = *events, .user = user, .frames = -1};
  abx__ctx_hold(ctx);
  abx__defer(ctx, &(*out)->task, advance_vm, *out);
  return 0;
}

void abx__vm_kill(abx__vm *vm) {
  vm->killed = true;
  abx__defer(vm->ctx, &vm->task, advance_vm, vm);
}

json_t *abx__vm_describe(const abx__vm *vm) { return (void)vm, json_object(); }
bool abx__vm_resumed(const abx__vm *vm) { return (void)vm, false; }
bool abx__vm_emulated(const abx__vm *vm) { return (void)vm, false; }

int abx__vm_capture(abx__vm *vm, const abx__capture_spec *spec, abx__error *error) {
  return (void)vm, (void)spec, abx__fail(error, ABX_ENOTSUP, "there is no VM");
}

int abx__kernel_prepare(abx__job *job, const char *cache, const char *configured,
                        const char *busybox, abx__kernel *out, abx__error *error) {
  return (void)job, (void)busybox, abx__kernel_peek(cache, configured, out, error);
}

int abx__kernel_peek(const char *cache, const char *configured, abx__kernel *out,
                     abx__error *error) {
  return (void)cache, (void)configured, (void)out, (void)error, 0;
}

void abx__kernel_free(abx__kernel *kernel) { (void)kernel; }

/* ---- The user ---- */

static void check_event(const abx_event *event, void *user) {
  (void)user;
  if (event->kind == ABX_EVENT_NOTICE)
    require(is_printable(abx__json_string(abx__json_of(event->value), "text")));
}

static void call(abx_box *box, const char *method, const char *options) {
  abx_op *op;
  if (!worked(abx__box_call(box, method, json_loads(options, 0, NULL), &op), &box->ctx->error))
    return;
  abx_op_listen(op, check_event, NULL);
  abx_op_end_input(op);
  if (worked(abx_op_wait(op), &op->error) && strcmp(method, "exec") == 0) {
    const json_t *result = abx__json_of(abx_op_result(op));
    const char *why = abx__json_string(result, "error");
    require((uint64_t)abx__json_int(result, "status", -1) < 256 && (!why || is_printable(why)));
  }
  abx_op_free(op);
}

static bool take_anything(void *user, uint8_t kind, abx__cur body) {
  return (void)user, (void)kind, (void)body, true;
}

static void note_end(void *over, const abx__error *error) {
  require(!error || is_printable(error->text));
  *(bool *)over = true;
}

/* The body is the options, and after a line break a message for the running operation. */
static void call_from_outside(abx_box *box, const char *method, abx__cur body) {
  static const abx__stream_events events = {.message = take_anything, .closed = note_end};
  int fd = abx__record_connect(box->folder);
  if (fd < 0) return;
  bool over = false;
  abx__link *link = abx__link_new(box->ctx, fd, &(abx__link_events){.failed = note_end}, &over);
  abx__cur options = take_until(&body, "\n");
  abx__buf request = {.data = (uint8_t *)options.at, .len = options.left};
  abx__stream *stream;
  require(abx__stream_open(abx__link_mux(link), method, &request, &events, &over, &stream, NULL) ==
          0);
  uint8_t kind = abx__cur_u8(&body);
  if (!body.bad) abx__stream_send_urgent(stream, kind % 8, body.at, body.left);
  abx__stream_send(stream, ABX__PIPE_END, NULL, 0);
  while (!over) abx_ctx_run(box->ctx, -1);
  abx__link_free(link, NULL);
}

/* Its one commit always has the same id. */
static void make_project(const host_tree *tree) {
  git_repository *repository;
  git_index *index;
  git_tree *files;
  git_oid id;
  git_signature author = {"A", "a@a.test", {1, 0, '+'}};
  host_write(tree, "a", "one\n");
  require(abx__git_start(NULL) == 0 && git_repository_init(&repository, tree->root, 0) == 0 &&
          git_repository_index(&index, repository) == 0 && git_index_add_bypath(index, "a") == 0 &&
          git_index_write(index) == 0 && git_index_write_tree(&id, index) == 0 &&
          git_tree_lookup(&files, repository, &id) == 0 &&
          git_commit_create(&id, repository, "HEAD", &author, &author, NULL, "A\n", files, 0,
                            NULL) == 0);
  git_tree_free(files);
  git_index_free(index);
  git_repository_free(repository);
}

static void live(const host_tree *tree) {
  abx_ctx *ctx;
  abx_config *config;
  abx_box *box;
  json_t *options = json_pack("{ss}", "home", tree->data);
  require(abx_ctx_new(NULL, abx__value_of(options), &ctx) == 0 && abx_config_new(&config) == 0);
  json_decref(options);
  abx_config_set(config, "image", "busybox");
  abx_config_set(config, "disk", "64M");
  abx_config_set(config, "workspace.path", tree->root);
  require(abx_box_start(ctx, config, NULL, &box) == 0);
  abx_config_free(config);
  abx_box_listen(box, check_event, NULL);
  call(box, "ready", "{}");
  record next;
  for (int calls = 0; calls < MAX_CALLS && next_record(CALL, CONTROL, &next); calls++) {
    size_t which = next.kind % ABX__COUNT(methods);
    if (strcmp(methods[which].name, "refresh") == 0) host_write(tree, "mine", "mine\n");
    if (next.subject == CALL)
      call(box, methods[which].name, methods[which].options);
    else
      call_from_outside(box, methods[which].name, next.body);
  }
  call(box, "remove", "{\"force\":true}");
  abx_box_close(box);
  require(abx_ctx_free(ctx) == 0);
}

static char *describe_untouchable(const host_tree *tree, const host_tree *outside) {
  abx__buf all = {0};
  const char *const names[] = {"config", "HEAD", "hooks", "index", "refs/heads/master"};
  for (size_t i = 0; i <= ABX__COUNT(names); i++) {
    char *path = i ? abx__format("%s/.git/%s", tree->root, names[i - 1]) : strdup(outside->root);
    char *text = access(path, F_OK) == 0 ? host_snapshot(path) : NULL;
    abx__buf_text(&all, text ? text : "absent");
    free(text);
    free(path);
  }
  return abx__buf_detach(&all);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  static bool warmed_up; /* libuv keeps a pipe from its first loop on */
  int descriptors = count_descriptors();
  for (size_t i = 0; i < ABX__COUNT(unread); i++) unread[i] = abx__cur_of(data, len);
  void *state;
  require(host_memory_setup(&state) == 0);
  host_tree tree = host_tree_new(&state, "w"), outside = host_tree_new(&state, "o");
  setenv("HOME", outside.root, 1);
  make_project(&tree);
  char *before = describe_untouchable(&tree, &outside);
  live(&tree);
  char *after = describe_untouchable(&tree, &outside);
  require(strcmp(before, after) == 0);
  free(before);
  free(after);
  require(!warmed_up || count_descriptors() <= descriptors);
  warmed_up = true;
  return host_memory_teardown(&state);
}
