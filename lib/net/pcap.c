/* Writes frames to a pcap file. */
#include "net/pcap.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"

#define MAGIC_MICROSECONDS 0xa1b2c3d4u
enum { SNAPSHOT_LENGTH = 262144, LINK_ETHERNET = 1 };

struct abx__pcap {
  int fd;
  uint64_t size;
  abx__buf pending;
};

int abx__pcap_open(const char *path, abx__pcap **out, abx__error *error) {
  abx__pcap *pcap = calloc(1, sizeof *pcap);
  if (!pcap) return abx__fail_memory(error);
  abx__buf_u32(&pcap->pending, MAGIC_MICROSECONDS);
  abx__buf_u16(&pcap->pending, 2);
  abx__buf_u16(&pcap->pending, 4);
  abx__buf_u64(&pcap->pending, 0);
  abx__buf_u32(&pcap->pending, SNAPSHOT_LENGTH);
  abx__buf_u32(&pcap->pending, LINK_ETHERNET);
  pcap->fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NONBLOCK | O_CLOEXEC, 0600);
  struct stat status;
  int rc;
  if (pcap->fd < 0 || fstat(pcap->fd, &status) < 0)
    rc = abx__fail_errno(error, "cannot write the capture %s", ABX__SHOWN(path));
  else if (!S_ISREG(status.st_mode))
    rc = abx__fail(error, ABX_EINVAL, "the capture %s must be a regular file", ABX__SHOWN(path));
  else
    rc = abx__pcap_flush(pcap, error);
  if (rc == 0) {
    *out = pcap;
    return 0;
  }
  abx__close(&pcap->fd);
  abx__pcap_close(pcap);
  return rc;
}

void abx__pcap_add(abx__pcap *pcap, const uint8_t *frame, size_t len) {
  if (!pcap || pcap->fd < 0) return;
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  abx__buf_u32(&pcap->pending, (uint32_t)now.tv_sec);
  abx__buf_u32(&pcap->pending, (uint32_t)(now.tv_nsec / 1000));
  abx__buf_u32(&pcap->pending, (uint32_t)len);
  abx__buf_u32(&pcap->pending, (uint32_t)len);
  abx__buf_add(&pcap->pending, frame, len);
}

static int write_pending(abx__pcap *pcap, abx__error *error) {
  if (pcap->pending.bad) return abx__fail_memory(error);
  if (pcap->size + pcap->pending.len > ABX__MAX_PCAP)
    return abx__fail(error, ABX_ELIMIT, "the capture has stopped at its limit of %s",
                     ABX__SIZE_TEXT(ABX__MAX_PCAP));
  if (abx__write_all(pcap->fd, pcap->pending.data, pcap->pending.len) == 0) return 0;
  int rc = abx__fail_errno(error, "the capture has stopped");
  if (ftruncate(pcap->fd, (off_t)pcap->size) < 0)
    return abx__fail(error, rc, "the capture has stopped in the middle of a frame");
  return rc;
}

int abx__pcap_flush(abx__pcap *pcap, abx__error *error) {
  if (!pcap || pcap->fd < 0 || (!pcap->pending.len && !pcap->pending.bad)) return 0;
  int rc = write_pending(pcap, error);
  if (rc < 0) abx__close(&pcap->fd);
  pcap->size += pcap->pending.len;
  abx__buf_clear(&pcap->pending);
  return rc;
}

void abx__pcap_close(abx__pcap *pcap) {
  if (!pcap) return;
  abx__pcap_flush(pcap, NULL);
  abx__close(&pcap->fd);
  abx__buf_free(&pcap->pending);
  free(pcap);
}
