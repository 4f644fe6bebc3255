/* agentbox.h: run untrusted programs in microVMs ("boxes") under a policy.
 *
 * This header is the whole public ABI and its reference manual.
 *
 * Errors     A call that returns int32_t gives 0 or more on success and a negative ABX_E* code on
 *            failure. The message is on the handle: abx_ctx_error() or abx_op_error(). A call that
 *            has no context (values, configurations, abx_ctx_new(), a NULL handle) has only a code.
 * Threads    A context, with its boxes and operations, belongs to one thread at a time. Only
 *            abx_ctx_wake() may be called from another. A process may have many contexts. A value
 *            or a configuration belongs to no context, and to one thread at a time.
 * Ownership  Arguments are copied unless a comment says that they are taken. A handle returned
 *            through `out` is yours to release; after a failure it is NULL. A returned char * is
 *            yours for abx_free(), and an abx_value * for abx_value_free(). A returned const
 *            pointer is borrowed from what you asked, until that is changed or released. Whatever
 *            releases accepts NULL.
 * Callbacks  They run only from the loop, never inside the call that caused them. They may call
 *            anything here but abx_ctx_run(), abx_op_wait() and abx_ctx_free(), and must not throw
 *            or longjmp.
 * Options    `options` is NULL or a map. A key that this version does not know is an error, since
 *            it might have been a restriction. Results and events may gain keys.
 * Trust      Whatever comes from a guest (output, file names, host names) is untrusted bytes.
 *            Pass it through abx_escape() before it reaches a terminal.
 */
#ifndef AGENTBOX_H
#define AGENTBOX_H

#include <stddef.h>
#include <stdint.h>

/* Of this header. abx_version() gives that of the library that is loaded. */
#define ABX_VERSION_MAJOR 0
#define ABX_VERSION_MINOR 2
#define ABX_VERSION_PATCH 0

#ifndef ABX_API
#define ABX_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef struct abx_value abx_value;
typedef struct abx_ctx abx_ctx;
typedef struct abx_config abx_config;
typedef struct abx_box abx_box;
typedef struct abx_op abx_op;

/* ---- Errors and version ---------------------------------------------------------------------- */

enum {
  ABX_EINVAL = -1,      /* a wrong argument or option */
  ABX_ENOMEM = -2,      /* out of memory */
  ABX_ENOTSUP = -3,     /* not possible with this version or on this host */
  ABX_EAGAIN = -4,      /* not yet; try again after the matching event */
  ABX_EBUSY = -5,       /* in use, or not possible in this state */
  ABX_ELIMIT = -6,      /* past a documented cap */
  ABX_EPROTO = -7,      /* a peer or a stored file broke its format */
  ABX_ESTALE = -8,      /* it was there, but has ended or changed */
  ABX_EPOLICY = -9,     /* a policy is wrong, or it refused */
  ABX_ESYS = -10,       /* the operating system refused */
  ABX_ENOENT = -11,     /* no such thing */
  ABX_EEXIST = -12,     /* the name is taken */
  ABX_ETIMEDOUT = -13,  /* a deadline passed */
  ABX_ECANCELED = -14,  /* cancelled by the caller */
  ABX_EGUEST = -15,     /* the guest hung, crashed or broke the protocol */
  ABX_EUNTRUSTED = -16, /* a policy inside the workspace has not been trusted */
  ABX_EUNSAVED = -17    /* it would lose work that has not been exported */
};

/* These three give static strings. */
ABX_API const char *abx_version(void);            /* "MAJOR.MINOR.PATCH" */
ABX_API const char *abx_strerror(int32_t code);   /* "not found" */
ABX_API const char *abx_error_name(int32_t code); /* "ENOENT"; "" for what is no ABX_E* code */
ABX_API void abx_free(void *text);                /* releases a char * that a call here returned */

/* A copy of `text` that is safe on a terminal: control characters, bidirectional marks and
 * invalid UTF-8 become visible escapes. NULL when out of memory. */
