/* Defines how git in the guest has the host run ssh.
 *
 * The host keeps one "git_ssh" stream waiting. When the guest's stand-in for ssh calls the agent,
 * the agent sends ABX__GIT_SSH_CALLED on that stream, which is then a byte pipe to the caller.
 *
 * The caller sends a blob of strings: the value of GIT_PROTOCOL, and then ssh's arguments. Once it
 * is accepted, git's own bytes follow. The host sends frames, each a kind u8 and a blob. */
#pragma once

#define ABX__GIT_SSH_PROGRAM "/etc/agentbox/bin/ssh" /* git goes by the name */

enum { ABX__GIT_SSH_CALLED = 2, ABX__GIT_SSH_MAX_REQUEST = 16 * 1024 };

typedef enum abx__git_ssh_frame {
  ABX__GIT_SSH_ACCEPTED,
  ABX__GIT_SSH_REFUSED, /* u8: whether a rule lets the guest connect by itself; then the reason */
  ABX__GIT_SSH_OUTPUT,
  ABX__GIT_SSH_ERRORS,
  ABX__GIT_SSH_EXIT, /* the status u8 */
} abx__git_ssh_frame;
