/* A small coding agent: a model with one tool, a shell in a box that has a copy of this folder and
 * no network. The model's key stays on the host. What it changed is printed as a patch.
 *
 *   MODEL_KEY=... harness CHAT_COMPLETIONS_URL MODEL TASK > work.patch
 *
 * Build it with: cc harness.c $(pkg-config --cflags --libs agentbox libcurl) */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <agentbox.h>
#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TURNS = 50, COMMAND_MS = 120000, MAX_SHOWN = 16000, MODEL_SECONDS = 600 };

static const char tools[] =
    "[{\"type\": \"function\", \"function\": {\"name\": \"shell\","
    "  \"description\": \"Runs a shell command in the project's folder\","
    "  \"parameters\": {\"type\": \"object\", \"required\": [\"command\"],"
    "                   \"properties\": {\"command\": {\"type\": \"string\"}}}}}]";

/* What the model says is as untrusted as what the guest does. */
static void show(const char *label, const char *text) {
  char *safe = abx_escape(text, strlen(text));
  fprintf(stderr, "%s %s\n", label, safe ? safe : "?");
  abx_free(safe);
}

/* A box lives only while its context runs, so this waits for both. */
static CURLcode perform(abx_ctx *ctx, CURL *curl) {
  CURLM *multi = curl_multi_init();
  int running = 0;
  curl_multi_add_handle(multi, curl);
  while (curl_multi_perform(multi, &running) == CURLM_OK && running) {
    struct curl_waitfd box = {.fd = abx_ctx_fd(ctx), .events = CURL_WAIT_POLLIN};
    int64_t timeout = abx_ctx_timeout(ctx);
    curl_multi_poll(multi, &box, 1, timeout < 0 || timeout > 1000 ? 1000 : (int)timeout, NULL);
    abx_ctx_run(ctx, 0);
  }
  const CURLMsg *end = curl_multi_info_read(multi, &running);
  CURLcode code = end ? end->data.result : CURLE_FAILED_INIT;
  curl_multi_remove_handle(multi, curl);
  curl_multi_cleanup(multi);
  return code;
}

/* Gives the model's next message, or NULL after saying why not. */
static abx_value *ask_model(abx_ctx *ctx, const char *url, const char *model,
                            const abx_value *messages) {
  char *bytes = NULL;
  size_t len = 0;
  FILE *reply = open_memstream(&bytes, &len);
  if (!reply) return NULL;
  abx_value *request = abx_value_map();
  abx_value_set_string(request, "model", model);
  abx_value_set(request, "messages", abx_value_copy(messages));
  abx_value_set(request, "tools", abx_value_from_json(tools, strlen(tools)));
  char *json = abx_value_to_json(request, 0);

  CURL *curl = curl_easy_init();
  struct curl_slist *headers = curl_slist_append(NULL, "Content-Type: application/json");
  curl_easy_setopt(curl, CURLOPT_URL, url);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
  curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
  curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, getenv("MODEL_KEY"));
  curl_easy_setopt(curl, CURLOPT_POSTFIELDS, json ? json : "");
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, reply);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)MODEL_SECONDS);
  CURLcode code = perform(ctx, curl);
  fclose(reply);

  abx_value *parsed = abx_value_from_json(bytes, len);
  const abx_value *choice = abx_value_at(abx_value_get(parsed, "choices"), 0);
  abx_value *next = abx_value_copy(abx_value_get(choice, "message"));
  if (!next) show("harness: the model did not answer:", code ? curl_easy_strerror(code) : bytes);
  abx_value_free(parsed);
  curl_easy_cleanup(curl);
  curl_slist_free_all(headers);
  abx_free(json);
  abx_value_free(request);
  free(bytes);
  return next;
}

