/* Starts what runs in the guest before the box counts as running: dockerd, then a devcontainer's
 * create commands (until they have once succeeded) and its start commands. */
#include "wire/startup.h"

#include <stdlib.h>
#include <unistd.h>

#include "box/parts/parts.h"
#include "core/fs.h"
#include "core/text.h"
#include "kernel/kernel.h"
#include "kernel/modules.h"
#include "policy/load/devcontainer.h"

#define CREATED_FILE "created"

enum { DOCKER_LIMIT_IN_HANGS = 10, COMMAND_LIMIT_MS = 60 * 60 * 1000 };

typedef struct abx__startup_state {
  abx__buf modules; /* as the guest reads them; empty without Docker */
  size_t next;      /* among the commands of devcontainer.json */
  bool is_created;
} startup_state;

/* ---- Docker ---- */

static int add_module(void *modules, const char *name, abx__cur content, abx__error *error) {
  (void)name;
  abx__buf_u32(modules, (uint32_t)content.left);
  abx__buf_add(modules, content.at, content.left);
  return ((abx__buf *)modules)->bad ? abx__fail_memory(error) : 0;
}

/* An image need have no modprobe, so all are loaded beforehand. */
static int require_modules(abx__modules *tree, abx__error *error) {
  static const char *const needed[] = {"bridge",       "br_netfilter",  "veth",
                                       "nf_nat",       "xt_nat",        "xt_tcpudp",
                                       "xt_conntrack", "xt_MASQUERADE", "xt_addrtype"};
  static const char *const useful[] = {
      "nft_compat",          "nft_chain_nat", "nft_counter",     "iptable_filter",
      "iptable_nat",         "iptable_raw",   "xt_comment",      "xt_mark",
      "xt_multiport",        "xt_set",        "ip_set_hash_net", "xfrm_user",
      "nf_conntrack_netlink"};
  char missing[256] = "", *end = missing;
  for (size_t i = 0; i < ABX__COUNT(needed); i++)
    if (!abx__modules_have(tree, needed[i])) end = stpcpy(stpcpy(end, ", "), needed[i]);
  if (!abx__modules_have(tree, "nft_compat") && !abx__modules_have(tree, "iptable_nat"))
    stpcpy(end, ", nft_compat or iptable_nat");
  if (*missing)
    return abx__fail(error, ABX_ENOTSUP, "Docker needs what this kernel lacks: %s; use another",
                     missing + 2);
  for (size_t i = 0; i < ABX__COUNT(needed); i++)
    ABX__TRY(abx__modules_require(tree, needed[i], error));
  for (size_t i = 0; i < ABX__COUNT(useful); i++)
    if (abx__modules_have(tree, useful[i])) ABX__TRY(abx__modules_require(tree, useful[i], error));
  return 0;
}

static int gather_modules(abx_box *box, abx__buf *out, abx__error *error) {
  abx__kernel kernel = {0};
  abx__modules *tree = NULL;
  int rc = abx__kernel_peek(box->ctx->folders.cache, box->options.kernel, &kernel, error);
  if (rc == 0) rc = abx__modules_open(kernel.modules, add_module, out, &tree, error);
  if (rc == 0 && !abx__modules_empty(tree)) rc = require_modules(tree, error);
  abx__modules_free(tree);
  abx__kernel_free(&kernel);
  abx__buf_u32(out, 0);
  return rc == 0 && out->bad ? abx__fail_memory(error) : rc;
}

static int send_modules(abx__job *job, int fd, void *box, abx__error *error) {
  (void)job;
  const abx__buf *modules = &((abx_box *)box)->startup->modules;
  if (abx__write_all(fd, modules->data, modules->len) < 0)
    return abx__fail_errno(error, "cannot send the kernel's modules");
  abx__read_full(fd, &(char){0}, 1); /* until the guest is done */
  return 0;
}

/* ---- The steps ---- */

static int created_path(const abx_box *box, char out[PATH_MAX], abx__error *error) {
  return abx__path(out, error, "%s/" CREATED_FILE, box->folder);
}

static int prepare(abx_box *box, abx__job *job, abx__error *error) {
  abx__strings ignored = box->settings.devcontainer.ignored;
  bool wants_docker = box->settings.docker;
  char path[PATH_MAX];
  if (!box->settings.has_devcontainer && !wants_docker) return 0;
  startup_state *self = box->startup = calloc(1, sizeof *self);
  if (!self) return abx__fail_memory(error);
  ABX__TRY(created_path(box, path, error));
  self->is_created = access(path, F_OK) == 0;
  for (size_t i = 0; i < ignored.count; i++)
    abx__job_notice(job, "devcontainer", "devcontainer.json: %s", ignored.items[i]);
  return wants_docker ? gather_modules(box, &self->modules, error) : 0;
}