ABX_API char *abx_escape(const void *text, size_t len);

/* A size ("64K", "1.5GiB", "4096") and a duration ("500ms", "10min", "1h30m", "90") as a policy
 * writes them. ABX_EINVAL for anything else, and for a duration under a millisecond. */
ABX_API int32_t abx_parse_size(const char *text, uint64_t *bytes);
ABX_API int32_t abx_parse_duration(const char *text, uint64_t *ms);

/* ---- Values ---------------------------------------------------------------------------------- */

/* Options, results and events are trees shaped like JSON, whose strings may hold any bytes. */
enum {
  ABX_VALUE_NULL = 0,
  ABX_VALUE_BOOL = 1,
  ABX_VALUE_INT = 2,
  ABX_VALUE_FLOAT = 3,
  ABX_VALUE_STRING = 4,
  ABX_VALUE_LIST = 5,
  ABX_VALUE_MAP = 6
};

/* Each gives NULL when out of memory, or for a NULL argument or a number that is not finite.
 * abx_value_set() and abx_value_append() report that, so these need no check of their own. */
ABX_API abx_value *abx_value_null(void);
ABX_API abx_value *abx_value_string(const char *text);
ABX_API abx_value *abx_value_bytes(const void *data, size_t len);
ABX_API abx_value *abx_value_int(int64_t number);
ABX_API abx_value *abx_value_float(double number);
ABX_API abx_value *abx_value_bool(int32_t truth);
/* NULL means "no options", so these give a failed value when out of memory. Only the copy of NULL
 * is NULL. */
ABX_API abx_value *abx_value_map(void);
ABX_API abx_value *abx_value_list(void);
ABX_API abx_value *abx_value_copy(const abx_value *value);
ABX_API void abx_value_free(abx_value *value);

/* Why a value failed to build, or NULL if it did not. A failed value fails each call that it is
 * given to, and so does a map or a list once a set or an append on it has failed: what is missing
 * might have been a restriction. Free it like any other. */
ABX_API const char *abx_value_error(const abx_value *value);

/* These take `item`, also when they fail: do not use or free it afterwards. Keys are UTF-8. */
ABX_API int32_t abx_value_set(abx_value *map, const char *key, abx_value *item);
ABX_API int32_t abx_value_append(abx_value *list, abx_value *item);

/* Readers accept NULL or a value of another kind, and then give NULL or 0. */
ABX_API int32_t abx_value_kind(const abx_value *value);
ABX_API size_t abx_value_count(const abx_value *list_or_map);
ABX_API const abx_value *abx_value_at(const abx_value *list, size_t index);
ABX_API const abx_value *abx_value_get(const abx_value *map, const char *key);
/* The key after `key`, which this function returned, or with NULL the first. */
ABX_API const char *abx_value_next_key(const abx_value *map, const char *key);
ABX_API int64_t abx_value_as_int(const abx_value *int_or_bool);
ABX_API double abx_value_as_float(const abx_value *int_or_float);
/* A NUL follows the bytes, which may also hold some. */
ABX_API const char *abx_value_as_string(const abx_value *string, size_t *len); /* len may be NULL */

/* One line of JSON, safe on a terminal. Bytes that are not UTF-8 become U+FFFD; with `lossless`
 * such a string becomes {"$bytes": HEX}, which abx_value_from_json() turns back. NULL for a failed
 * value. */
ABX_API char *abx_value_to_json(const abx_value *value, int32_t lossless);
/* Malformed JSON, or a map with a key twice, gives a failed value that reads as null. */
ABX_API abx_value *abx_value_from_json(const char *text, size_t len);

/* ---- Contexts -------------------------------------------------------------------------------- */

/* `uv_loop` is NULL for a private loop, or a uv_loop_t * of the libuv that this library links.
 * Options: home (a folder for all state; default $AGENTBOX_HOME, else the XDG folders). */