/* Writes what the model is told. A failure is news for it too. */
static void run_shell(abx_box *box, const char *command, char told[MAX_SHOWN]) {
  const char *argv[] = {"sh", "-c", "exec sh -c \"$0\" 2>&1", command};
  abx_value *options = abx_value_map();
  abx_value_set_int(options, "timeout_ms", COMMAND_MS);
  abx_run_result result = ABX_RUN_RESULT_INIT;
  show("$", command);
  if (abx_box_run(box, argv, 4, options, &result) < 0)
    snprintf(told, MAX_SHOWN, "failed: %s", result.error);
  else
    snprintf(told, MAX_SHOWN, "status %d\n%s", result.status, result.out);
  abx_run_result_free(&result);
  abx_value_free(options);
}

static abx_value *answer_call(abx_box *box, const abx_value *call) {
  const char *id = "", *json = "", *command;
  char told[MAX_SHOWN] = "failed: no command";
  abx_value_get_string(call, "id", &id);
  abx_value_get_string(abx_value_get(call, "function"), "arguments", &json);
  abx_value *arguments = abx_value_from_json(json, strlen(json));
  if (abx_value_get_string(arguments, "command", &command) == 0) run_shell(box, command, told);
  abx_value_free(arguments);

  abx_value *answer = abx_value_map();
  abx_value_set_string(answer, "role", "tool");
  abx_value_set_string(answer, "tool_call_id", id);
  abx_value_set_string(answer, "content", told);
  return answer;
}

/* Gives 0 once the model has no more to run. */
static int converse(abx_ctx *ctx, abx_box *box, char **argv) {
  abx_value *messages = abx_value_list(), *task = abx_value_map();
  abx_value_set_string(task, "role", "user");
  abx_value_set_string(task, "content", argv[3]);
  abx_value_append(messages, task);
  size_t count = 1;
  for (int turn = 1; count; turn++) {
    if (turn > MAX_TURNS) show("harness:", "the model has had its last turn");
    abx_value *next = turn > MAX_TURNS ? NULL : ask_model(ctx, argv[1], argv[2], messages);
    if (!next) break;
    const char *said;
    if (abx_value_get_string(next, "content", &said) == 0 && *said) show("model:", said);
    abx_value_append(messages, abx_value_copy(next));
    const abx_value *calls = abx_value_get(next, "tool_calls");
    count = abx_value_count(calls);
    for (size_t i = 0; i < count; i++)
      abx_value_append(messages, answer_call(box, abx_value_at(calls, i)));
    abx_value_free(next);
  }
  abx_value_free(messages);
  return count ? 1 : 0;
}

static void print_output(const abx_event *event, void *user) {
  if (event->kind == ABX_EVENT_STDOUT) fwrite(event->data, 1, event->len, user);
}

/* Takes what a call that gave `*op` returned. */
static int32_t finish(int32_t rc, abx_op **op) {
  if (rc >= 0) rc = abx_op_listen(*op, print_output, stdout);
  if (rc >= 0) rc = abx_op_wait(*op);
  abx_op_free(*op);
  return rc;
}

int main(int argc, char **argv) {
  abx_ctx *ctx;
  if (argc != 4) {
    fputs("usage: harness CHAT_COMPLETIONS_URL MODEL TASK\n", stderr);
    return 2;
  }
  if (abx_ctx_new(NULL, NULL, &ctx) < 0) return 1;
  abx_config *config = NULL;
  abx_box *box = NULL;
  abx_op *op;
  int32_t rc = abx_config_new(&config);
  if (rc >= 0) rc = abx_config_set(config, "workspace.path", ".");
  if (rc >= 0) rc = abx_box_start(ctx, config, NULL, &box);
  if (rc >= 0) rc = finish(abx_box_ready(box, &op), &op);
  int status = rc < 0 ? 1 : converse(ctx, box, argv);
  if (rc >= 0) rc = finish(abx_box_patch(box, NULL, &op), &op);
  if (rc < 0) fprintf(stderr, "harness: %s\n", abx_ctx_error(ctx));
  abx_box_close(box);
  abx_config_free(config);
  abx_ctx_free(ctx);
  return rc < 0 ? 1 : status;
}
