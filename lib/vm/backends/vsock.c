/* Implements the control requests and vsock connections that Cloud Hypervisor and Firecracker
 * share. */
#include "vm/backends/vsock.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "core/text.h"
#include "os/open.h"
#include "vm/capture.h"
#include "wire/handshake.h"

enum { MAX_LINE = 1024, MAX_ANSWER = 4096, LONGEST_PAUSE_MS = 50, KNOCKS_PER_DIALOG = 10 };

void abx__vsock_command(const abx__launch *launch, const int sockets[ABX__VMM_SOCKETS],
                        abx__command *command) {
  int *fds = command->fds;
  fds[0] = -1;
  fds[1] = sockets[ABX__VMM_CONSOLE];
  fds[2] = sockets[ABX__VMM_ERRORS];
  fds[ABX__FD_MEMORY] = launch->memory;
  fds[ABX__FD_KERNEL] = launch->kernel;
  fds[ABX__FD_INITRAMFS] = launch->initramfs;
  for (size_t i = 0; i < ABX__MAX_DISKS; i++)
    fds[ABX__FD_FIRST_DISK + i] = i < launch->disk_count ? launch->disks[i].fd : launch->no_disk;
  command->fd_count = ABX__FD_FIRST_DISK + ABX__MAX_DISKS;
  abx__buf_add(&command->words, launch->machine->program, strlen(launch->machine->program) + 1);
  for (const char *const *word = launch->machine->backend->api->arguments; *word; word++)
    abx__buf_add(&command->words, *word, strlen(*word) + 1);
}

/* ---- Connecting ---- */

/* Going through a descriptor follows no link of the VMM's, and puts no limit on the folder's path.
 * Returns a socket, or -1. */
static int dial(int folder, const char *name) {
  struct stat status;
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  int node = openat(folder, name, ABX__O_HANDLE | O_NOFOLLOW | O_CLOEXEC), fd = -1;
  if (node >= 0 && fstat(node, &status) == 0 && S_ISSOCK(status.st_mode))
    fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd >= 0) {
    snprintf(address.sun_path, sizeof address.sun_path, "%s", abx__path_of_own_fd(node).text);
    if (connect(fd, (struct sockaddr *)&address, sizeof address) < 0) abx__close(&fd);
  }
  abx__close(&node);
  return fd;
}

static int longer(int pause_ms) { return ABX__MIN(pause_ms + 1, LONGEST_PAUSE_MS); }

int abx__api_connect(abx__dialog *dialog, int lifeline, int folder, abx__error *error) {
  for (int pause_ms = 1;; pause_ms = longer(pause_ms)) {
    int fd = dial(folder, ABX__API_SOCKET);
    if (fd >= 0) return fd;
    ABX__TRY(abx__dialog_pause(dialog, lifeline, pause_ms, error));
  }
}

/* A VMM closes the socket if nothing listens on the port. A driver that is just starting may leave
 * the request unanswered, so each has a deadline of its own. */
static bool knock(const abx__dialog *dialog, int fd, unsigned port) {
  abx__dialog attempt = abx__dialog_part(dialog, KNOCKS_PER_DIALOG);
  abx__buf answer = {.max = MAX_LINE};
  char request[32];
  snprintf(request, sizeof request, "CONNECT %u\n", port);
  bool open = abx__dialog_write(&attempt, fd, request, strlen(request), -1, NULL) == 0 &&
              abx__dialog_read_line(&attempt, fd, &answer, NULL) == 0 &&
              abx__starts_with((char *)answer.data, "OK ");
  abx__buf_free(&answer);
  return open;
}

static int connect_port(abx__dialog *dialog, int control, int folder, unsigned port, int *out,
                        abx__error *error) {
  for (int pause_ms = 1;; pause_ms = longer(pause_ms)) {
    *out = dial(folder, ABX__VSOCK_SOCKET);
    if (*out >= 0 && knock(dialog, *out, port)) return 0;
    abx__close(out);
    ABX__TRY(abx__dialog_pause(dialog, control, pause_ms, error));
  }
}