ABX_API int32_t abx_ctx_new(void *uv_loop, const abx_value *options, abx_ctx **out);
/* ABX_EBUSY until each box is closed and each operation freed. On a private loop it waits for
 * closing boxes. On yours, run the loop until it has nothing left to do. */
ABX_API int32_t abx_ctx_free(abx_ctx *ctx);
/* Why the last call on `ctx`, or on a box or operation of it, failed. The next may overwrite it. */
ABX_API const char *abx_ctx_error(const abx_ctx *ctx);

/* Private loop only. Either block in abx_ctx_run() (wait_ms < 0: until something happens), or
 * watch abx_ctx_fd() for at most abx_ctx_timeout() ms (-1: no limit; ask before each wait) and
 * then call abx_ctx_run(ctx, 0). */
ABX_API int32_t abx_ctx_run(abx_ctx *ctx, int64_t wait_ms);
ABX_API int32_t abx_ctx_fd(abx_ctx *ctx);
ABX_API int64_t abx_ctx_timeout(abx_ctx *ctx);
ABX_API void abx_ctx_wake(abx_ctx *ctx); /* ends a wait; must not race abx_ctx_free() */

/* Finds a program for you to run on the host, as the library does: in PATH, passing over whatever
 * comes from a project. That is the current folder of any context, the workspace of any policy that
 * this process has loaded, and the repositories that they lie in. Gives a map of `path` and `env`,
 * a list of NAME=VALUE that leads to no project. ABX_ENOENT if there is no such program. */
ABX_API int32_t abx_host_program(const char *name, abx_value **out);

/* ---- Events ---------------------------------------------------------------------------------- */

/* Ignore kinds that you do not know. */
enum {
  /* Of an operation: */
  ABX_EVENT_STDOUT = 1,   /* data, len: output, or the bytes that the operation yields */
  ABX_EVENT_STDERR = 2,   /* data, len */
  ABX_EVENT_WRITABLE = 3, /* abx_op_write() may be tried again */
  ABX_EVENT_DONE = 4,     /* once, last; see abx_op_status() */
  /* Of an operation or a box: */
  ABX_EVENT_PROGRESS = 5, /* value: what, done, total (0 if unknown), unit */
  ABX_EVENT_NOTICE = 6,   /* value: topic, text (one line for the user, already escaped) */
  /* Of a box: */
  ABX_EVENT_STATE = 7,          /* value: as abx_box_inspect() */
  ABX_EVENT_AUDIT = 8,          /* value: a record of the audit log */
  ABX_EVENT_QUESTION = 9,       /* id, value: see abx_box_decide() */
  ABX_EVENT_QUESTION_GONE = 10, /* id: answered elsewhere, expired or cancelled */
  ABX_EVENT_CLOSED = 11         /* once, last, after abx_box_close() */
};

/* Borrowed until the callback returns. Grows only at the end: check `size` for newer fields. */
typedef struct abx_event {
  uint32_t size;
  uint32_t kind;
  uint64_t id;
  const uint8_t *data;
  size_t len;
  const abx_value *value;
} abx_event;

typedef void (*abx_event_cb)(const abx_event *event, void *user);

/* ---- Operations ------------------------------------------------------------------------------ */

/* Whatever takes time returns an operation. Listen to it, or wait for it; then free it. It may
 * outlive its box's handle. Its error, result and collected output last until it is freed, though
 * the output moves while it grows. */

