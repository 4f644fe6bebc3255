/* A box that this process holds, and the parts that it is made of. The life cycle calls each
 * part's functions in the order of abx__parts; a part keeps its own state, and offers methods. */
#pragma once

#include "loop/audit.h"
#include "loop/op.h"
#include "vm/vm.h"
#include "wire/link.h"

typedef struct abx__policy abx__policy;

/* What the guest is to look like. Parts add to it in `prepare`; the root part builds it. */
typedef struct abx__plan {
  abx__boot_files boot;
  abx__disk disks[ABX__MAX_DISKS];
  size_t disk_count;
  json_t *disk_mounts; /* [{disk, at, read_only}]: ext4 disks; `at` may start with ~ */
  json_t *files;       /* [{path, content, mode}]: written at each start; `path` likewise */
  json_t *env;         /* every command's environment */
  json_t *git_config;  /* [[key, value]] for every repository in the guest */
  json_t *entrypoint, *command; /* the image's own, as lists that may be empty */
  json_t *shell;                /* likewise: run when there is no other command */
  char *ca_pem;                 /* a root for the guest to trust, or NULL */
  char *user, *cwd;             /* of a command that names none */
  uint32_t uid, gid;            /* of `user`, who owns the workspace */
} abx__plan;

/* Adds a disk, to be mounted at `at` unless that is NULL. Returns its index. */
int abx__plan_disk(abx__plan *plan, const char *path, bool read_only, const char *at,
                   abx__error *error);

typedef enum abx__box_state {
  ABX__BOX_STARTING,
  ABX__BOX_RUNNING,
  ABX__BOX_STOPPING,
  ABX__BOX_STOPPED,
} abx__box_state;

struct abx_box {
  abx_ctx *ctx;
  char name[64], id[17];
  char *folder;     /* of its stored state; each part keeps its own files in it */
  char *project;    /* the folder that it belongs to, or NULL */
  json_t *options;  /* of abx_box_start(); empty for an opened box */
  json_t *settings; /* abx__policy_settings(), or if there is no policy those of the last start */
  /* NULL only in a stopped box whose policy no longer loads, for the reason in `policy_error`. */
  abx__policy *policy;
  abx__error policy_error;
  abx__audit *audit;
  abx__box_state state;
  /* The VM is there only to reach a stopped box's workspace: it has no network, mounts, secrets or
   * image, and runs no command. */
  bool rescue;
  /* Of a Dockerfile step's box, else NULL: {image, disks: [{path, read_only}]}. Borrowed. */
  const json_t *build;
  /* The VM is there only to run `setup`. Meanwhile `policy` and `settings` are the set-up's. */
  bool setting_up;
  bool resumed;   /* the VM goes on from captured memory, so its guest is set up already */
  bool restoring; /* no new work may begin */
  abx__plan plan;
  abx__link *link; /* from `attach` until `detach` */
  int frames;      /* the network part takes it in `attach`, leaving -1 */

  /* Each part's own. */
  struct abx__image_part *image;
  struct abx__root_part *root;
  struct abx__startup_part *startup;
  struct abx__workspace_part *workspace;
  struct abx__export_part *exports;
  struct abx__volumes_part *volumes;
  struct abx__http_part *http;
  struct abx__network_part *network;
  struct abx__questions_part *questions;
  struct abx__setup_part *setup;
  struct abx__snapshot_part *snapshots;
  struct abx__resume_part *resume;
  struct abx__fork *fork;
  struct abx__reclaim *reclaim;
  abx__list commands_away; /* while a restore replaces the VM */
  struct abx__main_command *main_command;

  struct abx__life *life;     /* private to the life cycle */
  struct abx__remote *remote; /* while another process owns the box */
  struct abx__listener *listener;
  uint64_t answered[64]; /* the questions that were last answered through `remote` */
};

typedef enum abx__needs {
  ABX__NEEDS_NO_BOX,  /* a method of the context; a configuration arrives as options.config */
  ABX__NEEDS_NOTHING, /* runs at once, in any state */
  ABX__NEEDS_PARTS,   /* waits until the box is running or stopped */
  ABX__NEEDS_RUNNING, /* waits until it is running, and fails if it is not */
} abx__needs;

