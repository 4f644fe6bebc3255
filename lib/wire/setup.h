/* Defines the guest service "setup", which learns what a set-up read and made in the workspace.
 *
 * Its request is u8 step, string the workspace's path, u8 whether that is read-only. It sends
 * nothing. All that it learns stays in ABX__SETUP_STASH, on the system disk. */
#pragma once

#define ABX__SETUP_STASH "/.agentbox-setup"

enum {
  ABX__SETUP_NOTE = 1, /* before the commands */
  /* After them. Writes `inputs`, and in `outputs` a line for each path that is to be cached.
   * An error says why the result cannot be. */
  ABX__SETUP_COMPARE,
  ABX__SETUP_CHECK, /* in a later box: fails if an input differs in its workspace */
};
