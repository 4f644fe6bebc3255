/* Creates, runs and frees a context, and chooses its folders. */
#include "loop/ctx.h"

#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "loop/job.h"
#include "loop/projects.h"

const char *abx_version(void) { return ABX_VERSION; }

static const char *variable(const char *name) {
  const char *value = getenv(name);
  return value && *value ? value : NULL;
}

static char *absolute(const char *path, const char *suffix) {
  char cwd[PATH_MAX];
  if (path[0] == '/') return abx__format("%s%s", path, suffix);
  return getcwd(cwd, sizeof cwd) ? abx__format("%s/%s%s", cwd, path, suffix) : NULL;
}

char *abx__user_home(void) {
  struct passwd entry, *found = NULL;
  char strings[4096];
  const char *home = variable("HOME");
  if (!home && getpwuid_r(getuid(), &entry, strings, sizeof strings, &found) == 0 && found)
    home = entry.pw_dir;
  return absolute(home ? home : "/nonexistent", "");
}

/* The XDG specification has a relative path ignored. */
static char *xdg_folder(const char *name, const char *user_home, const char *otherwise,
                        const char **from) {
  const char *base = variable(name);
  char *usual = abx__format("%s/%s/agentbox", user_home, otherwise);
  if (!usual || !base || base[0] != '/') return usual;
  char *chosen = abx__format("%s/agentbox", base);
  if (chosen && strcmp(chosen, usual) != 0) *from = name;
  free(usual);
  return chosen;
}

static int find_folders(abx__folders *folders, const char *home) {
  const char *cache = variable("AGENTBOX_CACHE");
  if (!home && (home = variable("AGENTBOX_HOME")))
    folders->config_from = folders->data_from = folders->cache_from = "AGENTBOX_HOME";
  if (cache) folders->cache_from = "AGENTBOX_CACHE";
  const char *user_home = folders->user_home = abx__user_home();
  if (!user_home) return ABX_ENOMEM;
  folders->config =
      home ? absolute(home, "/config")
           : xdg_folder("XDG_CONFIG_HOME", user_home, ".config", &folders->config_from);
  folders->data = home
                      ? absolute(home, "/data")
                      : xdg_folder("XDG_DATA_HOME", user_home, ".local/share", &folders->data_from);
  folders->cache = cache  ? absolute(cache, "")
                   : home ? absolute(home, "/cache")
                          : xdg_folder("XDG_CACHE_HOME", user_home, ".cache", &folders->cache_from);
  return folders->config && folders->data && folders->cache ? 0 : ABX_ENOMEM;
}

/* Any of the folders on the way may be a link into the project, and the last ones may not exist. */
static bool leads_into(const char *folder, const char *project) {
  char head[PATH_MAX], real[PATH_MAX];
  for (const char *end = folder; *end;) {
    end += 1 + strcspn(end + 1, "/");
    if (abx__path(head, NULL, "%.*s", (int)(end - folder), folder) < 0 || !realpath(head, real))
      break;
    if (abx__path_within(real, project) && !strstr(end, "/../")) return true;
  }
  return false;
}

int abx__folders_check_outside(const abx__folders *folders, const char *project,
                               abx__error *error) {
  const char *const chosen[][2] = {{folders->config, folders->config_from},
                                   {folders->data, folders->data_from},
                                   {folders->cache, folders->cache_from}};
  for (size_t i = 0; i < ABX__COUNT(chosen); i++)
    if (chosen[i][1] && leads_into(chosen[i][0], project) &&
        abx__can_be_project(project, folders->user_home))
      return abx__fail(error, ABX_EPOLICY,
                       "$%s puts agentbox's own files (%s) in the project, which could then supply "
                       "them; move that folder out of the project, or unset the variable",
                       chosen[i][1], ABX__SHOWN(chosen[i][0]));
  return 0;
}

static void destroy(abx_ctx *ctx) {
  free(ctx->folders.config);
  free(ctx->folders.data);
  free(ctx->folders.cache);
  free(ctx->folders.user_home);
  free(ctx->read_buffer);
  if (ctx->owns_loop) free(ctx->loop);
  free(ctx);
}

static void on_wake(uv_async_t *wake) { abx__jobs_poll(wake->data); }

static int start_loop(abx_ctx *ctx, uv_loop_t *borrowed) {
  ctx->owns_loop = !borrowed;
  ctx->loop = borrowed ? borrowed : calloc(1, sizeof *ctx->loop);
  if (!ctx->loop) return ABX_ENOMEM;
  if (!borrowed && uv_loop_init(ctx->loop) < 0) {
    if (uv_backend_fd(ctx->loop) > 0) close(uv_backend_fd(ctx->loop)); /* older libuv leaves it */
    return ABX_ESYS;
  }
  if (uv_async_init(ctx->loop, &ctx->wake, on_wake) < 0) {
    if (!borrowed) uv_loop_close(ctx->loop);
    return ABX_ESYS;
  }
  uv_idle_init(ctx->loop, &ctx->idle);
  uv_timer_init(ctx->loop, &ctx->wait_limit);
  ctx->wake.data = ctx->idle.data = ctx->wait_limit.data = ctx;
  /* A private loop must always have something to wait for. The caller's must be able to end. */
  if (borrowed) uv_unref((uv_handle_t *)&ctx->wake);
  return 0;
}

