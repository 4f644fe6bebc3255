/* Takes the members of a tar file from the helper that unpacks it. */
#include "image/tar.h"

#include <fcntl.h>
#include <unistd.h>

#include "core/text.h"

/* The file may be a pipe, whose writer takes its time. */
enum { PATIENCE_MS = 600 * 1000, MAX_FIELDS = 32 << 20 };

int abx__tar_open(abx__tar *tar, abx__job *job, const char *path, abx__tar_kind kind,
                  abx__error *error) {
  *tar = (abx__tar){.fields.max = MAX_FIELDS};
  int fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
  if (fd < 0) return abx__fail_errno(error, "cannot open %s", ABX__SHOWN(path));
  abx__helper_spec spec = {"unpack", "the helper that unpacks archives", &fd, 1};
  int rc = abx__call_open(&tar->call, job, &spec, PATIENCE_MS, error);
  close(fd);
  if (rc == 0) abx__transfer_send(&tar->call.channel, (uint8_t)kind, NULL, 0);
  return rc;
}

static const char *optional_string(abx__cur *fields) {
  return abx__cur_u8(fields) ? abx__cur_string(fields) : NULL;
}

bool abx__tar_entry_parse(abx__cur fields, abx__tar_entry *out) {
  out->path = abx__cur_string(&fields);
  out->target = optional_string(&fields);
  out->same_as = optional_string(&fields);
  out->mode = abx__cur_u32(&fields);
  out->uid = abx__cur_u32(&fields);
  out->gid = abx__cur_u32(&fields);
  out->size = abx__cur_u64(&fields);
  out->mtime = (int64_t)abx__cur_u64(&fields);
  out->mtime_ns = abx__cur_u32(&fields);
  out->xattrs = fields;
  while (fields.left && !fields.bad) {
    abx__cur_string(&fields);
    abx__cur_blob(&fields);
  }
  bool has_content = S_ISREG(out->mode) && !out->same_as;
  return !fields.bad && out->mtime_ns < 1000000000 && out->size <= (has_content ? INT64_MAX : 0);
}

static int next_part(abx__tar *tar, abx__error *error) {
  int kind = abx__call_receive(&tar->call, &tar->part, error);
  if (kind >= 0 && abx__transfer_is_part(kind, &tar->part) && tar->part.left <= tar->left) {
    tar->left -= tar->part.left;
    return 0;
  }
  tar->part.left = 0;
  return kind < 0 ? kind : abx__call_nonsense(&tar->call, error);
}

int abx__tar_next(abx__tar *tar, abx__error *error) {
  while (tar->left) ABX__TRY(next_part(tar, error));
  tar->part.left = 0;
  abx__buf_clear(&tar->fields);
  ABX__TRY(abx__call_receive_whole(&tar->call, &tar->fields, error));
  if (tar->fields.len == 0) return 0;
  if (!abx__tar_entry_parse(abx__cur_of(tar->fields.data, tar->fields.len), &tar->entry))
    return abx__call_nonsense(&tar->call, error);
  tar->left = tar->entry.size;
  return 1;
}

ssize_t abx__tar_read(abx__tar *tar, void *data, size_t len, abx__error *error) {
  size_t done = 0;
  while (done < len && (tar->part.left || tar->left)) {
    if (!tar->part.left) ABX__TRY(next_part(tar, error));
    size_t count = ABX__MIN(len - done, tar->part.left);
    if (tar->part.at) {
      memcpy((uint8_t *)data + done, abx__cur_take(&tar->part, count), count);
    } else {
      memset((uint8_t *)data + done, 0, count);
      tar->part.left -= count;
    }
    done += count;
  }
  return (ssize_t)done;
}

void abx__tar_close(abx__tar *tar) {
  abx__call_close(&tar->call);
  abx__buf_free(&tar->fields);
  *tar = (abx__tar){0};
}
