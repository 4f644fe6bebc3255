/* Tells whether this user can run guests on the system's own hypervisor. */
#pragma once

/* Returns 0, or -1 with errno, which is EACCES if only the permission is lacking. */
int abx__hypervisor_check(void);