/* Without a listener, output is collected for abx_op_output(), up to 256 MiB. */
ABX_API int32_t abx_op_listen(abx_op *op, abx_event_cb callback, void *user);
/* Runs a private loop until `op` is done, and gives its status. */
ABX_API int32_t abx_op_wait(abx_op *op);
/* ABX_EAGAIN until it is done. */
ABX_API int32_t abx_op_status(const abx_op *op);
ABX_API const char *abx_op_error(const abx_op *op);       /* "" unless it has failed */
ABX_API const abx_value *abx_op_result(const abx_op *op); /* NULL unless it has succeeded */
/* What was collected of ABX_EVENT_STDOUT or ABX_EVENT_STDERR, with a NUL after it. */
ABX_API const char *abx_op_output(const abx_op *op, uint32_t kind, size_t *len);
/* Input, all or nothing. After ABX_EAGAIN, wait for ABX_EVENT_WRITABLE. */
ABX_API int32_t abx_op_write(abx_op *op, const void *data, size_t len);
ABX_API int32_t abx_op_end_input(abx_op *op);
/* Holds events back, and in time the guest that causes them. */
ABX_API int32_t abx_op_pause(abx_op *op, int32_t paused);
/* For abx_box_exec(): a Linux signal number for the process group; the terminal's new size. */
ABX_API int32_t abx_op_signal(abx_op *op, int32_t signal_number);
ABX_API int32_t abx_op_resize(abx_op *op, uint32_t rows, uint32_t columns);
/* Asks it to end early. ABX_EVENT_DONE still follows. */
ABX_API int32_t abx_op_cancel(abx_op *op);
/* Cancels it if it is not done. No event follows. */
ABX_API void abx_op_free(abx_op *op);

/* ---- Configuration --------------------------------------------------------------------------- */

/* A configuration is a list of policy layers (docs/reference/policy.md). A fresh one grants
 * nothing. Layers are read and checked when they are used, and a mistake is reported there. Once a
 * call below has failed on a configuration, each use of it fails too. */
ABX_API int32_t abx_config_new(abx_config **out);
ABX_API void abx_config_free(abx_config *config);
/* One key in text form: ("memory", "2G"), ("workspace.path", "."), ("env.CI", "1"). For a list,
 * such as "allow", it appends. */
ABX_API int32_t abx_config_set(abx_config *config, const char *key, const char *text);
/* A map shaped like a policy's table. A positional item beside named ones has the key "1".
 * `origin` names the layer in messages. */
ABX_API int32_t abx_config_add(abx_config *config, const char *origin, const abx_value *table);
ABX_API int32_t abx_config_add_lua(abx_config *config, const char *origin, const char *source,
                                   size_t len);
ABX_API int32_t abx_config_add_file(abx_config *config, const char *path);
/* The layers that the command line starts with: the user's `default` profile, the project's
 * policy and its saved rules. Options: policy (a file in place of agentbox.lua),
 * no_project_policy, use (a list of profiles, which go before the project's policy). */
ABX_API int32_t abx_config_add_project(abx_config *config, const char *folder,
                                       const abx_value *options);
/* Makes the box's listener a hook: "on_dns", "on_connect", "on_request", "on_response" or
 * "on_export". Each call of it arrives as ABX_EVENT_QUESTION. */
ABX_API int32_t abx_config_add_hook(abx_config *config, const char *hook);

/* ---- Boxes ----------------------------------------------------------------------------------- */

/* Starts a box that this process owns. Operations may follow at once; they wait for it.
 * With a NULL `config`, the stopped box `name` starts as it was last configured.
 * Options:
 *   name          keep the box under this name; an existing one of the same folder is resumed
 *   new           refuse to resume
 *   name_hint     without a name: call it this, or this with a number
 *   keep          whether closing keeps the box (default: whether it has a name)
 *   dedicated     this process exists only for this box, so a forced removal may kill it if it
 *                 does not answer
 *   folder        the project that it belongs to (default: its workspace)
 *   allow_broad_workspace   accept / or the home folder as the workspace
 *   await_approval          a question of abx_approvals() holds the start until it is answered
 *   audit, pcap   files that get a copy of the audit log, and the guest's frames
 *   sync          exchange edits with the workspace continuously
 *   learn         for this start, allow the public hosts that no rule or secret names
 *   vmm           "cloud-hypervisor", "firecracker" or "qemu" (default: $AGENTBOX_VMM, else the
 *                 first of these that works)
 *   accel         "kvm" or "tcg" (default: $AGENTBOX_ACCEL, else the best that works)
 *   require_jail  refuse to start where the host lacks a layer of the VMM's jail
 *   kernel        a kernel image to boot (default: $AGENTBOX_KERNEL, else the distribution's)
 *   login         let this box, a fresh one with no workspace, sign in to one of `logins`
 *   hang_timeout_ms         how long a guest may be silent (default: $AGENTBOX_HANG_TIMEOUT_MS,
 *                           else 60000) */
