/* Reads and writes a stored box, which is the folder DATA/boxes/NAME, with
 *   lock        held by the one process that may change the box
 *   box.json    id, name, created, and once it may hold work: used, folder, config, settings
 *   state.json  state, pid, ended, error; true only while the owner answers on
 *   control     its socket
 *   disposable  there while closing its first handle would discard it
 *
 * The holder reaches the folder through a link of its own, DATA/held/NAME.RANDOM, so that a forced
 * removal can cut off one that does not answer. */
#pragma once

#include "core/fs.h"
#include "core/json.h"
#include "loop/ctx.h"

#define ABX__DISPOSABLE_FILE "disposable"
/* It is there only in a removed box that is known to have no work, so losing it loses nothing. */
#define ABX__NO_WORK_FILE "no-work"

enum { ABX__MAX_NAME = 63, ABX__ID_DIGITS = 16, ABX__KEPT_SECONDS = 7 * 24 * 3600 };

int abx__name_check(const char *name, abx__error *error);
/* The nearest valid name to `hint`, with room for a number after it. */
void abx__name_from_hint(const char *hint, char out[ABX__MAX_NAME + 1]);
/* NAME for 1, and then NAME-2 and so on. */
void abx__name_with_number(const char *name, int number, char out[ABX__MAX_NAME + 1]);
/* Of a list of maps with `name` and `id`, those that have the name `word`, or else that id. Four
 * digits or more stand for the one id that starts with them. */
int abx__boxes_called(const json_t *list, const char *word, json_t **out, abx__error *error);

int abx__record_folder(const abx_ctx *ctx, const char *name, char out[PATH_MAX], abx__error *error);
/* The lock's descriptor, or ABX_EBUSY. ABX_ENOENT if the folder has gone meanwhile. */
int abx__record_lock(const char *folder, abx__error *error);
/* Whether the folder has been removed since `lock` was taken. */
bool abx__record_is_gone(const char *folder, int lock);
/* An empty file in the folder that stands for one fact. Failing to make it is no error. */
void abx__record_mark(const char *folder, const char *file, bool present);
bool abx__record_has(const char *folder, const char *file);
int abx__record_load(const char *folder, json_t **out, abx__error *error);
int abx__record_save(const char *folder, json_t *record, bool durable, abx__error *error);
void abx__record_save_state(const char *folder, json_t *state);
/* What abx_box_inspect() gives, from the files alone. `held` says that we have the lock. */
int abx__record_describe(const abx_ctx *ctx, const char *folder, bool held, json_t **out,
                         abx__error *error);
int abx__record_log(const abx_ctx *ctx, const json_t *record, char out[PATH_MAX],
                    abx__error *error);

/* A non-blocking socket that listens, or is connected, at the folder's control socket.
 * Connecting sets errno, to EAGAIN if the owner has let too many wait. */
int abx__record_listen(const char *folder, abx__error *error);
int abx__record_connect(const char *folder);
void abx__record_unlisten(const char *folder);

/* Makes the link for the box's new holder, in place of any other. */
int abx__record_link(const abx_ctx *ctx, const char *name, char out[PATH_MAX]);
void abx__record_unlink_all(const abx_ctx *ctx, const char *name);
/* Deletes the links to boxes that are gone. */
void abx__record_sweep_links(const abx_ctx *ctx);

/* Why a removed box is kept, in rising order of worth. */
typedef enum abx__worth {
  ABX__WORTH_NOTHING,
  ABX__WORTH_LEFTOVERS, /* no work, but other things that its commands made */
  ABX__WORTH_WORK,      /* or that could not be ruled out */
} abx__worth;

/* Moves the box in `folder` out of the way, to be recovered or deleted. */
int abx__removed_add(const abx_ctx *ctx, const char *folder, const char *id, abx__worth worth,
                     abx__error *error);
