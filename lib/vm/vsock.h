/* What Cloud Hypervisor and Firecracker share. Each listens on two sockets in its folder: one for
 * HTTP requests, and one that leads to the guest's vsock ports. Only we connect, so the jail need
 * not let the VMM do so. Blocking, for jobs. */
#pragma once

#include "vm/backend.h"

#define ABX__API_SOCKET "api"
#define ABX__VSOCK_SOCKET "vsock"
enum { ABX__GUEST_CID = 3 };

/* A saved VM names its files, so each has a fixed descriptor. */
enum { ABX__FD_MEMORY = 3, ABX__FD_KERNEL, ABX__FD_INITRAMFS, ABX__FD_FIRST_DISK };
typedef struct abx__fd_path {
  char text[32];
} abx__fd_path;
abx__fd_path abx__path_of_fd(size_t number);
/* Gives `command` those descriptors, and the arguments: the program, then `words` up to a NULL. */
void abx__vsock_command(const abx__launch *launch, const int sockets[ABX__VMM_SOCKETS],
                        const char *const *words, abx__command *command);

/* Returns the control socket, once the VMM listens. Gives up when `lifeline` becomes readable. */
int abx__api_connect(abx__dialog *dialog, int lifeline, int folder, abx__error *error);
/* `request` is a method and a path. Takes `body`, which is json_null() for none. */
int abx__api_call(abx__dialog *dialog, int control, const char *request, json_t *body,
                  abx__error *error);

/* Asks for a snapshot whose memory file cannot be written. Both VMMs write the devices' state
 * first, and would then read all of the guest's memory, used or not: vm/capture.h takes only what
 * is. */
int abx__api_save_devices(abx__dialog *dialog, int control, const char *request, json_t *body,
                          abx__error *error);

/* Connects to an agent that waits for its greeting, once there is one. */
int abx__vsock_connect(abx__dialog *dialog, int control, int folder, int *channel, int *frames,
                       abx__error *error);
