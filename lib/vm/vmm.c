/* Starts a VMM process, and explains its exit. */
#include "vm/vmm.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "loop/child.h"
#include "loop/loop.h"
#include "os/jail.h"
#include "vm/output_tail.h"

enum { MAX_ARGUMENTS = 256, SIGNALLED = 128, READ_SIZE = 16 * 1024, LAST_READS = 64 };

typedef struct voice {
  int fd;
  abx__watch *watch;
  abx__buf heard;
} voice;

struct abx__vmm {
  const char *title, *reset_words;
  abx__child *child;
  int status;
  bool killed, halted, suspended;
  /* Holding the VMM's ends too means that its death is first learnt here, with its stderr tail. */
  int ours[ABX__VMM_SOCKETS], theirs[ABX__VMM_SOCKETS];
  voice console, errors;
  void (*exited)(void *user);
  void *user;
};

/* Returns whether there may be more. */
static bool listen_once(voice *from) {
  char chunk[READ_SIZE];
  ssize_t got = read(from->fd, chunk, sizeof chunk);
  if (got > 0) abx__output_tail_add(&from->heard, chunk, (size_t)got);
  if (got == 0 || (got < 0 && errno != EAGAIN)) abx__watch_set(from->watch, 0);
  return got > 0;
}

static void on_errors(void *user, int events) {
  abx__vmm *vmm = user;
  (void)events;
  listen_once(&vmm->errors);
}

/* No VMM exits when its guest halts, nor does Firecracker when it powers off. */
static void on_console(void *user, int events) {
  abx__vmm *vmm = user;
  (void)events;
  if (!listen_once(&vmm->console) || !abx__output_tail_show_halt(&vmm->console.heard)) return;
  vmm->halted = true;
  abx__vmm_kill(vmm);
}

static bool start_listening(abx_ctx *ctx, abx__vmm *vmm, int which) {
  voice *to = which == ABX__VMM_CONSOLE ? &vmm->console : &vmm->errors;
  to->fd = vmm->ours[which];
  fcntl(to->fd, F_SETFL, O_NONBLOCK);
  to->watch = abx__watch_new(ctx, to->fd, which == ABX__VMM_CONSOLE ? on_console : on_errors, vmm);
  if (to->watch) abx__watch_set(to->watch, UV_READABLE);
  return to->watch != NULL;
}

static void hear_out(voice *from) {
  for (int i = 0; i < LAST_READS && listen_once(from); i++) continue;
}

static void on_exited(void *user, int status) {
  abx__vmm *vmm = user;
  vmm->child = NULL;
  vmm->status = status;
  hear_out(&vmm->console);
  hear_out(&vmm->errors);
  vmm->exited(vmm->user);
}

static int make_sockets(abx_ctx *ctx, abx__vmm *vmm, abx__error *error) {
  for (size_t i = 0; i < ABX__VMM_SOCKETS; i++) {
    int pair[2];
    /* A VMM may have to open its log by a path, and a socket has none. */
    int made = i == ABX__VMM_ERRORS ? pipe2(pair, O_CLOEXEC)
                                    : socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair);
    if (made < 0) return abx__fail_errno(error, "cannot make a socket for %s", vmm->title);
    vmm->ours[i] = pair[0];
    vmm->theirs[i] = pair[1];
  }
  bool listening =
      start_listening(ctx, vmm, ABX__VMM_CONSOLE) && start_listening(ctx, vmm, ABX__VMM_ERRORS);
  return listening ? 0 : abx__fail_memory(error);
}

static int spawn(abx_ctx *ctx, abx__vmm *vmm, abx__command *command, const abx__launch *launch,
                 abx__error *error) {
  const abx__machine *machine = launch->machine;
  const char *argv[MAX_ARGUMENTS + 1] = {NULL};
  if (command->words.bad) return abx__fail_memory(error);
  for (size_t at = 0, count = 0; at < command->words.len; at += strlen(argv[count++]) + 1) {
    if (count == MAX_ARGUMENTS) return abx__fail(error, ABX_ELIMIT, "too many devices");
    argv[count] = (const char *)command->words.data + at;
  }
  abx__confinement jail = {.program = machine->program,
                           .folder = launch->folder.path,
                           .fds = command->fds,
                           .fd_count = command->fd_count,
                           .memory = machine->memory,
                           .cpus = machine->cpus,
                           .kvm = machine->kvm,
                           .memory_through_stdin = command->memory_through_stdin};
  int rc = abx__confinement_prepare(&jail, error);
  command->fds[command->fd_count] = jail.ruleset;
  abx__child_spec spec = {.argv = argv,
                          .cwd = jail.folder ? jail.folder : "/",
                          .fds = command->fds,
                          .fd_count = command->fd_count + 1,
                          .confine = abx__confinement_enter,
                          .confine_user = &jail};
  if (rc == 0) rc = abx__child_start(ctx, &spec, on_exited, vmm, &vmm->child, error);
  abx__confinement_release(&jail);
  return rc;
}

