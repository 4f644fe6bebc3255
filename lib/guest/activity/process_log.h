/* Tells the host of each program that starts in the guest, and of how it ends. */
#pragma once

#include <linux/cn_proc.h>
#include <stdbool.h>
#include <sys/types.h>

#include "core/buf.h"

/* Sends what is pending, so that a command's records reach the host before its status does. */
void guest_process_log_reaped(pid_t pid, int status);
/* Leaves out one process of our own. */
void guest_process_log_ignore(pid_t pid);

/* ---- In process_events.c ---- */

/* A non-blocking socket for the kernel's events of processes that exit, or -1. */
int guest_exit_events_open(void);
/* The kernel makes events, for all sockets, only while someone has asked for them. */
bool guest_process_events_enable(int fd, bool enabled);
/* False with errno set if there is none; ENOBUFS means that some were dropped. */
bool guest_process_event_read(int fd, struct proc_event *event);
/* Forks the process that watches programs start. Returns a pipe with its entries, or -1. */
int guest_exec_watcher_start(void);
void guest_process_entry_add(abx__buf *out, uint8_t type, uint32_t pid, const abx__buf *body);
