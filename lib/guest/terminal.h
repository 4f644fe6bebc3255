/* Prepares a command's process for the user's terminal. Both functions run in that process, as
 * root. */
#pragma once

/* Lets SIGTSTP stop the caller's process group. The caller has just begun a session. */
void guest_allow_suspension(void);
/* $TERMINFO may hold the description of $TERM itself, in ncurses' form "hex:...". Few other
 * libraries read that, so it becomes a file unless the box has one already. */
void guest_install_terminfo(void);
