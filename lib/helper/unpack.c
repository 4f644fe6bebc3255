/* Decompresses and parses one archive with libarchive, as image/tar.h asks. It can open nothing. */
#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <unistd.h>

#include "core/text.h"
#include "helper/helper.h"
#include "image/tar.h"

enum { INPUT = ABX__HELPER_FD + 1 };

static abx__transfer channel = {.fd = ABX__HELPER_FD};

static int fail(struct archive *archive, abx__error *error) {
  const char *why = archive_error_string(archive);
  if (archive_errno(archive) == ENOMEM) return abx__fail_memory(error);
  return abx__fail(error, ABX_EPROTO, "the archive is damaged or cut short: %s",
                   ABX__SHOWN(why ? why : "it has no readable entry"));
}

static la_ssize_t read_input(struct archive *archive, void *user, const void **data) {
  static uint8_t block[256 * 1024];
  (void)user;
  *data = block;
  ssize_t got = read(INPUT, block, sizeof block);
  if (got < 0) archive_set_error(archive, errno, "%s", strerror(errno));
  return got;
}

static la_ssize_t read_member(struct archive *tar, void *package, const void **data) {
  size_t len = 0;
  la_int64_t offset = 0;
  int status = archive_read_data_block(package, data, &len, &offset);
  if (status == ARCHIVE_OK || status == ARCHIVE_EOF) return (la_ssize_t)len;
  archive_copy_error(tar, package);
  return -1;
}

static int open_package(struct archive *tar, abx__error *error) {
  struct archive *package = archive_read_new();
  struct archive_entry *member;
  if (!package) return abx__fail_memory(error);
  archive_read_support_format_ar(package);
  if (archive_read_open(package, NULL, NULL, read_input, NULL) == ARCHIVE_OK)
    while (archive_read_next_header(package, &member) == ARCHIVE_OK) {
      const char *name = archive_entry_pathname(member);
      if (!name || !abx__starts_with(name, "data.tar")) continue;
      bool opened = archive_read_open(tar, package, NULL, read_member, NULL) == ARCHIVE_OK;
      return opened ? 0 : fail(tar, error);
    }
  return fail(package, error);
}

static void add_optional(abx__buf *fields, const char *text) {
  abx__buf_u8(fields, text != NULL);
  if (text) abx__buf_string(fields, text);
}

static uint32_t id_of(int64_t id) { return id >= 0 && id < UINT32_MAX ? (uint32_t)id : 0; }

static int send_fields(struct archive_entry *entry, uint64_t size, abx__error *error) {
  static abx__buf fields;
  long nanoseconds = archive_entry_mtime_nsec(entry);
  abx__buf_clear(&fields);
  abx__buf_string(&fields, archive_entry_pathname(entry));
  add_optional(&fields, archive_entry_symlink(entry));
  add_optional(&fields, archive_entry_hardlink(entry));
  abx__buf_u32(&fields, archive_entry_mode(entry));
  abx__buf_u32(&fields, id_of(archive_entry_uid(entry)));
  abx__buf_u32(&fields, id_of(archive_entry_gid(entry)));
  abx__buf_u64(&fields, size);
  abx__buf_u64(&fields, (uint64_t)archive_entry_mtime(entry));
  abx__buf_u32(&fields, nanoseconds >= 0 && nanoseconds < 1000000000 ? (uint32_t)nanoseconds : 0);
  const char *name;
  const void *value;
  archive_entry_xattr_reset(entry);
  for (size_t len; archive_entry_xattr_next(entry, &name, &value, &len) == ARCHIVE_OK;) {
    abx__buf_string(&fields, name);
    abx__buf_blob(&fields, value, len);
  }
  if (fields.bad) return abx__fail_memory(error);
  abx__call_send_whole(&channel, fields.data, fields.len);
  return 0;
}

static int send_content(struct archive *tar, uint64_t size, abx__error *error) {
  for (uint64_t at = 0; at < size;) {
    const void *data;
    size_t len = 0;
    la_int64_t offset = 0;
    int status = archive_read_data_block(tar, &data, &len, &offset);
    if (status != ARCHIVE_OK && status != ARCHIVE_EOF) return fail(tar, error);
    uint64_t start = status == ARCHIVE_EOF ? size : ABX__MIN((uint64_t)offset, size);
    if (start < at) return abx__fail(error, ABX_EPROTO, "a sparse file's parts are out of order");
    len = ABX__MIN(len, size - start);
    if (start > at) ABX__TRY(abx__transfer_send_part(&channel, NULL, start - at, error));
    if (len) ABX__TRY(abx__transfer_send_part(&channel, data, len, error));
    at = start + len;
  }
  return 0;
}

static int send_members(struct archive *tar, abx__error *error) {
  struct archive_entry *entry;
  for (int status; (status = archive_read_next_header(tar, &entry)) != ARCHIVE_EOF;) {
    /* For a name that is not ASCII, libarchive gives a warning but still returns its bytes. */
    if ((status != ARCHIVE_OK && status != ARCHIVE_WARN) || !archive_entry_pathname(entry) ||
        archive_entry_size(entry) < 0)
      return fail(tar, error);
    bool has_content = archive_entry_filetype(entry) == AE_IFREG && !archive_entry_hardlink(entry);
    uint64_t size = has_content ? (uint64_t)archive_entry_size(entry) : 0;
    ABX__TRY(send_fields(entry, size, error));
    ABX__TRY(send_content(tar, size, error));
  }
  abx__call_send_whole(&channel, NULL, 0);
  return abx__transfer_flush(&channel, error);
}

static int unpack(abx__error *error) {
  abx__cur unused;
  int kind = abx__transfer_receive(&channel, &unused, error);
  if (kind < 0) return kind;
  struct archive *tar = archive_read_new();
  if (!tar) return abx__fail_memory(error);
  archive_read_support_filter_gzip(tar);
  archive_read_support_filter_zstd(tar);
  archive_read_support_filter_xz(tar);
  archive_read_support_filter_bzip2(tar);
  archive_read_support_format_tar(tar);
  if (kind == ABX__TAR_IN_DEB) {
    ABX__TRY(open_package(tar, error));
  } else {
    archive_read_support_format_empty(tar);
    if (archive_read_open(tar, NULL, NULL, read_input, NULL) != ARCHIVE_OK) return fail(tar, error);
  }
  return send_members(tar, error);
}

int main(void) {
  abx__error error;
  abx__helper_confine(&(abx__helper_jail){.name = "agentbox-unpack", .memory = UINT64_C(4) << 30});
  if (unpack(&error) < 0) abx__call_send_failure(&channel, &error);
  abx__helper_exit(0);
}
