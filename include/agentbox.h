/* agentbox.h: run untrusted programs in microVMs ("boxes") under a policy.
 *
 * This header is the whole public ABI and its reference manual.
 *
 * Errors     A call that returns int32_t gives 0 or more on success and a negative ABX_E* code on
 *            failure. The message is on the handle: abx_ctx_error() or abx_op_error(). A call that
 *            has no context has only a code, but see abx_value_error() and abx_config_error().
 * Threads    A context, with its boxes and operations, belongs to one thread at a time. Only
 *            abx_ctx_wake() may be called from another. A process may have many contexts. A value
 *            or a configuration belongs to no context, and to one thread at a time.
 * Ownership  Arguments are copied unless a comment says that they are taken. A handle returned
 *            through `out` is yours to release; after a failure it is NULL. A returned char * is
 *            yours for abx_free(), and an abx_value * for abx_value_free(). A returned const
 *            pointer is borrowed from what you asked, until that is changed or released. Whatever
 *            releases accepts NULL.
 * Callbacks  They run only from the loop, never inside the call that caused them. They may call
 *            anything here but abx_ctx_run(), abx_op_wait(), abx_box_run() and abx_ctx_free(), and
 *            must not throw or longjmp.
 * Options    `options` is NULL or a map. Each function lists its keys as "name: type". The types
 *            are bool, int, string (without NUL), bytes (any string), list (of strings), array (a
 *            list of other values) and map. A ! after the type marks a required key. A key that
 *            this version does not know is an error, since it might have been a restriction.
 * Results    A result is a map unless a comment says otherwise, and ? marks a key that may be
 *            absent. Results and events may gain keys. Paths may hold any bytes.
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
/* Short for those two with a new item. A NULL `text` gives ABX_EINVAL. */
ABX_API int32_t abx_value_set_bool(abx_value *map, const char *key, int32_t truth);
ABX_API int32_t abx_value_set_int(abx_value *map, const char *key, int64_t number);
ABX_API int32_t abx_value_set_float(abx_value *map, const char *key, double number);
ABX_API int32_t abx_value_set_string(abx_value *map, const char *key, const char *text);
ABX_API int32_t abx_value_set_bytes(abx_value *map, const char *key, const void *data, size_t len);
ABX_API int32_t abx_value_append_string(abx_value *list, const char *text);

/* Checked readers of a map's member. They give ABX_ENOENT if it is absent or null, and ABX_EINVAL
 * if it is of another kind, or if `map` is not a map or is a failed value. A failure leaves the
 * output as it was, so it may hold a default. Pointers are borrowed from the map. */
ABX_API int32_t abx_value_get_bool(const abx_value *map, const char *key, int32_t *truth);
ABX_API int32_t abx_value_get_int(const abx_value *map, const char *key, int64_t *number);
/* This one also accepts a whole number. */
ABX_API int32_t abx_value_get_float(const abx_value *map, const char *key, double *number);
/* A string that holds a NUL gives ABX_EINVAL, since C would read only a part of it. */
ABX_API int32_t abx_value_get_string(const abx_value *map, const char *key, const char **text);
ABX_API int32_t abx_value_get_bytes(const abx_value *map, const char *key, const char **data,
                                    size_t *len);
ABX_API int32_t abx_value_get_list(const abx_value *map, const char *key, const abx_value **list);
ABX_API int32_t abx_value_get_map(const abx_value *map, const char *key, const abx_value **inner);

/* Unchecked readers accept NULL or a value of another kind, and then give NULL or 0. */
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
/* Malformed JSON, or a map with a key twice, gives a failed value that reads as null, and
 * abx_value_error() says what is wrong and on which line. */
ABX_API abx_value *abx_value_from_json(const char *text, size_t len);

/* ---- Contexts -------------------------------------------------------------------------------- */

/* `uv_loop` is NULL for a private loop, or a uv_loop_t * of the libuv that this library links.
 * Options:
 *   home: string  a folder for all state (default: $AGENTBOX_HOME, else the XDG folders) */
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
/* ABX_EAGAIN until it is done. A command that ran gives 0 here, whatever its exit status. */
ABX_API int32_t abx_op_status(const abx_op *op);
/* The exit status of a command, from 0 to 255, as a shell gives it. Anything else is negative: the
 * operation's failure, ABX_EAGAIN until it is done, or ABX_EINVAL if it did not run a command. So
 * 0 always means that a command ran and succeeded. */
