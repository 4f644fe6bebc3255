/* Does the guest's side of a checkpoint (workspace/sets/checkpoint.h): it flushes the disk, and
 * finds the files that a crash has damaged. */
#include <fcntl.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "core/fs.h"
#include "guest/workspace/workspace.h"

/* Only root sees this attribute, and it fits in the inode, so a full disk has room for it. */
static const char attribute[] = "trusted.agentbox.checkpoint";

static uint32_t read_number(int root) {
  uint32_t number = 0;
  return fgetxattr(root, attribute, &number, sizeof number) == sizeof number ? number : 0;
}

static bool write_number(int root, uint32_t number) {
  return fsetxattr(root, attribute, &number, sizeof number, 0) == 0;
}

/* One flush serves the files and the number, since each journal commit is slow. If a crash leaves
 * only the number, the host has not stored it, and a disk that is ahead proves nothing. */
void guest_workspace_checkpoint(guest_workspace *workspace, uint32_t wanted) {
  int root = workspace->root;
  uint32_t number = read_number(root);
  if (wanted && write_number(root, wanted)) {
    if (syncfs(root) == 0)
      number = wanted;
    else
      write_number(root, number);
  }
  abx__buf_u32(abx__transfer_begin(&workspace->channel, ABX__FILES_CHECKPOINT), number);
  abx__transfer_end(&workspace->channel);
}

static uint8_t look_for_zeros(int root, const char *path, uint64_t size) {
  int fd = openat(root, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (fd < 0) return ABX__PROBE_OTHER;
  uint8_t finding = ABX__PROBE_OTHER;
  if (abx__reads_as_zeros(fd, 0, size))
    finding = ABX__PROBE_BLANK;
  else if (abx__reads_as_zeros(fd, size - 1, 1))
    finding = ABX__PROBE_ENDS_IN_ZERO;
  close(fd);
  return finding;
}

static uint8_t probe_file(int root, const char *path, uint64_t stamp) {
  struct stat status;
  if (fstatat(root, path, &status, AT_SYMLINK_NOFOLLOW) != 0) return ABX__PROBE_OTHER;
  if (abx__stamp_of(&status) == stamp) return ABX__PROBE_SAME_STAMP;
  return S_ISREG(status.st_mode) ? look_for_zeros(root, path, (uint64_t)status.st_size)
                                 : ABX__PROBE_OTHER;
}

int guest_workspace_probe(guest_workspace *workspace, abx__error *error) {
  abx__buf findings = {0};
  abx__cur known = abx__cur_of(workspace->known.data, workspace->known.len);
  while (known.left && !known.bad) {
    const char *path = abx__cur_string(&known);
    uint64_t stamp = abx__cur_u64(&known);
    abx__cur_u64(&known);
    abx__buf_u8(&findings, probe_file(workspace->root, path, stamp));
  }
  if (findings.bad || workspace->known.bad) return abx__fail_memory(error);
  if (findings.len)
    abx__transfer_send(&workspace->channel, ABX__FILES_VERDICTS, findings.data, findings.len);
  abx__buf_free(&findings);
  abx__buf_clear(&workspace->known);
  return 0;
}