int32_t abx_ctx_new(void *uv_loop, const abx_value *options, abx_ctx **out) {
  if (!out) return ABX_EINVAL;
  *out = NULL;
  ABX__TRY(abx__json_check(abx__json_of(options), "home:string", NULL));
  abx_ctx *ctx = calloc(1, sizeof *ctx);
  if (!ctx) return ABX_ENOMEM;
  int rc = find_folders(&ctx->folders, abx__json_string(abx__json_of(options), "home"));
  if (rc == 0) rc = abx__projects_add(".", ctx->folders.user_home, NULL);
  if (rc == 0) rc = start_loop(ctx, uv_loop);
  if (rc < 0) {
    destroy(ctx);
    return rc;
  }
  ctx->watches_changed = true;
  ctx->holds = 1; /* the embedder's */
  *out = ctx;
  return 0;
}

abx_ctx *abx__ctx_new_bare(void) {
  abx_ctx *ctx = calloc(1, sizeof *ctx);
  if (!ctx) return NULL;
  ctx->holds = 1;
  if (start_loop(ctx, NULL) == 0) return ctx;
  destroy(ctx);
  return NULL;
}

static void on_handle_closed(uv_handle_t *handle) {
  abx_ctx *ctx = handle->data;
  if (++ctx->closed_handles == 3 && !ctx->owns_loop) destroy(ctx);
}

void abx__ctx_hold(abx_ctx *ctx) { ctx->holds++; }

void abx__ctx_release(abx_ctx *ctx) {
  if (--ctx->holds) return;
  uv_close((uv_handle_t *)&ctx->wake, on_handle_closed);
  uv_close((uv_handle_t *)&ctx->idle, on_handle_closed);
  uv_close((uv_handle_t *)&ctx->wait_limit, on_handle_closed);
}

static int refuse_reentry(abx_ctx *ctx) {
  if (!ctx->running) return 0;
  return abx__fail(&ctx->error, ABX_EBUSY, "this cannot be called from a callback");
}

int32_t abx_ctx_free(abx_ctx *ctx) {
  if (!ctx) return 0;
  ABX__TRY(refuse_reentry(ctx));
  if (ctx->user_handles)
    return abx__fail(&ctx->error, ABX_EBUSY, "%zu boxes or operations are still open",
                     ctx->user_handles);
  abx__ctx_release(ctx);
  if (!ctx->owns_loop) return 0;
  ctx->running = true;
  while (uv_run(ctx->loop, UV_RUN_DEFAULT)) continue;
  uv_loop_close(ctx->loop);
  destroy(ctx);
  return 0;
}

const char *abx_ctx_error(const abx_ctx *ctx) { return ctx ? ctx->error.text : ""; }

void abx__ctx_stay_awake(abx_ctx *ctx) {
  if (ctx->owns_loop) uv_stop(ctx->loop);
}

static int require_private_loop(abx_ctx *ctx) {
  if (!ctx) return ABX_EINVAL;
  if (ctx->owns_loop) return 0;
  return abx__fail(&ctx->error, ABX_EINVAL, "this context runs on the caller's own loop");
}

static void on_wait_limit(uv_timer_t *timer) { abx__ctx_stay_awake(timer->data); }

int32_t abx_ctx_run(abx_ctx *ctx, int64_t wait_ms) {
  ABX__TRY(require_private_loop(ctx));
  ABX__TRY(refuse_reentry(ctx));
  uv_update_time(ctx->loop);
  if (wait_ms > 0) uv_timer_start(&ctx->wait_limit, on_wait_limit, (uint64_t)wait_ms, 0);
  ctx->running = true;
  ctx->watches_changed = false;
  uv_run(ctx->loop, wait_ms == 0 ? UV_RUN_NOWAIT : UV_RUN_ONCE);
  ctx->running = false;
  uv_timer_stop(&ctx->wait_limit);
  return 0;
}

int32_t abx_ctx_fd(abx_ctx *ctx) {
  ABX__TRY(require_private_loop(ctx));
  return uv_backend_fd(ctx->loop);
}

int64_t abx_ctx_timeout(abx_ctx *ctx) {
  if (require_private_loop(ctx) < 0) return -1;
  uv_update_time(ctx->loop);
  return ctx->watches_changed ? 0 : uv_backend_timeout(ctx->loop);
}

void abx_ctx_wake(abx_ctx *ctx) {
  if (ctx) uv_async_send(&ctx->wake);
}
