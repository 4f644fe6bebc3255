/* Makes tar files, since a fuzzer seldom finds a header's checksum. */
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "fuzz.h"

static inline struct archive *tar_begin(const char *path) {
  struct archive *tar = archive_write_new();
  require(archive_write_set_format_pax_restricted(tar) == ARCHIVE_OK &&
          archive_write_open_filename(tar, path) == ARCHIVE_OK);
  return tar;
}

static inline struct archive_entry *tar_entry(const char *path, unsigned type) {
  struct archive_entry *entry = archive_entry_new();
  archive_entry_copy_pathname(entry, path);
  archive_entry_set_mode(entry, type | 0755);
  return entry;
}

/* Takes `entry`. False if tar cannot express it. */
static inline bool tar_add(struct archive *tar, struct archive_entry *entry, abx__cur content) {
  archive_entry_set_size(entry, (la_int64_t)content.left);
  bool added = archive_write_header(tar, entry) >= ARCHIVE_WARN;
  if (added && content.left) archive_write_data(tar, content.at, content.left);
  archive_entry_free(entry);
  return added;
}