ABX_API int32_t abx_op_exit_status(const abx_op *op);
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
/* Why the first call that failed on `config` did so, or NULL if none has. */
ABX_API const char *abx_config_error(const abx_config *config);
/* One key in text form: ("memory", "2G"), ("workspace.path", "."), ("env.CI", "1"). For a list,
 * such as "allow", it appends. A key that a policy does not have gives ABX_EPOLICY at once. The
 * text is checked when the configuration is used. */
ABX_API int32_t abx_config_set(abx_config *config, const char *key, const char *text);
/* A map shaped like a policy's table. A positional item beside named ones has the key "1".
 * `origin` names the layer in messages. */
ABX_API int32_t abx_config_add(abx_config *config, const char *origin, const abx_value *table);
ABX_API int32_t abx_config_add_lua(abx_config *config, const char *origin, const char *source,
                                   size_t len);
ABX_API int32_t abx_config_add_file(abx_config *config, const char *path);
/* The layers that the command line starts with: the user's `default` profile, the project's
 * policy and its saved rules.
 * Options:
 *   policy: string           a file in place of agentbox.lua
 *   no_project_policy: bool  leave out the project's policy
 *   use: array               profiles, which go before the project's policy */
ABX_API int32_t abx_config_add_project(abx_config *config, const char *folder,
                                       const abx_value *options);
/* Makes the box's listener a hook: "on_dns", "on_connect", "on_request", "on_response" or
 * "on_export". Each call of it arrives as ABX_EVENT_QUESTION. */
ABX_API int32_t abx_config_add_hook(abx_config *config, const char *hook);

/* ---- Boxes ----------------------------------------------------------------------------------- */

/* Starts a box that this process owns. Operations may follow at once; they wait for it. With a
 * NULL `config`, the stopped box `name` starts as it was last configured.
 * Options:
 *   name: string                 keep the box under this name; an existing one of the same
 *                                folder is resumed
 *   new: bool                    refuse to resume
 *   name_hint: string            without a name: call it this, or this with a number
 *   keep: bool                   whether closing keeps the box (default: whether it has a name)
 *   dedicated: bool              this process exists only for this box, so a forced removal may
 *                                kill it if it does not answer
 *   folder: string               the project that it belongs to (default: its workspace)
 *   allow_broad_workspace: bool  accept / or the home folder as the workspace
 *   await_approval: bool         a question of abx_approvals() holds the start until it is
 *                                answered
 *   audit: string                a file that gets a copy of the audit log
 *   pcap: string                 a file that gets the guest's network frames
 *   sync: bool                   exchange edits with the workspace continuously
 *   learn: bool                  for this start, allow the public hosts that no rule or secret
 *                                names
 *   vmm: string                  "cloud-hypervisor", "firecracker" or "qemu" (default:
 *                                $AGENTBOX_VMM, else the first of these that works)
 *   accel: string                "kvm" or "tcg" (default: $AGENTBOX_ACCEL, else the best that
 *                                works)
 *   require_jail: bool           refuse to start where the host lacks a layer of the VMM's jail
 *   kernel: string               a kernel image to boot (default: $AGENTBOX_KERNEL, else the
 *                                distribution's)
 *   login: string                let this box, a fresh one with no workspace, sign in to this
 *                                one of the policy's `logins`
 *   hang_timeout_ms: int         how long a guest may be silent (default:
 *                                $AGENTBOX_HANG_TIMEOUT_MS, else 60000) */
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
 * Options:
 *   force: bool           remove it despite that, and also if its holder does not answer
 *   recoverable: bool     if it may hold anything new, keep it for abx_recover(): for a week,
 *                         while there is room
 *   keep_leftovers: bool  the same, but only if it has leftovers
 *   dry_run: bool         only check
 * Result: recoverable (whether it was kept so), leftovers (the paths of what else it had made:
 * ignored files, and things outside the workspace). */
ABX_API int32_t abx_box_remove(abx_box *box, const abx_value *options, abx_op **out);

/* Runs a command, or with argc 0 the policy's `command`, else a shell. By name, its words are
 * the list `argv`.
 * Options:
 *   env: map          variables, as strings
 *   cwd: string       the working folder
 *   user: string      run it as this user
 *   stdin: bool       feed it with abx_op_write()
 *   tty: bool         give it a terminal
 *   rows: int         the terminal's height
 *   columns: int      the terminal's width
 *   timeout_ms: int   end its whole process tree after this long
 *   entrypoint: bool  run it as `docker run` would: behind the image's ENTRYPOINT, and with its
 *                     CMD before the shell
 *   main: bool        it is the box's one main command, which others can join with
 *                     abx_box_attach()
 *   job_control: bool  with `tty`, Ctrl-Z can stop it. That arrives as a notice with the topic
 *                      "suspended", and SIGCONT lets it go on
 * Result: status (as a shell gives it: 124 at the deadline, 125 to 127 if it did not start, 128 +
 * signal; read it with abx_op_exit_status()), ended ("exit", "signal", "deadline", "not_started"),
 * signal?, error?, oom_killed? (a process in the box was killed for lack of memory meanwhile; a
 * notice with the topic "memory" names it). */
