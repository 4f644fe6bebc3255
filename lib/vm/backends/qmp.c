/* Controls QEMU through its machine protocol, QMP. A template is a migration that leaves RAM out
 * (QEMU's docs/system/vm-templating.rst). It goes through a socket, the one kind of stream that
 * every QEMU takes. The guest is saved while it runs, so that a clone starts as soon as it has been
 * loaded. */
#include "vm/backends/qmp.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/text.h"
#include "os/anonymous_file.h"
#include "os/open.h"
#include "vm/capture.h"

enum { MAX_LINE = 64 * 1024 };

typedef struct session {
  abx__dialog *dialog;
  int fd;
  abx__error *error;
} session;

/* Skips to a message that has `key`, with the string `value` unless that is NULL. */
static int await_message(session *qmp, const char *key, const char *value, json_t **out) {
  for (;;) {
    abx__buf line = {.max = MAX_LINE};
    int rc = abx__dialog_read_line(qmp->dialog, qmp->fd, &line, qmp->error);
    json_t *message = rc == 0 ? abx__json_parse(line.data, line.len, qmp->error) : NULL;
    if (rc == 0 && !message && qmp->error->code == ABX_ENOMEM) rc = ABX_ENOMEM;
    abx__buf_free(&line);
    const char *refusal = abx__json_string(json_object_get(message, "error"), "desc");
    if (refusal) rc = abx__fail(qmp->error, ABX_ESYS, "QEMU refused: %s", ABX__SHOWN(refusal));
    const char *text = abx__json_string(message, key);
    bool found = value ? text && strcmp(text, value) == 0 : json_object_get(message, key) != NULL;
    if (rc == 0 && found && out) *out = json_incref(json_object_get(message, key));
    json_decref(message);
    if (rc < 0 || found) return rc;
  }
}

static int execute(session *qmp, const char *command, int passed, json_t **result) {
  ABX__TRY(abx__dialog_write(qmp->dialog, qmp->fd, command, strlen(command), passed, qmp->error));
  return await_message(qmp, "return", NULL, result);
}

static int read_version(session *qmp, uint32_t *version) {
  json_t *greeting = NULL;
  ABX__TRY(await_message(qmp, "QMP", NULL, &greeting));
  const json_t *numbers = json_object_get(json_object_get(greeting, "version"), "qemu");
  *version =
      ABX__QEMU_VERSION(abx__json_int(numbers, "major", 0), abx__json_int(numbers, "minor", 0));
  json_decref(greeting);
  if (*version >= ABX__QEMU_OLDEST) return 0;
  return abx__fail(qmp->error, ABX_ENOTSUP, "this QEMU is too old; install 7.2 or newer");
}

