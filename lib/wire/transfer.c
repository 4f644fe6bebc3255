/* Reads and writes the records of the file protocol. */
#include "wire/transfer.h"

#include <errno.h>
#include <time.h>
#include <unistd.h>

#include "core/fs.h"
#include "os/clock.h"

enum { HEAD_SIZE = 5 };

uint64_t abx__stamp_of(const struct stat *status) {
  const uint64_t parts[] = {status->st_ino,
                            status->st_mode,
                            (uint64_t)status->st_size,
                            (uint64_t)status->st_ctim.tv_sec,
                            (uint64_t)status->st_ctim.tv_nsec,
                            (uint64_t)status->st_mtim.tv_sec,
                            (uint64_t)status->st_mtim.tv_nsec};
  uint64_t stamp = 0;
  for (size_t i = 0; i < ABX__COUNT(parts); i++) {
    stamp = (stamp ^ parts[i]) * 0x9e3779b97f4a7c15U;
    stamp ^= stamp >> 29;
  }
  return stamp > ABX__STAMP_ABSENT ? stamp : stamp + 2;
}

uint64_t abx__settled_stamp_of(const struct stat *status, int64_t margin_ms) {
  struct timespec now;
  clock_gettime(ABX__CLOCK_OF_FILES, &now);
  double age_ms = ((double)now.tv_sec - (double)status->st_ctim.tv_sec) * 1e3 +
                  (double)(now.tv_nsec - status->st_ctim.tv_nsec) / 1e6;
  return age_ms > (double)margin_ms ? abx__stamp_of(status) : ABX__STAMP_UNKNOWN;
}

static void send_all(abx__transfer *channel) {
  if (channel->out.bad) channel->send_errno = ENOMEM;
  if (!channel->send_errno && abx__write_all(channel->fd, channel->out.data, channel->out.len) < 0)
    channel->send_errno = errno;
  abx__buf_clear(&channel->out);
}

abx__buf *abx__transfer_begin(abx__transfer *channel, uint8_t kind) {
  channel->record_start = channel->out.len;
  abx__buf_u32(&channel->out, 0);
  abx__buf_u8(&channel->out, kind);
  return &channel->out;
}

void abx__transfer_end(abx__transfer *channel) {
  size_t len = channel->out.len - channel->record_start - HEAD_SIZE;
  for (size_t i = 0; !channel->out.bad && i < 4; i++)
    channel->out.data[channel->record_start + i] = (uint8_t)(len >> (24 - 8 * i));
  if (channel->out.bad || channel->out.len >= ABX__FILES_PIECE) send_all(channel);
}

void abx__transfer_send(abx__transfer *channel, uint8_t kind, const void *data, size_t len) {
  abx__cur rest = abx__cur_of(data, len);
  do {
    size_t part = ABX__MIN(rest.left, ABX__FILES_PIECE);
    abx__buf_add(abx__transfer_begin(channel, kind), abx__cur_take(&rest, part), part);
    abx__transfer_end(channel);
  } while (rest.left);
}

static int fail_transfer(int number, abx__error *error) {
  if (number == EAGAIN)
    return abx__fail(error, ABX_EGUEST, "the guest stopped answering while files were exchanged");
  if (number == 0 || number == EPIPE || number == ECONNRESET)
    return abx__fail(error, ABX_ESTALE, "the guest hung up while files were exchanged");
  errno = number;
  return abx__fail_errno(error, "cannot exchange files with the guest");
}

int abx__transfer_flush(abx__transfer *channel, abx__error *error) {
  if (channel->out.len) send_all(channel);
  return channel->send_errno ? fail_transfer(channel->send_errno, error) : 0;
}

int abx__transfer_send_part(void *channel, const void *data, size_t len, abx__error *error) {
  abx__transfer *self = channel;
  if (data) {
    abx__transfer_send(self, ABX__FILES_DATA, data, len);
  } else {
    abx__buf_u64(abx__transfer_begin(self, ABX__FILES_HOLE), len);
    abx__transfer_end(self);
  }
  return self->send_errno ? fail_transfer(self->send_errno, error) : 0;
}

int abx__transfer_send_file(abx__transfer *channel, int fd, uint64_t max) {
  uint8_t piece[ABX__FILES_PIECE];
  for (uint64_t at = 0, data_end = 0; at < max && !channel->send_errno;) {
    uint64_t hole = at < data_end ? 0 : abx__find_hole(fd, at, max, &data_end);
    if (hole && lseek(fd, (off_t)(at + hole), SEEK_SET) < 0) return -1;
    ssize_t got = hole ? (ssize_t)hole : read(fd, piece, ABX__MIN(data_end - at, sizeof piece));
    if (got <= 0) return (int)got;
    abx__transfer_send_part(channel, hole ? NULL : piece, (size_t)got, NULL);
    at += (size_t)got;
  }
  return 0;
}

int abx__transfer_next(abx__transfer *channel, abx__cur *body, abx__error *error) {
  abx__buf_consume(&channel->in, channel->taken);
  channel->taken = 0;
  if (channel->in.len < HEAD_SIZE) return ABX_EAGAIN;
  abx__cur head = abx__cur_of(channel->in.data, HEAD_SIZE);
  size_t len = abx__cur_u32(&head);
  uint8_t kind = abx__cur_u8(&head);
  /* Every DATA record makes progress, so that a file's size also bounds the time it can take. */
  if (len > ABX__FILES_MAX || (kind == ABX__FILES_DATA && len == 0))
    return abx__transfer_nonsense(error);
  if (channel->in.len < HEAD_SIZE + len) return ABX_EAGAIN;
  *body = abx__cur_of(channel->in.data + HEAD_SIZE, len);
  channel->taken = HEAD_SIZE + len;
  return kind;
}

int abx__transfer_receive(abx__transfer *channel, abx__cur *body, abx__error *error) {
  ABX__TRY(abx__transfer_flush(channel, error));
  int kind;
  while ((kind = abx__transfer_next(channel, body, error)) == ABX_EAGAIN) {
    uint8_t *room = abx__buf_reserve(&channel->in, ABX__FILES_PIECE);
    if (!room) return abx__fail_memory(error);
    ssize_t got = read(channel->fd, room, ABX__FILES_PIECE);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) return fail_transfer(got ? errno : 0, error);
    abx__buf_commit(&channel->in, (size_t)got);
  }
  return kind;
}

bool abx__transfer_is_part(int kind, abx__cur *body) {
  if (kind != ABX__FILES_HOLE) return kind == ABX__FILES_DATA;
  uint64_t len = abx__cur_u64(body);
  if (!abx__cur_done(body) || len == 0 || len > INT64_MAX) return false;
  *body = (abx__cur){.left = len};
  return true;
}

int abx__transfer_nonsense(abx__error *error) {
  return abx__fail(error, ABX_EGUEST, "the guest broke the file protocol; nothing was taken");
}

void abx__transfer_free(abx__transfer *channel) {
  abx__buf_free(&channel->in);
  abx__buf_free(&channel->out);
}
