/* Declares a box that this process holds, and what its parts may ask of its life cycle. */
#pragma once

#include "box/method.h"
#include "box/part.h"
#include "box/plan.h"
#include "box/start_options.h"
#include "loop/audit.h"
#include "policy/settings.h"
#include "wire/link.h"

typedef struct abx__policy abx__policy;

/* What a box is made of. Whoever makes the handle supplies it: lib/api, or a test. */
typedef struct abx__wiring {
  const abx__part *const *parts; /* ends with NULL */
  const abx__method *(*find_method)(const char *name);
  const struct abx__image_builder *builder; /* box/parts/image_builder.h */
} abx__wiring;

/* How the handle came about. */
typedef enum abx__origin { ABX__OPENED, ABX__STARTED, ABX__FORKED } abx__origin;

/* What users see. It follows from the phase and the purpose. */
typedef enum abx__box_state {
  ABX__BOX_STARTING,
  ABX__BOX_RUNNING,
  ABX__BOX_STOPPING,
  ABX__BOX_STOPPED,
} abx__box_state;

struct abx_box {
  abx_ctx *ctx;
  const abx__wiring *wiring;
  char name[64], id[17];
  char *folder;   /* of its stored state; each part keeps its own files in it */
  char *project;  /* the folder that it belongs to, or NULL */
  json_t *record; /* box.json as it was when the box was claimed; NULL until then */
  json_t *config; /* the one given to abx_box_start(), or from loading on the stored one */
  abx__start_options options; /* only `name` is given for an opened box */
  abx__settings settings;     /* the policy's, or if there is no policy those of the last start */
  /* NULL only in a stopped box whose policy no longer loads, for the reason in `policy_error`. */
  abx__policy *policy;
  abx__error policy_error;
  abx__audit *audit;

  abx__purpose purpose;
  /* With ABX__FOR_BUILD_STEP: {image, disks: [{path, read_only}]}. Borrowed. */
  const json_t *build;

  /* Only the life cycle writes these. */
  abx__origin origin;
  abx__box_state state;
  const char *ended; /* why it stops, once that is known */
  bool fresh;        /* this handle made the stored box */
  bool keep;         /* closing the handle keeps the stored box */
  bool has_run;      /* it has been ready under this handle */
  bool removed;      /* by this handle or by another process */
  bool closing;      /* abx_box_close() has been called */
  size_t exports_under_way;

  size_t forks_under_way; /* of this box; closing it stops it only after them */

  /* Of the present VM. */
  abx__plan plan;
  abx__vm *vm;
  abx__link *link; /* from `attach` until the VM is killed */
  int frames;      /* the network part takes it in `attach`, leaving -1 */
  bool resumed;    /* the VM goes on from captured memory, so its guest is set up already */

  /* Each part's own. */
  struct abx__image_state *image;
  struct abx__root_state *root;
  struct abx__startup_state *startup;
  struct abx__workspace_state *workspace;
  struct abx__export_state *exports;
  struct abx__volumes_state *volumes;
  struct abx__http_state *http;
  struct abx__network_state *network;
  struct abx__git_remotes_state *git_remotes;
  struct abx__questions_state *questions;
  struct abx__setup_state *setup;
  struct abx__snapshot_state *snapshots;
  struct abx__resume_state *resume;
  struct abx__fork *fork;
  struct abx__reclaim *reclaim;
  abx__list commands_away; /* while a restore replaces the VM */
  struct abx__main_command *main_command;

  struct abx__life *life;     /* private to the life cycle */
  struct abx__remote *remote; /* while another process owns the box */
  struct abx__listener *listener;
  uint64_t answered[64]; /* the questions that were last answered through `remote` */
};

/* ---- Steps ---- */

/* Ends a part's step. `error` is NULL on success. May be called from inside the step. */
void abx__box_step_done(abx_box *box, const abx__error *error);
/* Gives the present step this long from now, or with 0 no limit. The heartbeat still applies. */
void abx__box_limit_step(abx_box *box, uint64_t ms);
/* From a step that starts the VM, `prepare` too: once the step is done, this VM has served and
 * another starts in its place. */
void abx__box_start_over(abx_box *box);

/* ---- Requests; each takes effect soon, from the loop ---- */

/* Ends the VM at once, for this reason. */
void abx__box_fail(abx_box *box, const abx__error *error);
/* Stops the VM in order. The first `why` becomes `ended`. */
void abx__box_stop(abx_box *box, const char *why);
/* Kills the VM, if there is one, and then calls `between`. A box that was up starts again. */
void abx__box_replace_vm(abx_box *box, void (*between)(abx_box *box));
/* Has the life cycle and the waiting calls look at the box again. */
void abx__box_wake(abx_box *box);
/* Delays `close`, for work that is not an operation. */
void abx__box_hold(abx_box *box);
void abx__box_release(abx_box *box);
/* A forced removal has taken the box from its holder. What else waits for it now fails. */
void abx__box_note_evicted(abx_box *box);

/* What a part may hold off while it copies or replaces the box's state. */
typedef enum abx__inhibit {
  ABX__INHIBIT_STOP = 1 << 0,      /* an orderly stop of a running VM */
  ABX__INHIBIT_CALLS = 1 << 1,     /* new calls, but for those that need nothing */
  ABX__INHIBIT_RESCUE = 1 << 2,    /* the start of a rescue VM */
  ABX__INHIBIT_HEARTBEAT = 1 << 3, /* for a guest that is parked, and answers nothing */
} abx__inhibit;

/* `what` is a mask. Requests are not counted, since one operation at a time moves a box's state. */
void abx__box_inhibit(abx_box *box, unsigned what, bool on);
bool abx__box_is_inhibited(const abx_box *box, abx__inhibit what);

/* ---- Questions ---- */

/* Whether this process holds the box and its parts are open. */
bool abx__box_is_open(const abx_box *box);
/* From `before_vm` until `after_vm`. */
bool abx__box_has_vm(const abx_box *box);
/* Whether it runs and is not about to stop. */
bool abx__box_is_up(const abx_box *box);
/* Whether its VM has been killed, and the parts are not detached yet. */
bool abx__box_is_killed(const abx_box *box);
/* Whether abx__box_replace_vm() is ending its VM, and will start another. */
bool abx__box_restarts(const abx_box *box);
/* Whether it has ever been ready, and so may hold work. */
bool abx__box_was_used(const abx_box *box);
/* Why its present or last VM failed, or NULL. */
const abx__error *abx__box_failure(const abx_box *box);
/* How long a guest may be silent, in milliseconds. Other limits are multiples of it. */
uint64_t abx__box_hang_timeout(const abx_box *box);
/* What abx_box_inspect() gives. */
json_t *abx__box_describe(const abx_box *box);

/* ---- Events ---- */

/* Queues an event for the box's listener and those of other processes. `value` is borrowed. */
void abx__box_emit(abx_box *box, uint32_t kind, uint64_t id, json_t *value);
/* The same for the owner's listener alone. False if there is none. */
bool abx__box_emit_to_owner(abx_box *box, uint32_t kind, uint64_t id, json_t *value);
void abx__box_notice(abx_box *box, const char *topic, const char *format, ...) ABX__PRINTF(3, 4);

/* Blocking. Runs each part's `sweep`. */
void abx__sweep_removed(const abx_ctx *ctx, const abx__wiring *wiring, abx__job *job, bool trims);
