/* Writes the headers of a pax archive. */
#include "wire/pax.h"

#include <stdio.h>
#include <sys/stat.h>

enum { NAME_FIELD = 100, MAX_SHORT_NUMBER = 07777777 };

static void add_record(abx__buf *records, const char *prefix, const char *key, const void *value,
                       size_t len) {
  size_t rest = strlen(prefix) + strlen(key) + len + strlen(" =\n"), total = rest + 1;
  while (total != rest + (size_t)snprintf(NULL, 0, "%zu", total)) total++;
  abx__buf_printf(records, "%zu %s%s=", total, prefix, key);
  abx__buf_add(records, value, len);
  abx__buf_u8(records, '\n');
}

/* Gives what goes in the header's own field. */
static unsigned fit_number(abx__buf *records, const char *key, uint64_t number, uint64_t most) {
  char text[24];
  if (number <= most) return (unsigned)number;
  add_record(records, "", key, text, (size_t)snprintf(text, sizeof text, "%ju", (uintmax_t)number));
  return 0;
}

/* What does not fit goes to `records`. */
static void fill_block(char block[ABX__TAR_BLOCK], char type, const abx__tar_entry *entry,
                       abx__buf *records) {
  const char *path = entry->path, *link = entry->same_as ? entry->same_as : entry->target;
  uint64_t time = entry->mtime < 0 ? 0 : (uint64_t)entry->mtime;
  if (!link) link = "";
  if (strlen(path) >= NAME_FIELD) add_record(records, "", "path", path, strlen(path));
  if (strlen(link) >= NAME_FIELD) add_record(records, "", "linkpath", link, strlen(link));
  memset(block, 0, ABX__TAR_BLOCK);
  snprintf(block, NAME_FIELD, "%.99s", path);
  snprintf(block + 100, 8, "%07o", entry->mode & 07777);
  sprintf(block + 108, "%07o", fit_number(records, "uid", entry->uid, MAX_SHORT_NUMBER));
  sprintf(block + 116, "%07o", fit_number(records, "gid", entry->gid, MAX_SHORT_NUMBER));
  snprintf(block + 124, 12, "%011o", fit_number(records, "size", entry->size, UINT32_MAX));
  snprintf(block + 136, 12, "%011o", fit_number(records, "mtime", time, UINT32_MAX));
  memset(block + 148, ' ', 8);
  block[156] = type;
  snprintf(block + 157, NAME_FIELD, "%.99s", link);
  memcpy(block + 257, "ustar\00000", 9);
  unsigned sum = 0;
  for (size_t i = 0; i < ABX__TAR_BLOCK; i++) sum += (uint8_t)block[i];
  snprintf(block + 148, 8, "%06o", sum & 0777777);
}

static char type_of(const abx__tar_entry *entry) {
  if (entry->same_as) return '1';
  switch (entry->mode & S_IFMT) {
    case S_IFLNK:
      return '2';
    case S_IFCHR:
      return '3';
    case S_IFBLK:
      return '4';
    case S_IFDIR:
      return '5';
    case S_IFIFO:
      return '6';
    default:
      return '0';
  }
}

void abx__pax_header(abx__buf *out, const abx__tar_entry *entry) {
  static const char zeros[ABX__TAR_BLOCK];
  char block[ABX__TAR_BLOCK], extension[ABX__TAR_BLOCK];
  abx__buf records = {0};
  for (abx__cur rest = entry->xattrs; rest.left && !rest.bad;) {
    const char *name = abx__cur_string(&rest);
    abx__cur value = abx__cur_blob(&rest);
    if (!strchr(name, '=')) add_record(&records, "SCHILY.xattr.", name, value.at, value.left);
  }
  fill_block(block, type_of(entry), entry, &records);
  if (records.len) {
    fill_block(extension, 'x', &(abx__tar_entry){.path = "pax", .size = records.len}, &records);
    abx__buf_add(out, extension, sizeof extension);
    abx__buf_add(out, records.data, records.len);
    abx__buf_add(out, zeros, abx__pax_padding(records.len));
  }
  abx__buf_add(out, block, sizeof block);
  out->bad |= records.bad;
  abx__buf_free(&records);
}