int abx__vsock_connect(abx__dialog *dialog, int control, int folder, int *channel, int *frames,
                       abx__error *error) {
  int rc = connect_port(dialog, control, folder, ABX__PORT_CHANNEL, channel, error);
  if (rc == 0) rc = abx__dialog_expect(dialog, *channel, ABX__BOOT_PARKED, error);
  if (rc == 0) rc = connect_port(dialog, control, folder, ABX__PORT_FRAMES, frames, error);
  if (rc < 0) abx__close(channel);
  return rc;
}

/* ---- Requests ---- */

static int send_request(abx__dialog *dialog, int control, const char *request, const json_t *body,
                        abx__error *error) {
  abx__buf text = {0}, message = {0};
  if (body && !json_is_null(body)) abx__json_dump(&text, body, false);
  abx__buf_printf(&message, "%s HTTP/1.1\r\nContent-Length: %zu\r\n\r\n", request, text.len);
  abx__buf_add(&message, text.data, text.len);
  int rc = !body || text.bad || message.bad
               ? abx__fail_memory(error)
               : abx__dialog_write(dialog, control, message.data, message.len, -1, error);
  abx__buf_free(&text);
  abx__buf_free(&message);
  return rc;
}

static int read_head(abx__dialog *dialog, int control, bool *succeeded, unsigned long *length,
                     abx__error *error) {
  static const char header[] = "Content-Length:";
  abx__buf line = {.max = MAX_LINE};
  int rc = abx__dialog_read_line(dialog, control, &line, error);
  *succeeded = rc == 0 && abx__starts_with((char *)line.data, "HTTP/1.1 2");
  while (rc == 0 && line.len > strlen("\r\n")) {
    if (strncasecmp((char *)line.data, header, strlen(header)) == 0)
      *length = strtoul((char *)line.data + strlen(header), NULL, 10);
    abx__buf_clear(&line);
    rc = abx__dialog_read_line(dialog, control, &line, error);
  }
  abx__buf_free(&line);
  return rc;
}

int abx__api_call(abx__dialog *dialog, int control, const char *request, json_t *body,
                  abx__error *error) {
  char answer[MAX_ANSWER + 1] = "";
  unsigned long length = 0;
  bool succeeded = false;
  int rc = send_request(dialog, control, request, body, error);
  json_decref(body);
  ABX__TRY(rc);
  ABX__TRY(read_head(dialog, control, &succeeded, &length, error));
  if (length > MAX_ANSWER) return abx__fail(error, ABX_ELIMIT, "the VMM said too much");
  ABX__TRY(abx__dialog_read(dialog, control, answer, length, error));
  if (succeeded) return 0;
  return abx__fail(error, ABX_ESYS, "the VMM refused %s: %s", request, ABX__SHOWN(answer));
}

int abx__api_ask(abx__dialog *dialog, int control, abx__api_request request, abx__error *error) {
  json_t *body = request.state ? json_pack("{ss}", "state", request.state) : json_null();
  return abx__api_call(dialog, control, request.line, body, error);
}

/* ---- Capturing ---- */

static const abx__api *api_of(const abx__capture *capture) {
  return capture->machine->backend->api;
}

int abx__api_pause(abx__dialog *dialog, const abx__capture *capture, abx__error *error) {
  return abx__api_ask(dialog, capture->control, api_of(capture)->pause, error);
}

int abx__api_resume(abx__dialog *dialog, const abx__capture *capture, abx__error *error) {
  return abx__api_ask(dialog, capture->control, api_of(capture)->resume, error);
}

static int ping(abx__dialog *dialog, const abx__capture *capture, abx__error *error) {
  return abx__api_ask(dialog, capture->control, api_of(capture)->ping, error);
}

int abx__api_capture(abx__dialog *dialog, const abx__capture *capture, abx__saved *out,
                     abx__error *error) {
  abx__vmm_folder_seal(capture->folder, false);
  int rc = api_of(capture)->save_devices(dialog, capture->control, capture->folder, out, error);
  abx__vmm_folder_seal(capture->folder, true);
  return rc < 0 ? rc : abx__capture_private_memory(capture, dialog, ping, error);
}

int abx__api_save_devices(abx__dialog *dialog, int control, const char *request, json_t *body,
                          abx__error *error) {
  int rc = abx__api_call(dialog, control, request, body, error);
  return rc == ABX_ESYS && strstr(error->text, " memory ") ? 0 : rc;
}