ABX_API int32_t abx_box_start(abx_ctx *ctx, const abx_config *config, const abx_value *options,
                              abx_box **out);
/* Opens a box by name: a running one through its owner, a stopped one in place. A notice
 * with the topic "stalled" or "waiting" tells when another process holds it up. Cancelling an
 * operation, and the deadline of a command, do not depend on an answer. */
ABX_API int32_t abx_box_open(abx_ctx *ctx, const char *name, abx_box **out);
ABX_API int32_t abx_box_listen(abx_box *box, abx_event_cb callback, void *user);
ABX_API const char *abx_box_name(const abx_box *box);
/* Releases the handle. A box that this handle started is stopped, and kept or discarded. Events go
 * on until ABX_EVENT_CLOSED; until that callback returns, a use of the handle gives ABX_ESTALE. */
ABX_API void abx_box_close(abx_box *box);

/* Done when the box runs; fails with the reason when it cannot. Result: as abx_box_inspect(). */
ABX_API int32_t abx_box_ready(abx_box *box, abx_op **out);
/* Result: name, id, state ("starting", "running", "stopping", "stopped"), folder, created, pid
 * (of its owner), machine (vmm, accel, pid, landlock), log (the audit log's path), settings (the
 * merged policy), main (tty; while a main command runs), resumed (whether it runs on from captured
 * memory), forked_from (a name), and once stopped, ended ("stopped",
 * "deadline", "failed", "crashed") with error.
 */
ABX_API int32_t abx_box_inspect(abx_box *box, abx_op **out);
/* Ends its processes, flushes its disks and ends the VM. */
ABX_API int32_t abx_box_stop(abx_box *box, abx_op **out);
/* Stops and deletes it. ABX_EUNSAVED, with what would be lost, while it has unexported work.
 * Options: force (also if its holder does not answer); recoverable (if it may hold anything new,
 * keep it for abx_recover(): for a week, while there is room); keep_leftovers (the same, but only
 * if it has leftovers); dry_run (only check). Result: recoverable (whether it was kept so);
 * leftovers (the paths of what else it had made: ignored files, and things outside the workspace).
 */
ABX_API int32_t abx_box_remove(abx_box *box, const abx_value *options, abx_op **out);

/* Runs a command, or with argc 0 the policy's `command`, else a shell.
 * Options: env (a map), cwd, user, stdin (true: feed it with abx_op_write()), tty, rows, columns,
 * timeout_ms (ends its whole process tree), entrypoint (true: as `docker run` would, behind the
 * image's ENTRYPOINT, and with its CMD before the shell), main (true: the box's one main command,
 * which others can join with abx_box_attach()).
 * Result: status (as a shell gives it: 124 at the deadline, 126, 127, 128 + signal), ended
 * ("exit", "signal", "deadline", "not_started"), signal, error. */
ABX_API int32_t abx_box_exec(abx_box *box, const char *const *argv, size_t argc,
                             const abx_value *options, abx_op **out);
/* Joins the main command, whose input, output and result this operation then shares. The command is
 * cancelled only with the last operation on it. ABX_ENOENT if none is running.
 * Options: replay (if it has a terminal, first yield what redraws that). */