ABX_API int32_t abx_box_exec(abx_box *box, const char *const *argv, size_t argc,
                             const abx_value *options, abx_op **out);

/* How a command ended. ABX_ENDED_FAILED means that the call failed, so nothing is known of it. */
enum {
  ABX_ENDED_FAILED = 0,
  ABX_ENDED_EXIT = 1,
  ABX_ENDED_SIGNAL = 2,
  ABX_ENDED_DEADLINE = 3,
  ABX_ENDED_NOT_STARTED = 4
};

/* Begin with ABX_RUN_RESULT_INIT; a zeroed result gets only a `status`, of ABX_EINVAL. It grows
 * only at the end, and the library writes no more than `size` bytes. The strings are never NULL,
 * have a NUL after them, and last until abx_run_result_free(). */
typedef struct abx_run_result {
  uint32_t size;
  int32_t status; /* as abx_op_exit_status() */
  uint32_t ended; /* ABX_ENDED_* */
  int32_t signal_number;
  const char *out; /* what it wrote to stdout, also before a failure */
  size_t out_len;
  const char *err; /* the same for stderr */
  size_t err_len;
  const char *error; /* why the call failed or the command did not start; else "" */
  void *storage;     /* the library's own */
} abx_run_result;

#define ABX_RUN_RESULT_INIT \
  { sizeof(abx_run_result), ABX_EAGAIN, ABX_ENDED_FAILED, 0, "", 0, "", 0, "", NULL }

/* Runs a command as abx_box_exec() does, waits on a private loop, and gives what
 * abx_op_exit_status() would. `result` may be NULL. It does not depend on the box or the context;
 * free it whether or not the call succeeds, and before you use it again. The options are those of
 * abx_box_exec(), but for stdin, which is the command's whole input, as bytes. */
ABX_API int32_t abx_box_run(abx_box *box, const char *const *argv, size_t argc,
                            const abx_value *options, abx_run_result *result);
ABX_API void abx_run_result_free(abx_run_result *result);

/* Joins the main command, whose input, output and result this operation then shares. The command
 * is cancelled only with the last operation on it. ABX_ENOENT if none is running.
 * Options:
 *   replay: bool  if it has a terminal, first yield what redraws that */
ABX_API int32_t abx_box_attach(abx_box *box, const abx_value *options, abx_op **out);
/* Yields a guest file as ABX_EVENT_STDOUT. A relative path starts at the workspace.
 * Options:
 *   user: string  read it as this user, and not as the box's
 *   sparse: bool  the bytes go as records, each a big-endian u32 length, a u8 kind and that many
 *                 bytes. Kind 1 has up to 256 KiB of data, 64 the u64 length of a hole, and 0 is
 *                 the end */
ABX_API int32_t abx_box_read(abx_box *box, const char *path, const abx_value *options,
                             abx_op **out);
/* Replaces a guest file with the operation's input.
 * Options:
 *   user: string  write it as this user, and not as the box's
 *   mode: int     its permission bits
 *   sparse: bool  the input is in records, as for abx_box_read() */
ABX_API int32_t abx_box_write(abx_box *box, const char *path, const abx_value *options,
                              abx_op **out);

/* ---- Snapshots and forks (docs/guides/snapshots.md) ------------------------------------------ */

/* Saves the box's disks, and if it is running its memory too; it then runs on.
 * Options:
 *   tag: string    its name (default: the next number)
 *   replace: bool  replace a snapshot that has this tag
 * Result: tag, created (seconds since 1970), size (bytes), memory (whether it holds that). */
ABX_API int32_t abx_box_snapshot(abx_box *box, const abx_value *options, abx_op **out);
/* Lists the snapshots, oldest first.
 * Options:
 *   remove: string  first do abx_box_remove_snapshot() with this tag
 * Result: a list of what abx_box_snapshot() gives; one that cannot be read has an `error`. */
