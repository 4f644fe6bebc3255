/* A box on disk: DATA/boxes/NAME, with
 *   lock        held by the one process that may change the box
 *   box.json    id, name, created, and once it may hold work: used, folder, config, settings
 *   state.json  state, pid, ended, error; true only while the owner answers on
 *   control     its socket */
#pragma once

#include "core/ctx.h"
#include "core/fs.h"
#include "core/json.h"

enum { ABX__MAX_NAME = 63 };

int abx__name_check(const char *name, abx__error *error);
/* The nearest valid name to `hint`, with room for a number after it. */
void abx__name_from_hint(const char *hint, char out[ABX__MAX_NAME + 1]);

int abx__record_folder(const abx_ctx *ctx, const char *name, char out[PATH_MAX], abx__error *error);
/* The lock's descriptor, or ABX_EBUSY. ABX_ENOENT if the folder has gone meanwhile. */
int abx__record_lock(const char *folder, abx__error *error);
int abx__record_load(const char *folder, json_t **out, abx__error *error);
int abx__record_save(const char *folder, json_t *record, bool durable, abx__error *error);
void abx__record_save_state(const char *folder, json_t *state);
/* What abx_box_inspect() gives, from the files alone. `held` says that we have the lock. */
int abx__record_describe(const abx_ctx *ctx, const char *folder, bool held, json_t **out,
                         abx__error *error);
int abx__record_log(const abx_ctx *ctx, const json_t *record, char out[PATH_MAX],
                    abx__error *error);

/* A non-blocking socket that listens, or is connected, at the folder's control socket. */
int abx__record_listen(const char *folder, abx__error *error);
int abx__record_connect(const char *folder);
void abx__record_unlisten(const char *folder);

/* Moves a locked box out of the way, to be recovered or deleted. */
int abx__record_retire(const abx_ctx *ctx, const char *folder, const json_t *record,
                       bool recoverable, abx__error *error);
/* Blocking. Deletes retired boxes whose time has come, and abandoned staging folders. */
void abx__record_sweep(const abx_ctx *ctx);