ABX_API int32_t abx_box_attach(abx_box *box, const abx_value *options, abx_op **out);
/* A guest file, as the box's user, relative to the workspace. Reading yields ABX_EVENT_STDOUT.
 * Writing replaces the file with the operation's input. Options: user; for writing, mode; sparse
 * (true: the bytes go as records, each a big-endian u32 length, a u8 kind and that many bytes. Kind
 * 1 has up to 256 KiB of data, 64 the u64 length of a hole, and 0 is the end). */
ABX_API int32_t abx_box_read(abx_box *box, const char *path, const abx_value *options,
                             abx_op **out);
ABX_API int32_t abx_box_write(abx_box *box, const char *path, const abx_value *options,
                              abx_op **out);

/* ---- Snapshots and forks (docs/guides/snapshots.md) ------------------------------------------ */

/* Saves the box's disks, and if it is running its memory too; it then runs on.
 * Options: tag (default: the next number), replace (one of that tag).
 * Result: tag, created (seconds since 1970), size (bytes), memory (whether it holds that). */
ABX_API int32_t abx_box_snapshot(abx_box *box, const abx_value *options, abx_op **out);
/* Result: a list of the same, oldest first; one that cannot be read has an `error`.
 * Options: remove (a tag). */
ABX_API int32_t abx_box_snapshots(abx_box *box, const abx_value *options, abx_op **out);
/* Takes the box back to a snapshot: a running one at once, and a stopped one for its next start.
 * ABX_EUNSAVED while that would lose unexported work, and ABX_EPROTO if the snapshot is damaged;
 * the box is then as it was. Options: force. Result: as abx_box_inspect(). */
ABX_API int32_t abx_box_restore(abx_box *box, const char *tag, const abx_value *options,
                                abx_op **out);
/* As abx_box_start(), but the new box begins as a copy of `box`, with its processes running. `box`
 * may be closed at once. With a NULL `config` the fork has the policy of `box`.
 * Options: those of abx_box_start() but for login; snapshot (a tag: copy that, and not the box as
 * it is now); inherit (`config` adds to the policy of `box`, instead of replacing it). */
ABX_API int32_t abx_box_fork(abx_box *box, const abx_config *config, const abx_value *options,
                             abx_box **out);

/* ---- Questions ------------------------------------------------------------------------------- */

/* A question pauses one action of the guest. Its value has `hook` (the hook's name, or "ask" when
 * the verdict was to ask), `default` (the rules' verdict) and the fields that a Lua hook sees.
 * Answer in the callback or later. Silence denies. ABX_ESTALE when it is gone. */
enum { ABX_DENY = 0, ABX_ALLOW = 1, ABX_ASK = 2, ABX_PASS = 3 /* leave it to the rules */ };

/* Options: reason; set_headers (a map; false removes one); respond (status, headers, body);
 * read_only (allow an unnamed host's connection only GET and HEAD). An "ask" has `read_only` when a
 * package manager's profile wants that answer, and `setup` when it comes from the set-up. */
ABX_API int32_t abx_box_decide(abx_box *box, uint64_t question, uint32_t verdict,
                               const abx_value *options);
/* Result: the questions that wait for the user, each with its `id` and the `count` of like ones
 * that its answer settles. A listener only hears of those that are asked after it came. */
ABX_API int32_t abx_box_questions(abx_box *box, abx_op **out);
/* Yields the body of the request, or the content of the file, that a question is about.
 * Result: whole (whether that was all of it). */
ABX_API int32_t abx_box_question_body(abx_box *box, uint64_t question, uint64_t max, abx_op **out);

/* ---- The network of a running box ------------------------------------------------------------ */

/* `rule` is in string form, with "=ADDRESS:PORT" for `to`. Denying closes open connections.
 * Options: save (remember it for the project); setup (it is for the set-up's policy, not the box's
 * own); for allowing, read_only (only GET and HEAD, with no body; the result then has `wider_rule`
 * if another rule still allows more). */