ABX_API int32_t abx_box_snapshots(abx_box *box, const abx_value *options, abx_op **out);
/* Deletes one. Result: as abx_box_snapshots(). */
ABX_API int32_t abx_box_remove_snapshot(abx_box *box, const char *tag, abx_op **out);
/* Takes the box back to a snapshot: a running one at once, and a stopped one for its next start.
 * ABX_EUNSAVED while that would lose unexported work, and ABX_EPROTO if the snapshot is damaged;
 * the box is then as it was.
 * Options:
 *   force: bool  go back even if work is lost
 * Result: as abx_box_inspect(). */
ABX_API int32_t abx_box_restore(abx_box *box, const char *tag, const abx_value *options,
                                abx_op **out);
/* Starts a box that begins as a copy of `box`, with its processes running. `box` may be closed
 * at once. With a NULL `config` the fork has the policy of `box`. It has the options of
 * abx_box_start() but for login, and two of its own.
 * Options:
 *   snapshot: string  copy the snapshot with this tag, and not the box as it is now
 *   inherit: bool     `config` adds to the policy of `box`, instead of replacing it */
ABX_API int32_t abx_box_fork(abx_box *box, const abx_config *config, const abx_value *options,
                             abx_box **out);
/* For a program that keeps a function for each hook: whether a fork inherits the policy of its
 * source, and with it those functions. It gives 1 or 0, to pass on as the option `inherit`. A hook
 * of the source may be a restriction, so a fork that inherits cannot have one of the same name;
 * that gives ABX_EPOLICY. A fork that is given `image`, `workspace`, `project`, `policy` or `lua`
 * may be meant to have that policy alone, so without `inherit` it gives ABX_EINVAL. After a
 * failure,
 * `*problem` says why, and is yours for abx_free().
 * Options:
 *   inherit: bool       what the user asked for (default: true)
 *   keys: list          the keys of a policy that the fork was given, with `project`, `policy` or
 *                       `lua` for a project's layers, a file or Lua source
 *   hooks: list         the names of the hooks that the fork was given
 *   source_hooks: list  the names of its source's hooks */
ABX_API int32_t abx_fork_inherits(const abx_value *options, char **problem);

/* ---- Questions ------------------------------------------------------------------------------- */

/* A question pauses one action of the guest. Its value has `hook` (the hook's name, or "ask" when
 * the verdict was to ask), `default` (the rules' verdict) and the fields that a Lua hook sees.
 * Answer in the callback or later. Silence denies. ABX_ESTALE when it is gone. */
enum { ABX_DENY = 0, ABX_ALLOW = 1, ABX_ASK = 2, ABX_PASS = 3 /* leave it to the rules */ };

/* Readers of a question's value, from an event or from abx_box_questions(). Text is borrowed from
 * it, and is "" where this kind of question has none. All but the first two are the guest's. */
ABX_API const char *abx_question_hook(const abx_value *question); /* "on_dns" and so on, or "ask" */
/* What it is about: "dns", "connect", "request", "response" or "export". */
ABX_API const char *abx_question_kind(const abx_value *question);
/* The name that is looked up or connected to, or the address if the guest used no name. */
ABX_API const char *abx_question_host(const abx_value *question);
ABX_API const char *abx_question_method(const abx_value *question);
/* A request's path without its query, or the path of a file to export. */
ABX_API const char *abx_question_path(const abx_value *question);
/* A header of the request, by its name in any letter case. NULL if it is absent. */
ABX_API const char *abx_question_header(const abx_value *question, const char *name);
/* ABX_ENOENT if this kind of question has no port. */
ABX_API int32_t abx_question_port(const abx_value *question);
/* The rules' verdict: ABX_ALLOW, ABX_ASK, or ABX_DENY, which it also gives for a non-question. */
ABX_API uint32_t abx_question_default(const abx_value *question);

/* Answers a question. An "ask" has `read_only` when a package manager's profile wants that
 * answer, and `setup` when it comes from the set-up.
 * Options:
 *   reason: bytes     why; the guest may read it
 *   set_headers: map  headers to replace, as strings; false removes one
 *   respond: map      a reply in place of the server's: status (int), headers (map), body
 *                     (bytes)
 *   read_only: bool   allow only GET and HEAD on a connection to a host that no rule names */
ABX_API int32_t abx_box_decide(abx_box *box, uint64_t question, uint32_t verdict,
                               const abx_value *options);
/* Result: the questions that wait for the user, each with its `id` and the `count` of like ones
 * that its answer settles. A listener only hears of those that are asked after it came. */
ABX_API int32_t abx_box_questions(abx_box *box, abx_op **out);
/* Yields the body of the request, or the content of the file, that a question is about.
 * Result: whole (whether that was all of it). */