int abx__vmm_start(abx_ctx *ctx, const abx__launch *launch, void (*exited)(void *user), void *user,
                   abx__vmm **out, abx__error *error) {
  const abx__backend *backend = launch->machine->backend;
  abx__vmm *vmm = malloc(sizeof *vmm);
  if (!vmm) return abx__fail_memory(error);
  *vmm = (abx__vmm){
      .title = backend->title, .reset_words = backend->reset_words, .exited = exited, .user = user};
  for (size_t i = 0; i < ABX__VMM_SOCKETS; i++) vmm->ours[i] = vmm->theirs[i] = -1;

  abx__command command = {0};
  int rc = make_sockets(ctx, vmm, error);
  if (rc == 0) {
    backend->command(launch, vmm->theirs, &command);
    rc = spawn(ctx, vmm, &command, launch, error);
  }
  abx__buf_free(&command.words);
  if (rc < 0)
    abx__vmm_free(vmm);
  else
    *out = vmm;
  return rc;
}

int abx__vmm_socket(const abx__vmm *vmm, int which) { return vmm->ours[which]; }

int abx__vmm_take_socket(abx__vmm *vmm, int which) {
  int fd = vmm->ours[which];
  vmm->ours[which] = -1;
  return fd;
}

void abx__vmm_hang_up(abx__vmm *vmm) {
  for (size_t i = 0; i < ABX__VMM_SOCKETS; i++)
    if (vmm->ours[i] >= 0) shutdown(vmm->ours[i], SHUT_RDWR);
}

void abx__vmm_forget_errors(abx__vmm *vmm) {
  hear_out(&vmm->errors);
  abx__buf_clear(&vmm->errors.heard);
}

int abx__vmm_pid(const abx__vmm *vmm) { return vmm->child ? abx__child_pid(vmm->child) : 0; }

void abx__vmm_kill(abx__vmm *vmm) {
  if (!vmm->child) return;
  vmm->killed = true;
  abx__child_kill(vmm->child);
}

void abx__vmm_suspend(abx__vmm *vmm, bool suspended) {
  if (vmm->child && vmm->suspended != suspended) abx__child_suspend(vmm->child, suspended);
  vmm->suspended = suspended;
}

static bool ended_on_reset(const abx__vmm *vmm) {
  const abx__buf *heard = &vmm->errors.heard;
  return vmm->reset_words && heard->len &&
         memmem(heard->data, heard->len, vmm->reset_words, strlen(vmm->reset_words));
}

static void explain_status(const abx__vmm *vmm, abx__error *out) {
  if (abx__output_tail_show_panic(&vmm->console.heard))
    abx__fail(out, ABX_EGUEST, "the guest's kernel panicked");
  else if (vmm->status == 0 || vmm->halted || ended_on_reset(vmm))
    abx__fail(out, ABX_EGUEST, "the guest shut itself down");
  else if (vmm->status == SIGNALLED + SIGKILL)
    abx__fail(out, ABX_EGUEST, "%s was killed, perhaps because the host ran out of memory",
              vmm->title);
  else if (vmm->status > SIGNALLED)
    abx__fail(out, ABX_EGUEST, "%s died of signal %d", vmm->title, vmm->status - SIGNALLED);
  else if (vmm->status > 0)
    abx__fail(out, ABX_ESYS, "%s failed with status %d", vmm->title, vmm->status);
  else
    abx__fail(out, ABX_EGUEST, "%s has exited", vmm->title);
}

void abx__vmm_explain(const abx__vmm *vmm, const abx__error *reason, abx__error *out) {
  /* A VMM that failed by itself may have closed its socket before it exited. */
  if (reason && vmm->killed && !vmm->halted && (vmm->status <= 0 || vmm->status > SIGNALLED))
    *out = *reason;
  else
    explain_status(vmm, out);
  if (!ended_on_reset(vmm)) abx__output_tail_quote(&vmm->errors.heard, vmm->title, out);
  abx__output_tail_quote(&vmm->console.heard, "the guest", out);
}

void abx__vmm_free(abx__vmm *vmm) {
  if (!vmm) return;
  abx__watch_free(vmm->console.watch);
  abx__watch_free(vmm->errors.watch);
  abx__buf_free(&vmm->console.heard);
  abx__buf_free(&vmm->errors.heard);
  for (size_t i = 0; i < ABX__VMM_SOCKETS; i++) {
    abx__close(&vmm->ours[i]);
    abx__close(&vmm->theirs[i]);
  }
  free(vmm);
}
