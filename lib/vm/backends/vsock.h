/* Declares what Cloud Hypervisor and Firecracker share. Each listens on two sockets in its folder:
 * one for HTTP requests, and one that leads to the guest's vsock ports. Only we connect, so the
 * jail need not let the VMM do so. Blocking, for jobs. */
#pragma once

#include "vm/backend.h"

#define ABX__API_SOCKET "api"
#define ABX__VSOCK_SOCKET "vsock"
enum { ABX__GUEST_CID = 3 };

/* A method and a path, and the `state` that the body asks for, or NULL for no body. */
typedef struct abx__api_request {
  const char *line, *state;
} abx__api_request;

typedef struct abx__api {
  const char *const *arguments; /* up to a NULL */
  abx__api_request pause, resume, ping;
  /* Of a paused VM. */
  int (*save_devices)(abx__dialog *dialog, int control, int folder, abx__saved *out,
                      abx__error *error);
} abx__api;

/* The members of a back end that follow from its abx__api. */
#define ABX__VSOCK_BACKEND(its_api)                                                    \
  .api = &(its_api), .uses_vsock = true, .announces_all_disks = true,                  \
  .command = abx__vsock_command, .pause = abx__api_pause, .capture = abx__api_capture, \
  .resume = abx__api_resume

/* A saved VM names its files, so each has a fixed descriptor. */
enum { ABX__FD_MEMORY = 3, ABX__FD_KERNEL, ABX__FD_INITRAMFS, ABX__FD_FIRST_DISK };
void abx__vsock_command(const abx__launch *launch, const int sockets[ABX__VMM_SOCKETS],
                        abx__command *command);

/* Returns the control socket, once the VMM listens. Gives up when `lifeline` becomes readable. */
int abx__api_connect(abx__dialog *dialog, int lifeline, int folder, abx__error *error);
/* `request` is a method and a path. Takes `body`, which is json_null() for none. */
int abx__api_call(abx__dialog *dialog, int control, const char *request, json_t *body,
                  abx__error *error);
int abx__api_ask(abx__dialog *dialog, int control, abx__api_request request, abx__error *error);
int abx__api_pause(abx__dialog *dialog, const abx__capture *capture, abx__error *error);
int abx__api_capture(abx__dialog *dialog, const abx__capture *capture, abx__saved *out,
                     abx__error *error);
int abx__api_resume(abx__dialog *dialog, const abx__capture *capture, abx__error *error);

/* Asks for a snapshot whose memory file cannot be written. Both VMMs write the devices' state
 * first, and would then read all of the guest's memory, used or not: vm/capture.h takes only what
 * is. */
int abx__api_save_devices(abx__dialog *dialog, int control, const char *request, json_t *body,
                          abx__error *error);

/* Connects to an agent that waits for its greeting, once there is one. */
int abx__vsock_connect(abx__dialog *dialog, int control, int folder, int *channel, int *frames,
                       abx__error *error);