ABX_API int32_t abx_box_question_body(abx_box *box, uint64_t question, uint64_t max, abx_op **out);

/* ---- The network of a running box ------------------------------------------------------------ */

/* Adds a rule, in string form, with "=ADDRESS:PORT" for `to`.
 * Options:
 *   save: bool       remember it for the project
 *   setup: bool      it is for the set-up's policy, and not the box's own
 *   read_only: bool  allow only GET and HEAD, with no body
 * Result: wider_rule? (with read_only: another rule that still allows more). */
ABX_API int32_t abx_box_allow(abx_box *box, const char *rule, const abx_value *options,
                              abx_op **out);
/* Adds a rule that denies, and closes the open connections that it covers.
 * Options:
 *   save: bool   remember it for the project
 *   setup: bool  it is for the set-up's policy, and not the box's own */
ABX_API int32_t abx_box_deny(abx_box *box, const char *rule, const abx_value *options,
                             abx_op **out);
/* Lists the published ports.
 * Options:
 *   add: string     first do abx_box_add_port() with this
 *   remove: string  first do abx_box_remove_port() with this
 * Result: a list of {host_port, port}. */
ABX_API int32_t abx_box_ports(abx_box *box, const abx_value *options, abx_op **out);
/* Publishes a port, given as "[HOST_PORT:]PORT". Result: as abx_box_ports(). */
ABX_API int32_t abx_box_add_port(abx_box *box, const char *port, abx_op **out);
/* Stops publishing one. Result: as abx_box_ports(). */
ABX_API int32_t abx_box_remove_port(abx_box *box, const char *port, abx_op **out);
/* Gives a secret of the policy a new value. */
ABX_API int32_t abx_box_set_secret(abx_box *box, const char *name, const char *value, abx_op **out);

/* ---- Changes (docs/guides/changes.md) -------------------------------------------------------- */

/* Freezes what differs in the workspace as a set, or gives a set that was frozen before.
 * Options:
 *   set: string  give the set with this id
 *   paths: list  only these files and folders
 *   check: bool  run on_export on each file
 *   shown: bool  make it the set that abx_box_export() applies by default
 * Result: set (its id), folder (the workspace), added and removed (totals of lines), risky,
 * conflicts and held (totals of files), notes (a list of {path, text} about repositories, and
 * about what the box's own .gitignore files hide), refs (those with commits that the host lacks,
 * each as {repository, ref, id, commits, more, branch?, command?}: `commits` has {id, subject},
 * newest first, `more` says that there are others, and `command` exports them to `branch`),
 * unchecked? (`check` was asked for, but the
 * policy does not load), and files, a list in order of path.
 * Each file has: path, old_path?, set, change ("added", "modified", "deleted", "renamed" or
 * "mode"), type ("file" or "link"), mode? and old_mode? ("100644", "100755" or "120000"), size
 * and old_size (bytes), binary, added and removed (lines), hunks (a count), risks (a list of
 * reasons), denied? (the reason of on_export), conflict, conflict_reason? and merge (what an
 * export would meet on the host now), and exported (it has been taken since the set was frozen). */
ABX_API int32_t abx_box_changes(abx_box *box, const abx_value *options, abx_op **out);
/* Yields a set as a patch for `git apply`.
 * Options:
 *   set: string         the set (default: a fresh one)
 *   paths: list         only these files and folders
 *   files: list         only the files with exactly these names
 *   allowed_only: bool  leave out what on_export denies; it fails if the policy does not load
 *   brief: bool         leave out binary content, for reading
 * Result: set, withheld (like `held` of abx_box_export()). */
ABX_API int32_t abx_box_patch(abx_box *box, const abx_value *options, abx_op **out);
/* Yields one file of a set.
 * Options:
 *   set: string!   the set
 *   path: string!  the file
 *   side: string   "new" (the default), "old", or "host" for the file as it is there now
 * Result: exists, size. */
ABX_API int32_t abx_box_content(abx_box *box, const abx_value *options, abx_op **out);
/* Applies a set to the workspace on the host. It succeeds even when it holds files back, so look
 * at `held`.
 * Options:
 *   set: string      the set (default: the one that was last shown, while it has more to give;
 *                    else a fresh one)
 *   latest: bool     freeze a fresh set
 *   paths: list      only these files and folders; an empty list selects nothing
 *   files: list      only the files with exactly these names
 *   hunks: array     a list of {path, take}, where `take` lists hunks of the patch by number,
 *                    from 1; it needs `set`
 *   risky: list      take these files and folders despite their risks
 *   overwrite: list  in a conflict here, take the box's version
 *   dry_run: bool    change nothing
 * Result: set, patch? (the saved patch, if the host changed), applied (a list of {path,
 * old_path?, change, merged, partial}), held (a list of {path, change, why, reason}, where `why`
 * is "risk", "conflict", "policy" or "stale"), left (how many files were not selected, or only
 * in part), newer (how many changes the box has made since the set), newer_error? (why that is
 * unknown). */