ABX_API int32_t abx_box_allow(abx_box *box, const char *rule, const abx_value *options,
                              abx_op **out);
ABX_API int32_t abx_box_deny(abx_box *box, const char *rule, const abx_value *options,
                             abx_op **out);
/* Options: add or remove ("[HOST_PORT:]PORT"). Result: a list of {host_port, port}. */
ABX_API int32_t abx_box_ports(abx_box *box, const abx_value *options, abx_op **out);
/* Gives a secret of the policy a new value. */
ABX_API int32_t abx_box_set_secret(abx_box *box, const char *name, const char *value, abx_op **out);

/* ---- Changes (docs/guides/changes.md lists their options and results) ------------------------ */

/* Freezes what differs in the workspace as a set, or gives a set that was frozen before. */
ABX_API int32_t abx_box_changes(abx_box *box, const abx_value *options, abx_op **out);
/* Yields a set as a patch for `git apply`. */
ABX_API int32_t abx_box_patch(abx_box *box, const abx_value *options, abx_op **out);
/* Yields one file of a set, as it was or as it is now. */
ABX_API int32_t abx_box_content(abx_box *box, const abx_value *options, abx_op **out);
/* Applies a set to the workspace on the host, less what is held back. */
ABX_API int32_t abx_box_export(abx_box *box, const abx_value *options, abx_op **out);
/* Brings the guest's commits onto a new branch. */
ABX_API int32_t abx_box_export_branch(abx_box *box, const abx_value *options, abx_op **out);
/* Sends the user's edits into the box. */
ABX_API int32_t abx_box_refresh(abx_box *box, const abx_value *options, abx_op **out);
/* Copies one guest file to the host, if on_export lets it. */
ABX_API int32_t abx_box_copy_out(abx_box *box, const abx_value *options, abx_op **out);
/* Takes back a folder's last export. */
ABX_API int32_t abx_undo(abx_ctx *ctx, const abx_value *options, abx_op **out);

/* ---- Images ---------------------------------------------------------------------------------- */

/* Pulls an image, with the roots and the proxy of `config`. Options: name. Result: name, id. */
ABX_API int32_t abx_pull(abx_ctx *ctx, const abx_config *config, const abx_value *options,
                         abx_op **out);
/* Builds a Dockerfile, with each RUN in a box that has the network and the secrets of `config`.
 * Steps arrive as notices with the topic "build", and their lines of output with "build_output".
 * Options: context (a folder), dockerfile, tags (a list), args (a map), target, no_cache, quiet (no
 * output, but the end of a failed step's in the error). Result: id, tags. */
ABX_API int32_t abx_build(abx_ctx *ctx, const abx_config *config, const abx_value *options,
                          abx_op **out);
/* Stores an OCI layout or a `docker save` archive. Options: path, name. Result: name, id. */
ABX_API int32_t abx_import(abx_ctx *ctx, const abx_value *options, abx_op **out);
/* Result: a list of {name, id, added, size, layers}. Options: remove (a name, to forget). */
ABX_API int32_t abx_images(abx_ctx *ctx, const abx_value *options, abx_op **out);
/* Deletes what nothing needs (docs/reference/image-store.md). Options: dry_run; older_than_ms (only
 * what is older, in place of the 30 days that logs and journals get); builds, cache (empty the
 * build cache, or the templates and set-ups, too); work (also recoverable boxes, and the volumes of
 * folders that are gone). Result: freed (bytes), logs (a count of files), and the lists of {kind,
 * name, size} `deleted` and `held_back` (what only `work` deletes). */
ABX_API int32_t abx_prune(abx_ctx *ctx, const abx_value *options, abx_op **out);
/* Result: size and reclaimable (bytes), folders (data, cache, config), and kinds, a list of {kind,
 * size, reclaimable, how (a command)}. It has no options yet. */
ABX_API int32_t abx_disk_usage(abx_ctx *ctx, const abx_value *options, abx_op **out);

