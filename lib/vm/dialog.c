/* Sends and receives on a VMM's sockets, blocking until a deadline. */
#include "vm/dialog.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <uv.h>

#include "core/shortage.h"
#include "wire/handshake.h"

enum { CHUNK = 16 * 1024, USUAL_HANG_TIMEOUT_MS = 60000, MOST_STRETCH = 1000 };

static uint64_t now_ms(void) { return uv_hrtime() / 1000000; }

abx__dialog abx__dialog_begin(uint64_t allowed_ms) {
  const char *text = getenv("AGENTBOX_HANG_TIMEOUT_MS");
  int64_t stretch = text ? strtoll(text, NULL, 10) / USUAL_HANG_TIMEOUT_MS : 1;
  if (stretch > 1) allowed_ms *= (uint64_t)ABX__MIN(stretch, MOST_STRETCH);
  return (abx__dialog){.deadline_ms = now_ms() + allowed_ms, .allowed_ms = allowed_ms};
}

abx__dialog abx__dialog_part(const abx__dialog *whole, unsigned parts) {
  uint64_t allowed_ms = whole->allowed_ms / parts, deadline_ms = now_ms() + allowed_ms;
  return (abx__dialog){ABX__MIN(deadline_ms, whole->deadline_ms), allowed_ms};
}

static int too_late(const abx__dialog *dialog, abx__error *error) {
  return abx__fail(error, ABX_ETIMEDOUT, "the VM did not come up within %u seconds",
                   (unsigned)(dialog->allowed_ms / 1000));
}

static int hung_up(abx__error *error) { return abx__fail(error, ABX_EGUEST, "the VMM hung up"); }

static int await(abx__dialog *dialog, int fd, short events, abx__error *error) {
  for (uint64_t now; (now = now_ms()) < dialog->deadline_ms;) {
    int ready = poll(&(struct pollfd){fd, events}, 1, (int)(dialog->deadline_ms - now));
    if (ready > 0) return 0;
    if (ready < 0 && errno != EINTR) return abx__fail_errno(error, "cannot wait for the VMM");
  }
  return too_late(dialog, error);
}

int abx__dialog_pause(abx__dialog *dialog, int lifeline, int ms, abx__error *error) {
  if (poll(&(struct pollfd){lifeline, POLLIN}, 1, ms) > 0) return hung_up(error);
  return now_ms() < dialog->deadline_ms ? 0 : too_late(dialog, error);
}

int abx__dialog_write(abx__dialog *dialog, int fd, const void *data, size_t len, int passed,
                      abx__error *error) {
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof passed)] = {0};
  struct iovec rest = {(void *)data, len};
  struct msghdr message = {.msg_iov = &rest, .msg_iovlen = 1};
  if (passed >= 0) {
    message.msg_control = control;
    message.msg_controllen = sizeof control;
    struct cmsghdr *header = (struct cmsghdr *)(void *)control;
    header->cmsg_len = CMSG_LEN(sizeof passed);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(header), &passed, sizeof passed);
  }
  while (rest.iov_len > 0) {
    ABX__TRY(await(dialog, fd, POLLOUT, error));
    ssize_t sent = sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN) return hung_up(error);
    if (sent < 0) continue;
    rest = (struct iovec){(char *)rest.iov_base + sent, rest.iov_len - (size_t)sent};
    message = (struct msghdr){.msg_iov = &rest, .msg_iovlen = 1};
  }
  return 0;
}

/* Returns how much came; 0 at the end. */
static int receive(abx__dialog *dialog, int fd, void *data, size_t len, int flags,
                   abx__error *error) {
  for (;;) {
    ABX__TRY(await(dialog, fd, POLLIN, error));
    ssize_t got = recv(fd, data, ABX__MIN(len, (size_t)CHUNK), flags | MSG_DONTWAIT);
    if (got >= 0) return (int)got;
    if (errno != EAGAIN) return hung_up(error);
  }
}

int abx__dialog_read(abx__dialog *dialog, int fd, void *data, size_t len, abx__error *error) {
  for (size_t done = 0; done < len;) {
    int got = receive(dialog, fd, (char *)data + done, len - done, 0, error);
    if (got <= 0) return got < 0 ? got : hung_up(error);
    done += (size_t)got;
  }
  return 0;
}

int abx__dialog_expect(abx__dialog *dialog, int channel, const char *word, abx__error *error) {
  char heard[ABX__BOOT_WORD_SIZE];
  ABX__TRY(abx__dialog_read(dialog, channel, heard, sizeof heard, error));
  if (memcmp(heard, word, sizeof heard) == 0) return 0;
  return abx__fail(error, ABX_EGUEST, "the guest broke the protocol as it started");
}

static int keep(abx__buf *out, const void *data, size_t len, abx__error *error) {
  abx__buf_add(out, data, len);
  if (abx__buf_lacked_memory(out, len)) return abx__fail_memory(error);
  return out->bad ? abx__fail(error, ABX_ELIMIT, "the VMM said too much") : 0;
}

int abx__dialog_read_line(abx__dialog *dialog, int fd, abx__buf *out, abx__error *error) {
  char chunk[CHUNK];
  for (const char *end = NULL; !end;) {
    int got = receive(dialog, fd, chunk, sizeof chunk, MSG_PEEK, error);
    if (got <= 0) return got < 0 ? got : hung_up(error);
    end = memchr(chunk, '\n', (size_t)got);
    size_t len = end ? (size_t)(end - chunk) + 1 : (size_t)got;
    ABX__TRY(abx__dialog_read(dialog, fd, chunk, len, error));
    ABX__TRY(keep(out, chunk, len, error));
  }
  return 0;
}

int abx__dialog_read_rest(abx__dialog *dialog, int fd, abx__buf *out, abx__error *error) {
  char chunk[CHUNK];
  int got;
  while ((got = receive(dialog, fd, chunk, sizeof chunk, 0, error)) > 0)
    ABX__TRY(keep(out, chunk, (size_t)got, error));
  return got;
}