ABX_API int32_t abx_box_export(abx_box *box, const abx_value *options, abx_op **out);
/* Brings the guest's commits onto a new branch, or fast-forwards one that this box made. If
 * anything is held back, no branch changes.
 * Options:
 *   branch: string!     the branch on the host
 *   ref: string         the branch in the guest, or a commit's whole id (default: HEAD)
 *   repository: string  a folder of the workspace, or "." for its top (default: each repository
 *                       that has new commits)
 *   risky: list         take these files and folders despite their risks
 *   force: bool         replace the branch if the commits no longer continue it
 *   sign: bool          sign the commits with the user's own git
 *   dry_run: bool       change nothing
 *   patches: bool       give each commit's patch as output, in their order
 * Result: branch, commits (a count), repositories (a list of {path, id, old_id?, replaced,
 * commits}), held (as for abx_box_export()), should_sign (the user signs their commits, and these
 * are unsigned). Each commit has id, source (its id in the box) and subject, and with `patches`
 * also author, message, paths and patch_size (bytes). */
ABX_API int32_t abx_box_export_branch(abx_box *box, const abx_value *options, abx_op **out);
/* Sends the user's edits, commits and refs into the box. It has no options yet.
 * Result: sent (a list of {path, change, merged}), conflicts (a list of {path, reason}), and
 * repositories, a list of those with news. Each has path, commits, refs and settings (how many
 * were sent), state ("current", "diverged", "blocked" or "paused"), waiting (how many files wait
 * for a merge in the box) and note? (a sentence for the user). */
ABX_API int32_t abx_box_refresh(abx_box *box, const abx_value *options, abx_op **out);
/* Tells the box where its workspace's folder has moved to. Open the box again to load its policy
 * from there.
 * Options:
 *   folder: string!  an absolute path
 * Result: moved (false if the box had that folder already). */
ABX_API int32_t abx_box_set_folder(abx_box *box, const abx_value *options, abx_op **out);
/* Copies one guest file to the host. ABX_EPOLICY when it is held back. Risks go by where the
 * file lands. on_export sees its guest path, relative to the workspace if it is inside.
 * Options:
 *   path: string!    the file in the guest
 *   to: string!      an absolute file or folder on the host
 *   user: string     read it as this user
 *   overwrite: bool  replace a file that is there
 *   risky: bool      take it despite its risks
 * Result: to, size. */
ABX_API int32_t abx_box_copy_out(abx_box *box, const abx_value *options, abx_op **out);
/* Takes back a folder's last export. ABX_ENOENT when there is none, and ABX_ESTALE if a file has
 * been edited since.
 * Options:
 *   folder: string     the workspace (default: the current folder)
 *   skip_edited: bool  leave the files that were edited since, and take back the rest
 *   dry_run: bool      change nothing
 *   list: bool         only list the exports, newest first, each with the result's keys up to
 *                      `branches`
 * Result: box, time (seconds since 1970), patch (null once it has been deleted), sync, files (a
 * list of {path, change}, as exported), branches (a list of {branch, path, id, old_id}), skipped,
 * remaining. */
ABX_API int32_t abx_undo(abx_ctx *ctx, const abx_value *options, abx_op **out);

/* ---- Images ---------------------------------------------------------------------------------- */

/* Pulls an image, with the roots and the proxy of `config`.
 * Options:
 *   name: string!  the image
 * Result: name, id. */
ABX_API int32_t abx_pull(abx_ctx *ctx, const abx_config *config, const abx_value *options,
                         abx_op **out);
/* Builds a Dockerfile, with each RUN in a box that has the network and the secrets of `config`.
 * Steps arrive as notices with the topic "build", and their lines of output with "build_output".
 * Options:
 *   context: string!    the folder to build from
 *   dockerfile: string  the Dockerfile's path
 *   tags: list          names for the image
 *   args: map           build arguments, as strings
 *   target: string      the stage to build
 *   no_cache: bool      run each step again
 *   quiet: bool         send no output, but put the end of a failed step's in the error
 * Result: id, tags. */