/* ---- Without a box --------------------------------------------------------------------------- */

/* Result: a list of what abx_box_inspect() gives, with `stalled` where the owner is suspended.
 * Options: removed (the recoverable ones, oldest first, with size, removed_ms and expires). */
ABX_API int32_t abx_list(abx_ctx *ctx, const abx_value *options, abx_op **out);
/* Brings back the newest recoverable box called `name`. Here and in the next three, a box's id, or
 * four digits or more of its start, may stand for the name. If its name is taken, it gets a number.
 * Result: as abx_box_inspect(). */
ABX_API int32_t abx_recover(abx_ctx *ctx, const char *name, abx_op **out);
/* Deletes each recoverable box called `name`. */
ABX_API int32_t abx_discard(abx_ctx *ctx, const char *name, abx_op **out);
/* Result: a list of {name, id, path, started, folder, changed_ms}, the last written last.
 * Options: name (only the logs of boxes called that). */
ABX_API int32_t abx_audit_logs(abx_ctx *ctx, const abx_value *options, abx_op **out);
/* Result: path, of the audit log of the newest box called `name`, even a removed one. */
ABX_API int32_t abx_audit_log(abx_ctx *ctx, const char *name, abx_op **out);
/* Result: a list of {name, status ("ok", "warning", "error"), detail, fix} about this host.
 * Options: prepare (also get the kernel and build the default template), kernel. */
ABX_API int32_t abx_doctor(abx_ctx *ctx, const abx_value *options, abx_op **out);
/* Lists volumes, or removes one. Options: remove (a name), folder. */
ABX_API int32_t abx_volumes(abx_ctx *ctx, const abx_value *options, abx_op **out);
/* Lists the stored logins, without their tokens: name, hosts, created_ms, expires_ms (since 1970)
 * and problem. Options: remove (a name). */
ABX_API int32_t abx_logins(abx_ctx *ctx, const abx_value *options, abx_op **out);
/* Records that the user trusts a policy file as it is now. Options: path, revoke, sha256 (refuse
 * if its content is any other), dry_run (record nothing, and give its sha256 and source, whether it
 * is trusted, and the `previous` source that was), image (trust it only as a devcontainer.json,
 * Dockerfile or .dockerignore; abx_explain() marks those with `image` in `untrusted`). */
ABX_API int32_t abx_trust(abx_ctx *ctx, const abx_value *options, abx_op **out);
/* Some things go into a project's boxes only if the user says so, such as a token that git tracks.
 * An open question counts as a no, and arrives as a notice with the topic "approval" and a map
 * `approval`: id, folder, question, waits (see await_approval). This lists them, or answers one.
 * Options: folder (the workspace; required); id and approved. Result: a list of {id, question,
 * approved (once it is answered)}. */
ABX_API int32_t abx_approvals(abx_ctx *ctx, const abx_value *options, abx_op **out);
/* Remembers a rule for a project, as `save` does for a box's. Running boxes do not get it.
 * Options: folder and rule, both required; deny; setup; read_only. */
ABX_API int32_t abx_save_rule(abx_ctx *ctx, const abx_value *options, abx_op **out);
/* The verdict on a URL. Options: url, method. Result: verdict, rule, reason.
 * With the option `requests`, a list of such options, the result is a list of such results. */
ABX_API int32_t abx_check(abx_ctx *ctx, const abx_config *config, const abx_value *options,
                          abx_op **out);
/* Result: settings (the merged policy), and each grant with where it came from. Options:
 * untrusted (also read a policy that has not been trusted). */
ABX_API int32_t abx_explain(abx_ctx *ctx, const abx_config *config, const abx_value *options,
                            abx_op **out);
/* Result: a list of the built-in profiles and the user's. */
ABX_API int32_t abx_profiles(abx_ctx *ctx, const abx_value *options, abx_op **out);

#ifdef __cplusplus
}
#endif
#endif
