/* Declares a box's logins. The HTTP part holds them, since they are secrets. */
#pragma once

#include "box/box.h"
#include "login/login.h"
#include "secrets/secrets.h"

/* In `prepare`. Fills `logins`, gives the secrets of those in use their source, and adds their
 * files and variables to the plan. `extra_roots` is PEM, or NULL. */
int abx__box_prepare_logins(abx_box *box, abx__secrets *secrets, const char *extra_roots,
                            abx__logins *logins, abx__error *error);
/* For an error of abx__secrets_load(): names a login that would do instead. Returns its code. */
int abx__box_suggest_login(const abx_box *box, abx__error *error);