ABX_API int32_t abx_build(abx_ctx *ctx, const abx_config *config, const abx_value *options,
                          abx_op **out);
/* Stores an OCI layout or a `docker save` archive.
 * Options:
 *   path: string!  the folder or the archive
 *   name: string   a name for the image
 * Result: name, id. */
ABX_API int32_t abx_import(abx_ctx *ctx, const abx_value *options, abx_op **out);
/* Lists the stored images.
 * Options:
 *   remove: string  first do abx_remove_image() with this name
 * Result: a list of {name, id, added, size, layers}. */
ABX_API int32_t abx_images(abx_ctx *ctx, const abx_value *options, abx_op **out);
/* Forgets an image's name; abx_prune() frees its space. Result: as abx_images(). */
ABX_API int32_t abx_remove_image(abx_ctx *ctx, const char *name, abx_op **out);
/* Deletes what nothing needs (docs/reference/image-store.md).
 * Options:
 *   dry_run: bool       only say what would go
 *   older_than_ms: int  only what is older, in place of the 30 days that logs and journals get
 *   only: string        only this kind, as abx_disk_usage() names it
 *   builds: bool        also empty the build cache
 *   cache: bool         also delete the templates and the cached set-ups
 *   work: bool          also delete recoverable boxes, and the volumes of folders that are gone
 * Result: freed (bytes), logs (a count of files), and the lists of {kind, name, size} `deleted`
 * and `held_back` (what only `work` deletes). */
ABX_API int32_t abx_prune(abx_ctx *ctx, const abx_value *options, abx_op **out);
/* Result: size and reclaimable (bytes), folders (data, cache, config), and kinds, a list of {kind,
 * size, reclaimable, how (a command)}. It has no options yet. */
ABX_API int32_t abx_disk_usage(abx_ctx *ctx, const abx_value *options, abx_op **out);

/* ---- Without a box --------------------------------------------------------------------------- */

/* Lists the boxes.
 * Options:
 *   removed: bool  list the recoverable ones, oldest first, with size, removed_ms and expires
 *   summary: bool  add size, ports, questions (how many wait), and with a workspace changes? (how
 *                  many files were unexported at the last look) and changes_current
 * Result: a list of what abx_box_inspect() gives, with `stalled` where the owner is suspended. */
ABX_API int32_t abx_list(abx_ctx *ctx, const abx_value *options, abx_op **out);
/* Brings back the newest recoverable box called `name`. Here and in the next three, a box's id, or
 * four digits or more of its start, may stand for the name. If its name is taken, it gets a number.
 * Result: as abx_box_inspect(). */
ABX_API int32_t abx_recover(abx_ctx *ctx, const char *name, abx_op **out);
/* Deletes each recoverable box called `name`. */
ABX_API int32_t abx_discard(abx_ctx *ctx, const char *name, abx_op **out);
/* Lists the audit logs, the last written last.
 * Options:
 *   name: string  only those of boxes called this
 * Result: a list of {name, id, path, started, folder, changed_ms}. */
ABX_API int32_t abx_audit_logs(abx_ctx *ctx, const abx_value *options, abx_op **out);
/* Result: path, of the audit log of the newest box called `name`, even a removed one. */
ABX_API int32_t abx_audit_log(abx_ctx *ctx, const char *name, abx_op **out);
/* Overwrites with asterisks what looks like a credential, as the audit log does for arguments.
 * Options:
 *   text: bytes!  what is to be shared
 * Result: text, of the same length. */
ABX_API int32_t abx_redact(abx_ctx *ctx, const abx_value *options, abx_op **out);
/* Checks whether this host can run boxes.
 * Options:
 *   prepare: bool   also get the kernel and build the default template
 *   kernel: string  the kernel image to check
 * Result: a list of {name, status ("ok", "warning", "error"), detail, fix}. */
ABX_API int32_t abx_doctor(abx_ctx *ctx, const abx_value *options, abx_op **out);
/* Lists the volumes.
 * Options:
 *   remove: string  first do abx_remove_volume() with this name
 *   folder: string  only those that this project's boxes can use
 * Result: a list of {name, shared, folder, size, capacity, in_use}. */
ABX_API int32_t abx_volumes(abx_ctx *ctx, const abx_value *options, abx_op **out);
/* Deletes a volume.
 * Options:
 *   folder: string  the project whose own volume goes, in place of a shared one
 * Result: as abx_volumes(). */
ABX_API int32_t abx_remove_volume(abx_ctx *ctx, const char *name, const abx_value *options,
                                  abx_op **out);
