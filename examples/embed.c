/* Runs a shell command in a box on the program's own libuv loop, and exports what it changed.
 *
 *   embed FOLDER COMMAND [RULE[=ADDRESS:PORT]...]
 *
 * The program is part of the policy. It is asked about each connection and answers from a timer,
 * as one would after asking a person or a service: a connection that a rule allows is let through,
 * unless the host's name starts with "tracker.". */
#include <agentbox.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

enum { THINKING_MS = 200, FAILED = 125 };

typedef struct session {
  uv_loop_t loop;
  abx_ctx *ctx;
  abx_box *box;
  abx_op *op; /* the command, then the export */
  int status;
} session;

typedef struct question {
  uv_timer_t timer;
  session *session;
  uint64_t id;
  abx_value *about;
} question;

/* Names from a guest may hold terminal commands, so they are escaped. */
static void print_line(const char *label, const char *name) {
  char *safe = abx_escape(name, strlen(name));
  fprintf(stderr, "%s %s\n", label, safe ? safe : "?");
  abx_free(safe);
}

static void end_session(session *s, const char *problem) {
  if (problem) {
    fprintf(stderr, "embed: %s\n", problem);
    s->status = FAILED;
  }
  if (s->op) abx_op_free(s->op);
  if (s->box) abx_box_close(s->box);
  s->op = NULL;
  s->box = NULL;
}

static void free_question(uv_handle_t *timer) {
  question *q = timer->data;
  abx_value_free(q->about);
  free(q);
}

static void answer(uv_timer_t *timer) {
  question *q = timer->data;
  const char *host = abx_question_host(q->about);
  int is_bare = !abx_value_get(q->about, "host"); /* an address could be any host's */
  int unwanted = is_bare || strncmp(host, "tracker.", strlen("tracker.")) == 0;
  /* The guest may have given up by now, and then this gives ABX_ESTALE. */
  abx_box *box = q->session->box;
  if (box && abx_box_decide(box, q->id, unwanted ? ABX_DENY : ABX_PASS, NULL) == 0)
    print_line(unwanted ? "refused" : "left to the rules:", host);
  uv_close((uv_handle_t *)timer, free_question);
}

static void on_box_event(const abx_event *event, void *user) {
  session *s = user;
  const char *text;
  if (event->kind == ABX_EVENT_NOTICE && abx_value_get_string(event->value, "text", &text) == 0)
    fprintf(stderr, "embed: %s\n", text);
  if (event->kind != ABX_EVENT_QUESTION) return;

  question *q = malloc(sizeof *q);
  if (!q) return; /* silence denies */
  /* An event is only borrowed. */
  *q = (question){.session = s, .id = event->id, .about = abx_value_copy(event->value)};
  uv_timer_init(&s->loop, &q->timer);
  q->timer.data = q;
  uv_timer_start(&q->timer, answer, THINKING_MS, 0);
}

static void print_paths(const char *label, const abx_value *files) {
  const char *path;
  for (size_t i = 0; i < abx_value_count(files); i++)
    if (abx_value_get_string(abx_value_at(files, i), "path", &path) == 0) print_line(label, path);
}

static void on_export_event(const abx_event *event, void *user) {
  session *s = user;
  if (event->kind != ABX_EVENT_DONE) return;
  print_paths("exported", abx_value_get(abx_op_result(s->op), "applied"));
  print_paths("held back", abx_value_get(abx_op_result(s->op), "held"));
  end_session(s, abx_op_status(s->op) < 0 ? abx_op_error(s->op) : NULL);
}

static void on_command_done(session *s) {
  s->status = abx_op_exit_status(s->op);
  if (s->status < 0) {
    end_session(s, abx_op_error(s->op));
    return;
  }
  abx_op_free(s->op);
  s->op = NULL;
  if (s->status != 0)
    end_session(s, NULL);
  else if (abx_box_export(s->box, NULL, &s->op) < 0 || abx_op_listen(s->op, on_export_event, s) < 0)
    end_session(s, abx_ctx_error(s->ctx));
}

static void on_command_event(const abx_event *event, void *user) {
  if (event->kind == ABX_EVENT_STDOUT) fwrite(event->data, 1, event->len, stdout);
  if (event->kind == ABX_EVENT_STDERR) fwrite(event->data, 1, event->len, stderr);
  if (event->kind == ABX_EVENT_DONE) on_command_done(user);
}

static int32_t start_box(session *s, const char *folder, char **rules) {
  abx_config *config = NULL;
  int32_t rc = abx_config_new(&config);
  if (rc < 0) return rc;
  /* If one of these fails, so does the start, with the reason. */
  abx_config_set(config, "workspace.path", folder);
  for (; *rules; rules++) abx_config_set(config, "allow", *rules);
  abx_config_add_hook(config, "on_connect");
  rc = abx_box_start(s->ctx, config, NULL, &s->box);
  abx_config_free(config);
  return rc < 0 ? rc : abx_box_listen(s->box, on_box_event, s);
}

int main(int argc, char **argv) {
  if (argc < 3) {
    fputs("usage: embed FOLDER COMMAND [RULE[=ADDRESS:PORT]...]\n", stderr);
    return FAILED;
  }
  session s = {0};
  if (uv_loop_init(&s.loop) < 0 || abx_ctx_new(&s.loop, NULL, &s.ctx) < 0) {
    fputs("embed: cannot make a context\n", stderr);
    return FAILED;
  }

  /* The command need not wait for the box: it starts once the box runs. */
  const char *command[] = {"sh", "-c", argv[2]};
  int32_t rc = start_box(&s, argv[1], argv + 3);
  if (rc >= 0) rc = abx_box_exec(s.box, command, 3, NULL, &s.op);
  if (rc >= 0) rc = abx_op_listen(s.op, on_command_event, &s);
  if (rc < 0) end_session(&s, *abx_ctx_error(s.ctx) ? abx_ctx_error(s.ctx) : abx_strerror(rc));

  uv_run(&s.loop, UV_RUN_DEFAULT);
  rc = abx_ctx_free(s.ctx);
  uv_run(&s.loop, UV_RUN_DEFAULT); /* the context's own handles close */
  return rc < 0 || uv_loop_close(&s.loop) < 0 ? FAILED : s.status;
}
