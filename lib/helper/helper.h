/* Includes what every program in this folder needs. Each NAME.c is one role, with its own main().
 */
#pragma once

#include "loop/helper.h"
#include "os/helper_jail.h"