/* Lists the stored logins, without their tokens.
 * Options:
 *   remove: string  first do abx_remove_login() with this name
 * Result: a list of {name, hosts, created_ms, expires_ms (since 1970), problem}. */
ABX_API int32_t abx_logins(abx_ctx *ctx, const abx_value *options, abx_op **out);
/* Deletes a stored login. Result: as abx_logins(). */
ABX_API int32_t abx_remove_login(abx_ctx *ctx, const char *name, abx_op **out);
/* Records that the user trusts a policy file as it is now.
 * Options:
 *   path: string    the file
 *   revoke: bool    stop trusting it
 *   sha256: string  refuse if its content has any other hash
 *   dry_run: bool   record nothing, and give its sha256 and source, whether it is trusted, and
 *                   the `previous` source that was
 *   image: bool     trust it only as a devcontainer.json, Dockerfile or .dockerignore;
 *                   abx_explain() marks those with `image` in `untrusted` */
ABX_API int32_t abx_trust(abx_ctx *ctx, const abx_value *options, abx_op **out);
/* Some things go into a project's boxes only if the user says so, such as a token that git
 * tracks. An open question counts as a no, and arrives as a notice with the topic "approval" and
 * a map `approval`: id, folder, question, waits (see await_approval). This lists them, or
 * answers one.
 * Options:
 *   folder: string!  the workspace, as an absolute path
 *   id: string       the question to answer
 *   approved: bool   the answer
 * Result: a list of {id, question, approved? (once it is answered)}. */
ABX_API int32_t abx_approvals(abx_ctx *ctx, const abx_value *options, abx_op **out);
/* Remembers a rule for a project, as `save` does for a box's. Running boxes do not get it.
 * Options:
 *   folder: string!  the project
 *   rule: string!    the rule, in string form
 *   deny: bool       it denies
 *   setup: bool      it is for the set-up's policy
 *   read_only: bool  allow only GET and HEAD, with no body */
ABX_API int32_t abx_save_rule(abx_ctx *ctx, const abx_value *options, abx_op **out);
/* Lists the rules that are saved for a project.
 * Options:
 *   folder: string!  the project
 *   forget: string   first delete this rule; ABX_ENOENT if it is not saved
 *   setup: bool      that rule is one of the set-up's policy
 * Result: a list of {verdict, rule, setup, read_only}. */
ABX_API int32_t abx_saved_rules(abx_ctx *ctx, const abx_value *options, abx_op **out);
/* Gives the verdict of `config` on a URL.
 * Options:
 *   url: string      the URL
 *   method: string   the HTTP method
 *   requests: array  a list of {url, method}, in place of those two; the result is then a list
 *                    too
 * Result: verdict, rule, reason. */
ABX_API int32_t abx_check(abx_ctx *ctx, const abx_config *config, const abx_value *options,
                          abx_op **out);
/* Describes what `config` grants.
 * Options:
 *   untrusted: bool     also read a policy that has not been trusted
 *   dependencies: bool  also look through the workspace, and add `dependencies`: the host paths
 *                       that a new box would borrow
 * Result: settings (the merged policy), and each grant with where it came from. */
ABX_API int32_t abx_explain(abx_ctx *ctx, const abx_config *config, const abx_value *options,
                            abx_op **out);
/* Result: a list of the built-in profiles and the user's. */
ABX_API int32_t abx_profiles(abx_ctx *ctx, const abx_value *options, abx_op **out);

/* ---- Calls by name --------------------------------------------------------------------------- */

/* A function that gives an operation is also a method, named without abx_ or abx_box_. Its
 * arguments go among the options, under their names in this header. A binding that uses these
 * calls needs no new code for a new method or option. ABX_ENOTSUP for an unknown method. `config`
 * is NULL unless the method takes one. */
ABX_API int32_t abx_call(abx_ctx *ctx, const char *method, const abx_config *config,
                         const abx_value *options, abx_op **out);
/* It takes one option beside those of the method.
 * Options:
 *   no_input: bool  you will give no input, so refuse a call that would wait for some */
ABX_API int32_t abx_box_call(abx_box *box, const char *method, const abx_value *options,
                             abx_op **out);
/* A map from each method's name to: on ("context" or "box"), config (whether it takes one),
 * options (a map from each name to its type), required (a list of names, with the C function's
 * arguments first and in order), and operation. That is false for "start", "fork" and "decide",
 * which give none, and so cannot be called by name. A failed value when out of memory. */
ABX_API abx_value *abx_methods(void);

#ifdef __cplusplus
}
#endif
#endif
