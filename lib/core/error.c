/* Formats error messages, and names the library's error codes. */
#include "core/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

static int set_error(abx__error *error, int code, const char *cause, const char *format,
                     va_list args) {
  if (!error) return code;
  char text[sizeof error->text] = "";
  vsnprintf(text, sizeof text, format, args);
  size_t len = strlen(text);
  if (cause) snprintf(text + len, sizeof text - len, ": %s", cause);
  memcpy(error->text, text, sizeof text);
  error->code = code;
  return code;
}

int(abx__fail)(abx__error *error, int code, const char *format, ...) {
  va_list args;
  va_start(args, format);
  set_error(error, code, NULL, format, args);
  va_end(args);
  return code;
}

int(abx__fail_errno)(abx__error *error, const char *format, ...) {
  int number = errno;
  int code = number == ENOENT   ? ABX_ENOENT
             : number == EEXIST ? ABX_EEXIST
             : number == ENOMEM ? ABX_ENOMEM
                                : ABX_ESYS;
  char cause[128];
  va_list args;
  va_start(args, format);
  set_error(error, code, strerror_r(number, cause, sizeof cause), format, args);
  va_end(args);
  errno = number;
  return code;
}

int(abx__fail_memory)(abx__error *error) { return abx__fail(error, ABX_ENOMEM, "out of memory"); }

#define CODE(name, text) [-ABX_##name] = {#name, text}
static const struct {
  const char *name, *text;
} codes[] = {
    [0] = {"", "success"},
    CODE(EINVAL, "invalid argument"),
    CODE(ENOMEM, "out of memory"),
    CODE(ENOTSUP, "not supported"),
    CODE(EAGAIN, "not yet"),
    CODE(EBUSY, "busy"),
    CODE(ELIMIT, "over a limit"),
    CODE(EPROTO, "malformed data"),
    CODE(ESTALE, "ended or changed"),
    CODE(EPOLICY, "policy error"),
    CODE(ESYS, "system error"),
    CODE(ENOENT, "not found"),
    CODE(EEXIST, "already exists"),
    CODE(ETIMEDOUT, "deadline passed"),
    CODE(ECANCELED, "cancelled"),
    CODE(EGUEST, "the guest failed"),
    CODE(EUNTRUSTED, "untrusted policy"),
    CODE(EUNSAVED, "unexported work"),
};

static bool is_known(int32_t code) { return code <= 0 && code > -(int32_t)ABX__COUNT(codes); }

const char *abx_strerror(int32_t code) {
  if (code > 0) return codes[0].text;
  return is_known(code) ? codes[-code].text : "unknown error";
}

const char *abx_error_name(int32_t code) { return is_known(code) ? codes[-code].name : ""; }