static void add_environment(abx__buf *request, json_t *env) {
  const char *name;
  json_t *value;
  abx__buf_u32(request, (uint32_t)json_object_size(env));
  json_object_foreach(env, name, value) {
    char *entry = abx__format("%s=%s", name, json_string_value(value));
    abx__buf_string(request, entry ? entry : "");
    request->bad |= !entry;
    free(entry);
  }
}

/* Takes `request`. These steps may take far longer than others; the heartbeat still guards them. */
static void ask_guest(abx_box *box, abx__rpc_spec spec, abx__buf *request, uint64_t limit_ms) {
  abx__error error;
  int64_t deadline = box->settings.timeout_ms;
  add_environment(request, box->plan.env);
  spec.request = request;
  spec.user = box;
  abx__box_limit_step(box, deadline > 0 ? ABX__MIN((uint64_t)deadline, limit_ms) : limit_ms);
  int rc = box->link ? abx__rpc_start(box->link, &spec, NULL, &error)
                     : abx__fail(&error, ABX_EGUEST, "the guest has gone");
  abx__buf_free(request);
  if (rc < 0) abx__box_step_done(box, &error);
}

static void run_next(abx_box *box);

static void go_on(abx_box *box, const char *what, const abx__error *cause) {
  abx__error error;
  if (!cause) {
    run_next(box);
    return;
  }
  abx__fail(&error, cause->code, "%s failed: %s", what, cause->text);
  abx__box_step_done(box, &error);
}

static void on_docker_up(void *box, const abx__error *error) {
  abx__buf_free(&((abx_box *)box)->startup->modules);
  go_on(box, "starting Docker", error);
}

/* NULL after the last. */
static const abx__devcontainer_command *next_command(const abx_box *box) {
  size_t next = box->startup->next;
  const abx__devcontainer_settings *devcontainer = &box->settings.devcontainer;
  return next < devcontainer->commands.count ? &devcontainer->commands.items[next] : NULL;
}

static void on_command_done(void *user, const abx__error *error) {
  abx_box *box = user;
  const char *name = next_command(box)->name;
  box->startup->next++;
  go_on(box, name, error);
}

static void run_command(abx_box *box, const abx__devcontainer_command *command) {
  abx__strings argv = command->argv;
  char log[64];
  snprintf(log, sizeof log, "/var/log/devcontainer-%zu.log", box->startup->next + 1);
  abx__box_notice(box, "devcontainer", "running %s; its output goes to %s", command->name, log);
  abx__audit_write(box->audit, "box",
                   json_pack("{ss so}", "event", "command", "argv", abx__strings_to_json(argv)));
  abx__buf request = {0};
  abx__buf_string(&request, log);
  abx__buf_string(&request, box->plan.user);
  abx__buf_string(&request, box->plan.cwd);
  abx__buf_u32(&request, (uint32_t)argv.count);
  for (size_t i = 0; i < argv.count; i++) {
    json_t *word = abx__devcontainer_expand(argv.items[i], box->plan.env, box->plan.cwd);
    abx__buf_string(&request, word ? json_string_value(word) : "");
    request.bad |= !word;
    json_decref(word);
  }
  ask_guest(box, (abx__rpc_spec){.service = "startup", .done = on_command_done}, &request,
            COMMAND_LIMIT_MS);
}

static void run_next(abx_box *box) {
  startup_state *self = box->startup;
  const abx__devcontainer_command *command;
  while ((command = next_command(box)) && self->is_created && command->creates) self->next++;
  char path[PATH_MAX];
  abx__error error;
  int rc = 0;
  if (self->next > 0 && !self->is_created && !(command && command->creates)) {
    self->is_created = true;
    if ((rc = created_path(box, path, &error)) == 0)
      rc = abx__write_file(path, "", 0, false, &error);
  }
  if (rc == 0 && command)
    run_command(box, command);
  else
    abx__box_step_done(box, rc < 0 ? &error : NULL);
}

static void attach(abx_box *box) {
  static const abx__rpc_spec docker = {
      .service = "docker", .work = send_modules, .done = on_docker_up};
  if (!box->startup || box->resumed) {
    abx__box_step_done(box, NULL);
  } else if (box->startup->modules.len) {
    abx__box_notice(box, "docker", "starting Docker");
    ask_guest(box, docker, &(abx__buf){0}, DOCKER_LIMIT_IN_HANGS * abx__box_hang_timeout(box));
  } else {
    run_next(box);
  }
}

static void detach(abx_box *box) {
  if (box->startup) abx__buf_free(&box->startup->modules);
  free(box->startup);
  box->startup = NULL;
}

const abx__part abx__startup_part = {.purposes = ABX__FOR_COMMANDS & ~ABX__FOR_SETUP,
                                     .prepare = prepare,
                                     .attach = attach,
                                     .detach = detach};
