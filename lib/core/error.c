#include "core/error.h"

#include <errno.h>
#include <stdarg.h>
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

int abx__fail(abx__error *error, int code, const char *format, ...) {
  va_list args;
  va_start(args, format);
  set_error(error, code, NULL, format, args);
  va_end(args);
  return code;
}

int abx__fail_errno(abx__error *error, const char *format, ...) {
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

int abx__fail_memory(abx__error *error) { return abx__fail(error, ABX_ENOMEM, "out of memory"); }

const char *abx_strerror(int32_t code) {
  static const char *const texts[] = {
      [0] = "success",
      [-ABX_EINVAL] = "invalid argument",
      [-ABX_ENOMEM] = "out of memory",
      [-ABX_ENOTSUP] = "not supported",
      [-ABX_EAGAIN] = "not yet",
      [-ABX_EBUSY] = "busy",
      [-ABX_ELIMIT] = "over a limit",
      [-ABX_EPROTO] = "malformed data",
      [-ABX_ESTALE] = "ended or changed",
      [-ABX_EPOLICY] = "policy error",
      [-ABX_ESYS] = "system error",
      [-ABX_ENOENT] = "not found",
      [-ABX_EEXIST] = "already exists",
      [-ABX_ETIMEDOUT] = "deadline passed",
      [-ABX_ECANCELED] = "cancelled",
      [-ABX_EGUEST] = "the guest failed",
      [-ABX_EUNTRUSTED] = "untrusted policy",
      [-ABX_EUNSAVED] = "unexported work",
  };
  if (code > 0) return texts[0];
  return code > -(int32_t)ABX__COUNT(texts) ? texts[-code] : "unknown error";
}
