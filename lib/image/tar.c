/* Reads tar archives with libarchive. */
#include <archive.h>
#include <archive_entry.h>
#include <locale.h>

#include "core/text.h"
#include "image/layer.h"

static int fail(abx__tar *tar, abx__error *error) {
  const char *why = archive_error_string(tar->archive);
  return abx__fail(error, ABX_EPROTO, "the archive is damaged or cut short: %s",
                   ABX__SHOWN(why ? why : "it has no readable entry"));
}

int abx__tar_open(abx__tar *tar, const char *path, abx__error *error) {
  /* In the embedder's locale, libarchive would convert and normalise names. */
  *tar = (abx__tar){.locale = newlocale(LC_ALL_MASK, "C", NULL)};
  if (tar->locale) tar->previous_locale = uselocale(tar->locale);
  if (!tar->locale || !(tar->archive = archive_read_new())) return abx__fail_memory(error);
  archive_read_support_filter_gzip(tar->archive);
  archive_read_support_filter_zstd(tar->archive);
  archive_read_support_filter_xz(tar->archive);
  archive_read_support_filter_bzip2(tar->archive);
  archive_read_support_format_tar(tar->archive);
  archive_read_support_format_empty(tar->archive);
  return archive_read_open_filename(tar->archive, path, 1 << 18) == ARCHIVE_OK ? 0
                                                                               : fail(tar, error);
}

int abx__tar_next(abx__tar *tar, abx__error *error) {
  int rc = archive_read_next_header(tar->archive, &tar->entry);
  if (rc == ARCHIVE_EOF) return 0;
  /* For a name that is not ASCII, libarchive gives a warning but still returns its bytes. */
  bool usable = (rc == ARCHIVE_OK || rc == ARCHIVE_WARN) && archive_entry_pathname(tar->entry);
  return usable ? 1 : fail(tar, error);
}

ssize_t abx__tar_read(abx__tar *tar, void *data, size_t len, abx__error *error) {
  ssize_t count = archive_read_data(tar->archive, data, len);
  return count < 0 ? fail(tar, error) : count;
}

void abx__tar_close(abx__tar *tar) {
  if (tar->archive) archive_read_free(tar->archive);
  if (tar->previous_locale) uselocale(tar->previous_locale);
  if (tar->locale) freelocale(tar->locale);
  *tar = (abx__tar){0};
}
