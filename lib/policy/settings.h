/* Defines a policy's merged settings as a struct, which is what the rest of the library reads. No
 * secret's value is in it. Host paths are absolute. A guest path is absolute, or where marked ~ may
 * start with "~/". A list or a map may be NULL, which reads as empty. */
#pragma once

#include "core/json.h"

typedef enum abx__tristate { ABX__UNSET, ABX__YES, ABX__NO } abx__tristate;

/* What one change set may hold. */
typedef struct abx__limits {
  uint64_t files, size, depth;
  uint64_t expansion; /* how many times larger compressed data may become */
} abx__limits;

extern const abx__limits abx__default_limits;

typedef struct abx__image_settings {
  const char *name; /* a name or a HOST_PATH; NULL if the image is built from the rest */
  const char *dockerfile, *context, *target;
  json_t *args; /* {NAME: string} */
} abx__image_settings;

typedef struct abx__workspace_settings {
  const char *path;          /* on the host; NULL also in a box whose record is damaged */
  const char *at;            /* in the guest */
  json_t *include, *exclude; /* [pattern] */
  bool read_only;
  abx__tristate history;
  abx__limits limits;
} abx__workspace_settings;

typedef struct abx__setup_settings {
  json_t *run, *lockfiles; /* [string] */
  bool cache;
  int64_t timeout_ms; /* of each command */
  json_t *document;   /* the whole table, for the cache's key */
} abx__setup_settings;

typedef struct abx__settings {
  /* The same under the policy's own keys, to be stored, shown or hashed. The members below borrow
   * from it. It also has `allow`, `deny` and `hooks`, which are for display only. */
  json_t *document;

  abx__image_settings image;
  const char *user;             /* or NULL */
  json_t *entrypoint, *command; /* [string]; NULL leaves the image's own */
  uint32_t cpus;
  uint64_t memory, disk; /* bytes */
  int64_t timeout_ms;    /* 0: none */
  bool docker;
  json_t *env;   /* {NAME: string} */
  json_t *files; /* {~GUEST_PATH: text with ${SECRET}, or {from, optional?, built_in?, text?}} */
  json_t *agent_files;  /* [~GUEST_PATH] of those that a profile's `finish` added */
  json_t *notices;      /* [string] from there too, for the user */
  json_t *devcontainer; /* `rest` in devcontainer.h, or NULL */

  bool has_workspace, has_setup;
  abx__workspace_settings workspace;
  abx__setup_settings setup;
  json_t *mounts;  /* {~GUEST_PATH: HOST_PATH} */
  json_t *tools;   /* [HOST_PATH] */
  json_t *volumes; /* {~GUEST_PATH: {name, shared: bool}} */

  bool offline, no_secrets, untrusted, asks_by_default, share_ports;
  bool no_proxy; /* whatever the environment says; otherwise see abx__policy_proxy() */
  json_t *ports; /* [{host_port, port}]; a host_port of 0 means any free one */
  json_t *ca;    /* [HOST_PATH] */

  /* {NAME: secret}, empty under no_secrets. A key marked ? may be absent from a secret:
   *
   *   hosts           [pattern for abx__host_matches()]
   *   from            {env: NAME}, {file: HOST_PATH} or {command: [string], cwd: PATH}, each with
   *                   json?; {api: true}, which only abx_box_set_secret() gives a value;
   *                   {found: LABEL}; or {login: NAME}
   *   optional        bool: a missing value leaves the secret out, with no error
   *   scopes?         [{hosts, paths?}]: where its value goes, if not to all of its hosts
   *   guarded_hosts?  bound hosts that never get it
   *   header?, query?, segment?, paths?, lazy?, ttl? (ms) */
  json_t *secrets;
  json_t *dropped_secrets; /* [NAME] that were taken away; ${NAME} in `files` is then empty */
  json_t *secret_files;    /* [HOST_PATH] that secrets are read from, dropped ones too */
  json_t *logins;          /* {NAME: its description}: see logins.h */

  json_t *risks;        /* {GLOB: reason, or false to clear one}, the `risks` profile first */
  json_t *policy_files; /* [HOST_PATH] that layers came from, with links resolved */
} abx__settings;

/* The document that layers are merged into, and the keys that its `workspace` falls back on. NULL
 * when out of memory. */
json_t *abx__settings_defaults(void);
json_t *abx__settings_workspace_defaults(void);

/* Replaces `settings`, which may be zeroed, with those of `document`, and keeps a reference to it.
 * What a stored document lacks gets its default. */
void abx__settings_read(abx__settings *settings, json_t *document);
/* Replaces `to` likewise. The two then share their document. */
void abx__settings_copy(abx__settings *to, const abx__settings *from);
void abx__settings_free(abx__settings *settings);
