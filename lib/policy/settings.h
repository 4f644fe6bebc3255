/* Defines a policy's merged settings as a struct, which is what the rest of the library reads. No
 * secret's value is in it. Host paths are absolute. A guest path is absolute, or where marked ~ may
 * start with "~/".
 *
 * What stays JSON is passed on whole, to a plan, a build or a login. It may be NULL, which reads as
 * empty. */
#pragma once

#include "core/strings.h"

#define ABX__LIST_OF(type) \
  struct {                 \
    const type *items;     \
    size_t count;          \
  }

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
  const char *path;     /* on the host; NULL also in a box whose record is damaged */
  const char *at;       /* in the guest */
  abx__strings also_at; /* guest paths; with NULL items unless `at` is its path on the host */
  bool lends_dependencies;
  abx__strings dependencies;     /* patterns beside the usual ones */
  abx__strings include, exclude; /* patterns */
  bool read_only;
  abx__tristate history;
  abx__limits limits;
} abx__workspace_settings;

/* Their texts may hold what abx__devcontainer_expand() fills in. */
typedef struct abx__devcontainer_variable {
  const char *name, *text; /* NULL text unsets it */
} abx__devcontainer_variable;

typedef struct abx__devcontainer_command {
  const char *name;
  abx__strings argv;
  bool creates; /* it runs only at a box's first start */
} abx__devcontainer_command;

typedef struct abx__devcontainer_settings {
  ABX__LIST_OF(abx__devcontainer_variable) env;
  ABX__LIST_OF(abx__devcontainer_command) commands;
  abx__strings ignored; /* what the file asked for in vain */
} abx__devcontainer_settings;

typedef struct abx__setup_settings {
  abx__strings run, lockfiles;
  bool cache;
  int64_t timeout_ms; /* of each command */
  json_t *document;   /* the whole table, for the cache's key */
} abx__setup_settings;

/* A file of the guest's: either `text` with ${SECRET} in it, or a copy of the host's `from`. */
typedef struct abx__file_setting {
  const char *at;   /* ~ */
  const char *from; /* or NULL */
  abx__cur text;    /* with `from`, what stands in for its content; `text.at` may then be NULL */
  bool optional, built_in;
} abx__file_setting;

typedef struct abx__mount_setting {
  const char *at; /* ~ */
  const char *host;
} abx__mount_setting;

typedef struct abx__volume_setting {
  const char *at; /* ~ */
  const char *name;
  bool shared;
} abx__volume_setting;

typedef struct abx__port_setting {
  uint16_t host_port; /* 0: any free one */
  uint16_t port;
} abx__port_setting;

typedef struct abx__risk_setting {
  const char *glob, *reason;
} abx__risk_setting;

typedef enum abx__secret_origin {
  ABX__FROM_COMMAND,
  ABX__FROM_ENV,
  ABX__FROM_FILE,
  ABX__FROM_LOGIN,
  ABX__FROM_FOUND, /* a profile found its value; see abx__policy_found() */
  ABX__FROM_API,   /* only abx_box_set_secret() gives it a value */
} abx__secret_origin;

typedef struct abx__secret_source {
  abx__secret_origin kind;
  const char *name; /* the variable, the file's path, the login or the label of what was found */
  abx__strings command;
  const char *cwd;
  bool built_in;       /* no user wrote the command */
  const char *member;  /* the source gives a JSON object, and this is the value's key; or NULL */
  const char *section; /* the source is an AWS credentials file, and this is the profile; or NULL */
  const char *hint;    /* what the user can do when it fails, or NULL */
} abx__secret_source;

typedef struct abx__secret_scope {
  abx__strings hosts;
  json_t *paths; /* a rule's, for abx__paths_allow() */
} abx__secret_scope;

/* What a secret may sign for. All but the services are globs. */
typedef struct abx__aws_grant {
  abx__strings services, regions, buckets, actions;
  bool write;
} abx__aws_grant;

