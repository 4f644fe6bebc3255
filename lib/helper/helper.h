/* Declares what the programs in this folder share. Each NAME.c is one role, with its own main(). */
#pragma once

#include <signal.h>
#include <stdio.h>

#include "loop/helper.h"
#include "os/helper_jail.h"

/* Ends the helper. Its owner reports the text. */
static inline _Noreturn void abx__helper_fail(const abx__error *error) {
  fputs(error->text, stderr);
  abx__helper_exit(1);
}

/* Enters the jail, or ends the helper. Writes that fail then give errors, not signals. */
static inline void abx__helper_confine(const abx__helper_jail *jail) {
  abx__error error;
  signal(SIGPIPE, SIG_IGN);
  signal(SIGXFSZ, SIG_IGN);
  if (abx__helper_jail_enter(jail, &error) < 0) abx__helper_fail(&error);
}
