/* Declares the functions of QEMU's back end that speak its machine protocol, QMP. */
#pragma once

#include "vm/backend.h"

#define ABX__QEMU_VERSION(major, minor) ABX__VMM_VERSION(major, minor)
#define ABX__QEMU_OLDEST ABX__QEMU_VERSION(7, 2)

int abx__qmp_save(abx__dialog *dialog, int control, const abx__launch *launch, abx__saved *out,
                  abx__error *error);
int abx__qmp_restore(abx__dialog *dialog, int control, const abx__launch *launch,
                     abx__error *error);
int abx__qmp_pause(abx__dialog *dialog, const abx__capture *capture, abx__error *error);
int abx__qmp_capture(abx__dialog *dialog, const abx__capture *capture, abx__saved *out,
                     abx__error *error);
int abx__qmp_resume(abx__dialog *dialog, const abx__capture *capture, abx__error *error);
bool abx__qmp_says_disk_full(const char *line, size_t len);