/* Hosts are patterns for abx__host_matches(). */
typedef struct abx__secret_setting {
  const char *name;
  abx__secret_source from;
  abx__strings hosts;
  abx__strings guarded_hosts;             /* bound hosts that never get it */
  ABX__LIST_OF(abx__secret_scope) scopes; /* where its value goes; with NULL items, to all hosts */
  const char *header, *query, *segment;   /* each may be NULL */
  bool optional;                          /* a missing value leaves it out, with no error */
  bool lazy;                              /* it is first read when a request needs it */
  int64_t ttl_ms;                         /* 0: it does not expire */
  bool is_certificate;          /* its value is for TLS handshakes, and never goes in a request */
  const char *certificate_file; /* to be put beside the source's key, or NULL */
  ABX__LIST_OF(abx__aws_grant) aws; /* with any, it holds AWS keys, which only sign requests */
} abx__secret_setting;

typedef struct abx__login_setting {
  const char *name;
  const char *secret;    /* NULL unless the user has signed in */
  abx__strings replaces; /* names of secrets */
  json_t *description;   /* see logins.h */
} abx__login_setting;

/* A repository that the host's ssh may reach for the guest. */
typedef struct abx__ssh_remote {
  const char *url, *host, *path;
  const char *user;        /* or "" */
  uint16_t port;           /* 0: ssh chooses */
  const char *ssh_command; /* the user's core.sshCommand, or NULL */
  json_t *push;            /* limits for abx__push_judge(), or NULL if it may only fetch */
  json_t *http_paths; /* where those limits also bind a push over HTTP that has none, or NULL */
} abx__ssh_remote;

typedef struct abx__settings {
  /* The same under the policy's own keys, to be stored, shown or hashed. The members below borrow
   * from it. It also has `allow`, `deny` and `hooks`, which are for display only. */
  json_t *document;
  struct abx__settings_memory *memory_of_lists;

  abx__image_settings image;
  const char *user;             /* or NULL */
  json_t *entrypoint, *command; /* [string]; NULL leaves the image's own */
  uint32_t cpus;
  uint64_t memory, disk; /* bytes */
  int64_t timeout_ms;    /* 0: none */
  bool docker;
  json_t *env; /* {NAME: string} */
  ABX__LIST_OF(abx__file_setting) files;
  abx__strings agent_files; /* the `at` of those that a profile's `finish` added */
  abx__strings notices;     /* from there too, for the user */

  bool has_workspace, has_setup, has_devcontainer;
  abx__devcontainer_settings devcontainer;
  abx__workspace_settings workspace;
  abx__setup_settings setup;
  ABX__LIST_OF(abx__mount_setting) mounts;
  abx__strings tools; /* host paths */
  /* What built-in profiles add to the `host` image: {path: [folder], env: {NAME: string}, files:
   * {~GUEST_PATH: {from}, {link}, {text}, or false to hide it}}; or NULL. */
  json_t *host_tools;
  ABX__LIST_OF(abx__volume_setting) volumes;

  bool offline, no_secrets, untrusted, asks_by_default, share_ports;
  bool no_proxy; /* whatever the environment says; otherwise see abx__policy_proxy() */
  ABX__LIST_OF(abx__port_setting) ports;
  abx__strings ca; /* host paths */
  ABX__LIST_OF(abx__ssh_remote) ssh_remotes;
  json_t *git_config; /* [[key, value]] for git in the guest */

  ABX__LIST_OF(abx__secret_setting) secrets; /* empty under no_secrets */
  abx__strings dropped_secrets; /* names that were taken away; ${NAME} in `files` is then empty */
  abx__strings secret_files;    /* host paths that secrets are read from, dropped ones too */
  ABX__LIST_OF(abx__login_setting) logins;

  ABX__LIST_OF(abx__risk_setting) risks; /* the `risks` profile first; none that was cleared */
  json_t *model_formats;                 /* {NAME: format}, for http/model/ */
  abx__strings policy_files;             /* host paths that layers came from, with links resolved */
} abx__settings;

/* The document that layers are merged into, and the keys that its `workspace` falls back on. NULL
 * when out of memory. */
json_t *abx__settings_defaults(void);
json_t *abx__settings_workspace_defaults(void);

/* Replaces `settings`, which may be zeroed, with those of `document`, and keeps a reference to it.
 * What a stored document lacks gets its default. When out of memory it fails, and leaves
 * settings that are good only for freeing. */
int abx__settings_read(abx__settings *settings, json_t *document, abx__error *error);
/* Replaces `to` likewise. The two then share their document and their lists. */
void abx__settings_copy(abx__settings *to, const abx__settings *from);
void abx__settings_free(abx__settings *settings);
