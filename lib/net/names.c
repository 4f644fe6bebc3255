/* Stores which name each stand-in address stands for. The file is a version line and then one name
 * to a line. It only grows, and a name's position gives its address. */
#include "net/names.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/json.h"
#include "core/text.h"
#include "net/dns.h"

#define HEADING "agentbox names 1\n"
enum { FIRST_BLOCK = 0x100 }; /* within the range */
enum { PER_BLOCK = 254 };     /* some programs refuse an address that ends in 0 or 255 */

struct abx__names {
  int fd;
  off_t size;
  json_t *list;    /* null where a line was damaged */
  json_t *indexes; /* by name */
};

static int remember(abx__names *names, const char *name, abx__error *error) {
  size_t index = json_array_size(names->list);
  bool valid = abx__dns_name_valid(name);
  if (json_array_append_new(names->list, valid ? json_string(name) : json_null()) < 0)
    return abx__fail_memory(error);
  if (valid && json_object_set_new(names->indexes, name, json_integer((json_int_t)index)) < 0)
    return abx__fail_memory(error);
  return 0;
}

static int append(abx__names *names, const char *line, abx__error *error) {
  size_t len = strlen(line);
  errno = ENOSPC; /* what a short write means */
  if (pwrite(names->fd, line, len, names->size) != (ssize_t)len)
    return abx__fail_errno(error, "cannot store the box's host names");
  names->size += (off_t)len;
  return 0;
}

/* A last line without its end was never handed out, and is written over. */
static int load(abx__names *names, const char *path, abx__buf *text, abx__error *error) {
  ABX__TRY(abx__read_file(path, text, error));
  if (!text->len || !memchr(text->data, '\n', text->len)) return append(names, HEADING, error);
  char *start = (char *)text->data, *line = start + strlen(HEADING);
  if (!abx__starts_with(start, HEADING))
    return abx__fail(error, ABX_EPROTO,
                     "%s is damaged or comes from a newer agentbox; upgrade, or delete that file",
                     ABX__SHOWN(path));
  for (char *end; json_array_size(names->list) < ABX__MAX_NAMES &&
                  (end = memchr(line, '\n', text->len - (size_t)(line - start)));
       line = end + 1) {
    *end = '\0';
    ABX__TRY(remember(names, line, error));
  }
  names->size = line - start;
  return 0;
}

int abx__names_open(const char *path, abx__names **out, abx__error *error) {
  abx__names *names = calloc(1, sizeof *names);
  if (!names) return abx__fail_memory(error);
  names->list = json_array();
  names->indexes = json_object();
  names->fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  abx__buf text = {.max = (size_t)(ABX__MAX_NAMES + 2) * ABX__NAME_SIZE};
  int rc = names->fd < 0 ? abx__fail_errno(error, "cannot open %s", ABX__SHOWN(path))
           : !names->list || !names->indexes ? abx__fail_memory(error)
                                             : load(names, path, &text, error);
  abx__buf_free(&text);
  if (rc < 0)
    abx__names_free(names);
  else
    *out = names;
  return rc;
}

void abx__names_free(abx__names *names) {
  if (!names) return;
  abx__close(&names->fd);
  json_decref(names->list);
  json_decref(names->indexes);
  free(names);
}

int abx__names_assign(abx__names *names, const char *name, uint32_t *address, abx__error *error) {
  int64_t index = abx__json_int(names->indexes, name, -1);
  if (index < 0) {
    index = (int64_t)json_array_size(names->list);
    if (index >= ABX__MAX_NAMES)
      return abx__fail(error, ABX_ELIMIT, "the box has resolved %d names, which is the limit",
                       ABX__MAX_NAMES);
    char line[ABX__NAME_SIZE + 1];
    snprintf(line, sizeof line, "%s\n", name);
    off_t size = names->size;
    ABX__TRY(append(names, line, error));
    int rc = remember(names, name, error);
    if (json_array_size(names->list) == (size_t)index) names->size = size;
    ABX__TRY(rc);
  }
  *address = ABX__STAND_IN_RANGE + FIRST_BLOCK +
             (uint32_t)(index / PER_BLOCK * 256 + index % PER_BLOCK + 1);
  return 0;
}

const char *abx__names_find(const abx__names *names, uint32_t address) {
  uint32_t last = address & 0xff;
  uint32_t place = address & ~ABX__RANGE_MASK;
  if (!abx__is_stand_in(address) || place < FIRST_BLOCK || last == 0 || last > PER_BLOCK)
    return NULL;
  size_t index = (size_t)((place - FIRST_BLOCK) >> 8) * PER_BLOCK + last - 1;
  return json_string_value(json_array_get(names->list, index));
}
