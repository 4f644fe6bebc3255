/* Fuzzes each back end's requests with the replies of a VMM that its guest has taken over.
 *
 * The input is a back end u8, a dialog u8, and three parts with "\n--\n" between them: what the VMM
 * says, the configuration that it writes, and the state that it writes.
 *
 * A dialog ends when the VMM hangs up, errors are printable, and no descriptor is left. One that
 * works reads nothing past its last reply: without the rest it works too, and with a byte less it
 * fails. */
#include "fuzz.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "vm/backend.h"

enum { BOOT, SAVE, RESTORE, RESTORE_LIVE, PAUSE, CAPTURE, RESUME, DIALOGS };
enum { PATIENCE_MS = 600 * 1000, MOST_SAID = 100 * 1000, MOST_STATE = 2048 };

typedef struct script {
  const abx__backend *backend;
  unsigned dialog;
  abx__cur said, config, state;
} script;

/* This closes the descriptors that are passed along, as the dialogs wait for that. */
static void *discard_requests(void *fd) {
  char request[4096];
  while (read(*(int *)fd, request, sizeof request) > 0) continue;
  return NULL;
}

static int dialog(const script *given, int control, const abx__vmm_folder *folder,
                  abx__error *error) {
  const abx__backend *backend = given->backend;
  abx__dialog dialog = abx__dialog_begin(PATIENCE_MS);
  abx__machine machine = {.backend = backend, .cpus = 1, .memory = 1 << 27};
  abx__saved before = {.live = given->dialog == RESTORE_LIVE}, after = {.devices.max = MOST_STATE};
  abx__launch launch = {&machine, &before, .disks = {{-1}}, .disk_count = 1, .folder = *folder};
  abx__capture capture = {&machine, .pid = -1, control, folder->fd, .base = -1, .memory = -1};
  int rc;
  switch (given->dialog) {
    // clang-format off
    case BOOT: rc = backend->boot(&dialog, control, &launch, error); break;
    case SAVE: rc = backend->save(&dialog, control, &launch, &after, error); break;
    case PAUSE: rc = backend->pause(&dialog, &capture, error); break;
    case CAPTURE: rc = backend->capture(&dialog, &capture, &after, error); break;
    case RESUME: rc = backend->resume(&dialog, &capture, error); break;
    default: rc = backend->restore(&dialog, control, &launch, error);
      // clang-format on
  }
  require(rc != ABX_ETIMEDOUT && (rc < 0 || !after.devices.bad));
  abx__buf_free(&after.devices);
  return rc;
}

/* Returns whether the dialog worked, and leaves in `given->said` only what was read. */
static bool play(script *given) {
  abx__vmm_folder folder = {0};
  require(abx__vmm_folder_renew(&folder, scratch_folder(), NULL) == 0);
  if (given->dialog == SAVE || given->dialog == CAPTURE)
    require(abx__vmm_file_put(folder.fd, "config.json", given->config, NULL) == 0 &&
            abx__vmm_file_put(folder.fd, "state.json", given->state, NULL) == 0 &&
            abx__vmm_file_put(folder.fd, "state", given->state, NULL) == 0);
  int ends[2], unread;
  pthread_t vmm;
  require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 &&
          abx__write_all(ends[1], given->said.at, given->said.left) == 0 &&
          shutdown(ends[1], SHUT_WR) == 0 &&
          pthread_create(&vmm, NULL, discard_requests, &ends[1]) == 0);
  abx__error error = {0};
  bool good = worked(dialog(given, ends[0], &folder, &error), &error);
  require(ioctl(ends[0], FIONREAD, &unread) == 0);
  given->said.left -= (size_t)unread;
  close(ends[0]);
  pthread_join(vmm, NULL);
  close(ends[1]);
  abx__vmm_folder_remove(&folder);
  return good;
}

static void check_lines(const script *given) {
  char line[ABX__VERSION_SIZE];
  abx__error error = {0};
  abx__escape_into(line, sizeof line, (const char *)given->said.at, given->said.left);
  worked(abx__backend_check_version(given->backend, line, &error), &error);
  if (given->backend->says_disk_full)
    given->backend->says_disk_full((const char *)given->said.at, given->said.left);
}

/* A bit for each of the lowest. */
static uint64_t open_descriptors(void) {
  uint64_t open = 0;
  for (int fd = 0; fd < 24; fd++) open |= (uint64_t)(fcntl(fd, F_GETFD) >= 0) << fd;
  return open;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  abx__cur input = abx__cur_of(data, len);
  script given = {abx__backends[abx__cur_u8(&input) % ABX__BACKENDS]};
  given.dialog = abx__cur_u8(&input) % DIALOGS;
  if (input.bad || len > MOST_SAID || (given.dialog == BOOT && !given.backend->boot)) return 0;
  given.said = take_until(&input, "\n--\n");
  given.config = take_until(&input, "\n--\n");
  given.state = input;
  uint64_t descriptors = open_descriptors();
  check_lines(&given);
  if (play(&given)) {
    size_t needed = given.said.left;
    require(play(&given) && given.said.left == needed && needed > 0);
    given.said.left--;
    require(!play(&given));
  }
  require(open_descriptors() == descriptors);
  return 0;
}