/* Returns our end of a socket that QEMU knows as "state". */
static int open_stream(session *qmp, bool of_template, uint32_t *version) {
  ABX__TRY(read_version(qmp, version));
  ABX__TRY(execute(qmp, "{'execute':'qmp_capabilities'}", -1, NULL));
  if (of_template)
    ABX__TRY(execute(qmp,
                     "{'execute':'migrate-set-capabilities','arguments':{'capabilities':"
                     "[{'capability':'x-ignore-shared','state':true}]}}",
                     -1, NULL));
  int pair[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
    return abx__fail_errno(qmp->error, "cannot make a socket");
  int rc = execute(qmp, "{'execute':'getfd','arguments':{'fdname':'state'}}", pair[1], NULL);
  close(pair[1]);
  if (rc < 0) close(pair[0]);
  return rc < 0 ? rc : pair[0];
}

static int check_completed(session *qmp) {
  json_t *result = NULL;
  ABX__TRY(execute(qmp, "{'execute':'query-migrate'}", -1, &result));
  const char *status = abx__json_string(result, "status");
  const char *why = abx__json_string(result, "error-desc");
  int rc = status && strcmp(status, "completed") == 0
               ? 0
               : abx__fail(qmp->error, ABX_ESYS, "QEMU could not save the VM: %s",
                           ABX__SHOWN(why ? why : "it gave no reason"));
  json_decref(result);
  return rc;
}

int abx__qmp_save(abx__dialog *dialog, int control, const abx__launch *launch, abx__saved *out,
                  abx__error *error) {
  (void)launch;
  session qmp = {dialog, control, error};
  int stream = open_stream(&qmp, true, &out->vmm_version);
  if (stream < 0) return stream;
  int rc = execute(&qmp, "{'execute':'migrate','arguments':{'uri':'fd:state'}}", -1, NULL);
  if (rc == 0) rc = abx__dialog_read_rest(dialog, stream, &out->devices, error);
  close(stream);
  return rc < 0 ? rc : check_completed(&qmp);
}

/* Resizing a disk to its current size makes the guest read the size again. It already knows a blank
 * disk's. */
static int announce_disks(session *qmp, const abx__launch *launch) {
  for (size_t i = launch->machine->blank_size > 0; i < launch->disk_count; i++) {
    char command[128];
    snprintf(command, sizeof command,
             "{'execute':'block_resize','arguments':{'node-name':'disk%zu','size':%" PRIu64 "}}", i,
             launch->disks[i].size);
    if (!launch->disks[i].read_only) ABX__TRY(execute(qmp, command, -1, NULL));
  }
  return 0;
}

int abx__qmp_restore(abx__dialog *dialog, int control, const abx__launch *launch,
                     abx__error *error) {
  const abx__saved *saved = launch->saved;
  session qmp = {dialog, control, error};
  uint32_t version = 0;
  int stream = open_stream(&qmp, !saved->live, &version);
  if (stream < 0) return stream;
  int rc = execute(&qmp, "{'execute':'migrate-incoming','arguments':{'uri':'fd:state'}}", -1, NULL);
  if (rc == 0)
    rc = abx__dialog_write(dialog, stream, saved->devices.data, saved->devices.len, -1, error);
  close(stream);
  if (rc == 0) rc = await_message(&qmp, "event", "RESUME", NULL);
  return rc < 0 || saved->live ? rc : announce_disks(&qmp, launch);
}

/* ---- Capturing. A migration would read all of a clone's RAM, used or not. So we take that
 * ourselves, and the devices' state comes from the command that was made for Xen, which needs none.
 * It is a migration stream without the opening section. ---- */

/* Replies to the monitor's own commands may still be on their way. */
static int catch_up(abx__dialog *dialog, const abx__capture *capture, abx__error *error) {
  static const char command[] = "{'execute':'query-status','id':'mark'}";
  ABX__TRY(abx__dialog_write(dialog, capture->control, command, strlen(command), -1, error));
  return await_message(&(session){dialog, capture->control, error}, "id", "mark", NULL);
}

int abx__qmp_pause(abx__dialog *dialog, const abx__capture *capture, abx__error *error) {
  ABX__TRY(catch_up(dialog, capture, error));
  return execute(&(session){dialog, capture->control, error}, "{'execute':'stop'}", -1, NULL);
}

int abx__qmp_resume(abx__dialog *dialog, const abx__capture *capture, abx__error *error) {
  return execute(&(session){dialog, capture->control, error}, "{'execute':'cont'}", -1, NULL);
}

/* QEMU takes from a set only a descriptor with the very access that it wants. */
static int save_devices(session *qmp, const char *path) {
  int output = open(path, O_WRONLY | O_CLOEXEC);
  if (output < 0) return abx__fail_errno(qmp->error, "cannot make a file for QEMU");
  int rc = execute(qmp, "{'execute':'add-fd','arguments':{'fdset-id':100}}", output, NULL);
  close(output);
  if (rc < 0) return rc;
  rc = execute(qmp,
               "{'execute':'xen-save-devices-state','arguments':"
               "{'filename':'/dev/fdset/100','live':false}}",
               -1, NULL);
  ABX__TRY(execute(qmp, "{'execute':'remove-fd','arguments':{'fdset-id':100}}", -1, NULL));
  return rc;
}

int abx__qmp_capture(abx__dialog *dialog, const abx__capture *capture, abx__saved *out,
                     abx__error *error) {
  int file = abx__memory_file("devices");
  if (file < 0) return abx__fail_errno(error, "cannot make a file for QEMU");
  abx__fd_path path = abx__path_of_fd((size_t)file);
  int rc = save_devices(&(session){dialog, capture->control, error}, path.text);
  if (rc == ABX_ESYS) rc = error->code = ABX_ENOTSUP; /* it refused, and the disks will do */
  if (rc == 0) rc = abx__read_file(path.text, &out->devices, error);
  close(file);
  return rc < 0 ? rc : abx__capture_private_memory(capture, dialog, catch_up, error);
}

bool abx__qmp_says_disk_full(const char *line, size_t len) {
  json_t *message = abx__json_parse(line, len, NULL);
  const char *event = abx__json_string(message, "event");
  const char *action = abx__json_string(json_object_get(message, "data"), "action");
  bool full = event && action && !strcmp(event, "BLOCK_IO_ERROR") && !strcmp(action, "stop");
  json_decref(message);
  return full;
}