/* A public function's name without abx_ or abx_box_. Its positional arguments are in the options,
 * under their names in agentbox.h. It works the same through the control socket. */
typedef struct abx__method {
  const char *name;
  const char *shape; /* see abx__json_check() */
  abx__needs needs;
  void (*run)(abx_op *op);
  bool exports; /* so a restore waits for it */
} abx__method;

/* Each function may be NULL. All but `prepare` run on the loop. */
typedef struct abx__part {
  /* Once, when the policy has been loaded, for a stopped box too. */
  int (*open)(abx_box *box, abx__error *error);
  /* In a job, before each VM. Meanwhile the loop leaves the plan, the settings and the policy be.
   */
  int (*prepare)(abx_box *box, abx__job *job, abx__error *error);
  /* The agent is up. Must end in abx__box_step_done(), even if the link fails. */
  void (*attach)(abx_box *box);
  /* An orderly stop: commands have been killed and the agent is still up. Ends like `attach`. */
  void (*stopping)(abx_box *box);
  /* After each `prepare`, when the VM is gone or never came. Its streams have been closed. */
  void (*detach)(abx_box *box);
  /* Before a removal that is not forced. Calls `answer` with ABX_EUNSAVED, saying what would be
   * lost, with another error if it cannot tell, or with NULL. */
  void (*check_saved)(abx_op *op, void (*answer)(abx_op *op, const abx__error *error));
  /* Once, last, when no operation or hold is left; also if `open` failed or never ran. */
  void (*close)(abx_box *box);
  const abx__method *methods; /* ends with a NULL name */
} abx__part;

extern const abx__part abx__questions_part, abx__machine_part, abx__image_part, abx__workspace_part,
    abx__volumes_part, abx__http_part, abx__login_part, abx__network_part, abx__root_part,
    abx__export_part, abx__branch_part, abx__process_part, abx__store_part, abx__life_part,
    abx__images_part;
extern const abx__part abx__build_part, abx__resuming_part, abx__snapshots_part;
extern const abx__part abx__startup_part;
/* Ends with NULL. */
extern const abx__part *const abx__parts[];

/* `error` is NULL on success. May be called from inside the step. */
void abx__box_step_done(abx_box *box, const abx__error *error);
/* Calls `then` once box->link is there, starting a rescue VM for a stopped box. If that is not
 * possible, it fails the operation instead, after calling `failed` unless that is NULL. */
void abx__box_need_guest(abx_op *op, void (*then)(abx_op *op), void (*failed)(abx_op *op));
/* Ends the VM, soon, for this reason. */
void abx__box_fail(abx_box *box, const abx__error *error);
/* Delays `close`, for work that is not an operation. */
void abx__box_hold(abx_box *box);
void abx__box_release(abx_box *box);

/* Starts a method of any part; takes `options`. Free the operation as an embedder would. */
int abx__box_call(abx_box *box, const char *method, json_t *options, abx_op **out);
/* The method `exec`, for a part whose box is not running yet but has its link. */
void abx__process_exec(abx_op *op);
/* What the guest knows a command by; and, in place of abx__process_exec(), taking over the command
 * of a resumed guest that has this token. */
uint64_t abx__process_token(const abx_op *op);
void abx__process_adopt(abx_op *op, uint64_t token);
/* Fails the commands that wait for a restore to bring them back. */
void abx__process_give_up(abx_box *box);
/* Queues an event for the box's listener and those of other processes. `value` is borrowed. */
void abx__box_emit(abx_box *box, uint32_t kind, uint64_t id, json_t *value);
/* The same for the owner's listener alone. False if there is none. */
bool abx__box_emit_to_owner(abx_box *box, uint32_t kind, uint64_t id, json_t *value);
void abx__box_notice(abx_box *box, const char *topic, const char *format, ...) ABX__PRINTF(3, 4);
