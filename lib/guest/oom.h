/* Tells of the processes that the kernel kills for lack of memory. */
#pragma once

/* From now on, `killed` gets the name of each. */
void guest_oom_listen(void (*killed)(const char *name));
/* Tells now of those that the loop has not come to. The kernel logs a kill before its victim can
 * exit. */
void guest_oom_catch_up(void);
