/* Turns devcontainer.json into settings. Each key is either obeyed, or named as ignored. Nothing in
 * the file reads or runs on the host. */
#include "policy/load/devcontainer.h"

#include <stdlib.h>

#include "core/text.h"

enum { MAX_NOTES = 64, MAX_COMMANDS = 64, MAX_TEXT = 1 << 20 };

/* ---- JSON with comments ---- */

static char *skip_string(char *at) {
  for (at++; *at && *at != '"'; at++) at += *at == '\\' && at[1];
  return at + (*at == '"');
}

/* Comments and trailing commas become spaces, so that errors keep their lines. */
static void blank_extras(char *at) {
  char *comma = NULL, previous = 0;
  while (*at) {
    char *end = NULL;
    if (abx__starts_with(at, "//")) end = at + strcspn(at, "\r\n");
    if (abx__starts_with(at, "/*") && (end = strstr(at + 2, "*/"))) end += 2;
    if (end) {
      for (; at < end; at++) *at = *at == '\n' ? '\n' : ' ';
    } else if (strchr(" \t\r\n", *at)) {
      at++;
    } else {
      if (comma && strchr("]}", *at)) *comma = ' ';
      comma = *at == ',' && !strchr("[{,", previous) ? at : NULL;
      previous = *at;
      at = *at == '"' ? skip_string(at) : at + 1;
    }
  }
}

/* ---- Variables ---- */

typedef struct reader {
  json_t *file, *policy, *env, *commands, *ignored;
  const char *project;
  abx__error *error;
  bool failed; /* for lack of memory */
} reader;

typedef struct scope {
  reader *reading; /* set while the file is read; else the other two are */
  const json_t *env;
  const char *workspace;
} scope;

static void note(reader *in, const char *subject, const char *why) {
  size_t count = json_array_size(in->ignored);
  if (count > MAX_NOTES) return;
  json_t *text = count == MAX_NOTES ? json_string("more is ignored than can be listed")
                                    : json_sprintf("%s is ignored: %s", ABX__SHOWN(subject), why);
  in->failed |= json_array_append_new(in->ignored, text) < 0;
}

static const char *last_name(const char *path) {
  const char *slash = path ? strrchr(path, '/') : NULL;
  return slash ? slash + 1 : path;
}

/* `rest` is KIND[:NAME[:DEFAULT]]. NULL leaves it as it is, for a shell perhaps. */
static const char *value_of(const scope *in, char *rest) {
  const char *kind = strsep(&rest, ":"), *name = strsep(&rest, ":"), *otherwise = rest ? rest : "";
  if (!in->reading) {
    if (strcmp(kind, "containerWorkspaceFolder") == 0) return in->workspace;
    if (strcmp(kind, "containerWorkspaceFolderBasename") == 0) return last_name(in->workspace);
    if (!name || strcmp(kind, "containerEnv") != 0) return NULL;
    const char *value = abx__json_string(in->env, name);
    return value ? value : otherwise;
  }
  if (strcmp(kind, "localWorkspaceFolderBasename") == 0) return last_name(in->reading->project);
  if (strcmp(kind, "localWorkspaceFolder") == 0 || strcmp(kind, "devcontainerId") == 0) {
    note(in->reading, kind, "a box has no such thing, so it is empty");
    return "";
  }
  if (!name || (strcmp(kind, "localEnv") != 0 && strcmp(kind, "env") != 0)) return NULL;
  note(in->reading, name, "it would read the host's environment; pass it with -e or --secret");
  return otherwise;
}

static json_t *expand(const scope *in, const char *text) {
  abx__buf out = {.max = MAX_TEXT};
  for (const char *start, *end;
       !out.bad && (start = strstr(text, "${")) && (end = strchr(start, '}')); text = end + 1) {
    char *inner = strndup(start + 2, (size_t)(end - start - 2));
    const char *value = inner ? value_of(in, inner) : NULL;
    abx__buf_add(&out, text, (size_t)((value ? start : end + 1) - text));
    if (value) abx__buf_text(&out, value);
    out.bad |= !inner;
    free(inner);
  }
  abx__buf_text(&out, text);
  json_t *result = out.bad ? NULL : abx__json_text(out.len ? (char *)out.data : "");
  abx__buf_free(&out);
  return result;
}

json_t *abx__devcontainer_expand(const char *text, const json_t *env, const char *workspace) {
  return expand(&(scope){NULL, env, workspace}, text);
}

/* ---- Keys ---- */

static json_t *text_of(reader *in, const json_t *string) {
  json_t *text = expand(&(scope){.reading = in}, json_string_value(string));
  in->failed |= !text;
  return text;
}

static void set(reader *in, json_t *map, const char *key, json_t *value) {
  in->failed |= json_object_set_new(map, key, value) < 0;
}

static int expect(reader *in, const char *key, const char *wanted) {
  return abx__fail(in->error, ABX_EPOLICY, "%s must be %s", ABX__SHOWN(key), wanted);
}

/* Removes the key from `map`, so that what is left at the end was not obeyed. A null is absent. */
static json_t *take(reader *in, json_t *map, const char *key) {
  json_t *value = json_object_get(map, key);
  /* "" keeps what was taken alive. */
  in->failed |= value && json_array_append(json_object_get(in->file, ""), value) < 0;
  json_object_del(map, key);
  return in->failed || json_is_null(value) ? NULL : value;
}

static int move_text(reader *in, json_t *from, const char *key, json_t *to, const char *name) {
  json_t *value = take(in, from, key);
  if (value && !json_is_string(value)) return expect(in, key, "a string");
  if (json_string_length(value)) set(in, to, name, text_of(in, value));
  return 0;
}

static void note_the_rest(reader *in, json_t *map) {
  static const char *const widening[] = {"mounts",      "workspaceMount", "runArgs", "privileged",
                                         "securityOpt", "capAdd",         "options", "secrets"};
  const char *key;
  json_t *value;
  json_object_foreach(map, key, value) {
    const char *why = "it is not supported";
    if (strcmp(key, "initializeCommand") == 0) why = "it would run on the host";
    if (strcmp(key, "features") == 0) why = "they are not supported; install them in a Dockerfile";
    for (size_t i = 0; i < ABX__COUNT(widening); i++)
      if (strcmp(key, widening[i]) == 0) why = "it would widen access, which only a policy can";
    if (*key) note(in, key, why);
  }
}

static int read_build(reader *in, json_t *image) {
  json_t *build = take(in, in->file, "build"), *args = take(in, build, "args"), *value;
  if (build && !json_is_object(build)) return expect(in, "build", "an object");
  if (args && !json_is_object(args)) return expect(in, "build.args", "an object");
  ABX__TRY(move_text(in, in->file, "dockerFile", image, "dockerfile"));
  ABX__TRY(move_text(in, in->file, "context", image, "context"));
  ABX__TRY(move_text(in, build, "dockerfile", image, "dockerfile"));
  ABX__TRY(move_text(in, build, "context", image, "context"));
  ABX__TRY(move_text(in, build, "target", image, "target"));
  set(in, image, "args", json_object());
  const char *name;
  json_object_foreach(args, name, value) {
    if (!json_is_string(value)) return expect(in, name, "a string");
    set(in, json_object_get(image, "args"), name, text_of(in, value));
  }
  note_the_rest(in, build);
  return 0;
}

static int read_image(reader *in, json_t *result) {
  if (json_object_get(in->file, "dockerComposeFile"))
    return abx__fail(in->error, ABX_ENOTSUP,
                     "dockerComposeFile is not supported; name an image in the policy, with "
                     "docker = true, and run compose in the box");
  set(in, result, "image", json_object());
  ABX__TRY(read_build(in, json_object_get(result, "image")));
  if (json_object_get(json_object_get(result, "image"), "dockerfile")) return 0;
  ABX__TRY(move_text(in, in->file, "image", result, "image"));
  const char *name = abx__json_string(result, "image");
  if (!name) return abx__fail(in->error, ABX_EPOLICY, "it needs an image or a build.dockerfile");
  if (strspn(name, "/.~")) return expect(in, "image", "a name in a registry");
  /* With a tag, it is never one of the built-in images. */
  if (!strchr(name, ':')) set(in, result, "image", json_sprintf("%s:latest", name));
  return 0;
}

static int read_environment(reader *in, const char *key) {
  json_t *map = take(in, in->file, key), *value;
  const char *name;
  if (map && !json_is_object(map)) return expect(in, key, "an object");
  json_object_foreach(map, name, value) {
    if (!*name || strchr(name, '=')) return expect(in, key, "keyed by names without '='");
    if (!json_is_string(value) && !json_is_null(value)) return expect(in, name, "a string or null");
    json_t *pair = json_pack("[so]", name, json_is_null(value) ? json_null() : text_of(in, value));
    in->failed |= json_array_append_new(in->env, pair) < 0;
  }
  return 0;
}

static int read_ports(reader *in) {
  json_t *list = take(in, in->file, "forwardPorts"), *port;
  size_t i;
  if (list && !json_is_array(list)) return expect(in, "forwardPorts", "a list");
  json_array_foreach(list, i, port) {
    const char *text = json_string_value(port);
    if (text && abx__starts_with(text, "localhost:")) text += strlen("localhost:");
    if (text && strchr(text, ':'))
      note(in, text, "only the box's own ports are forwarded");
    else
      in->failed |= json_array_append_new(json_object_get(in->policy, "ports"),
                                          text ? json_string(text) : json_incref(port)) < 0;
  }
  return 0;
}

static int add_command(reader *in, const char *name, const json_t *value, bool creates) {
  size_t count = json_is_string(value) ? 1 : json_array_size(value);
  if (!json_is_string(value) && !json_is_array(value))
    return expect(in, name, "a string or a list of strings");
  if (!json_string_length(value) && !json_array_size(value)) return 0;
  if (json_array_size(in->commands) == MAX_COMMANDS)
    return abx__fail(in->error, ABX_ELIMIT, "it has more than %d commands", MAX_COMMANDS);
  json_t *argv = json_is_string(value) ? json_pack("[ss]", "/bin/sh", "-c") : json_array();
  json_t *command = json_pack("{ss so sb}", "name", name, "argv", argv, "creates", creates);
  if (json_array_append_new(in->commands, command) < 0) return abx__fail_memory(in->error);
  for (size_t i = 0; i < count; i++) {
    const json_t *word = json_is_string(value) ? value : json_array_get(value, i);
    if (!json_is_string(word)) return expect(in, name, "a list of strings");
    in->failed |= json_array_append_new(argv, text_of(in, word)) < 0;
  }
  return 0;
}

static int read_commands(reader *in, const char *key, bool creates) {
  json_t *value = take(in, in->file, key), *each;
  const char *label;
  if (value && !json_is_object(value)) return add_command(in, key, value, creates);
  json_object_foreach(value, label, each) {
    char name[384];
    snprintf(name, sizeof name, "%s.%s", key, ABX__SHOWN(label));
    ABX__TRY(add_command(in, name, each, creates));
  }
  return 0;
}

static int read_keys(reader *in, json_t *result) {
  set(in, in->file, "", json_array());
  take(in, in->file, "name");
  take(in, in->file, "$schema");
  ABX__TRY(read_image(in, result));
  ABX__TRY(move_text(in, in->file, "containerUser", in->policy, "user"));
  ABX__TRY(move_text(in, in->file, "remoteUser", in->policy, "user"));
  if (json_string_length(json_object_get(in->file, "workspaceFolder")))
    set(in, in->policy, "workspace", json_object());
  ABX__TRY(
      move_text(in, in->file, "workspaceFolder", json_object_get(in->policy, "workspace"), "at"));
  const json_t *overrides = take(in, in->file, "overrideCommand");
  if (overrides && !json_is_boolean(overrides))
    return expect(in, "overrideCommand", "true or false");
  if (!json_is_false(overrides)) set(in, in->policy, "entrypoint", json_array());
  ABX__TRY(read_environment(in, "containerEnv"));
  ABX__TRY(read_environment(in, "remoteEnv"));
  ABX__TRY(read_ports(in));
  ABX__TRY(read_commands(in, "onCreateCommand", true));
  ABX__TRY(read_commands(in, "updateContentCommand", true));
  ABX__TRY(read_commands(in, "postCreateCommand", true));
  ABX__TRY(read_commands(in, "postStartCommand", false));
  note_the_rest(in, in->file);
  return 0;
}

static int parse(const char *text, size_t len, json_t **out, abx__error *error) {
  if (memchr(text, 0, len)) return abx__fail(error, ABX_EPOLICY, "it is not text");
  char *plain = strndup(text, len);
  if (!plain) return abx__fail_memory(error);
  blank_extras(plain);
  json_error_t why;
  *out = json_loads(plain, 0, &why);
  free(plain);
  if (!*out) return abx__fail(error, ABX_EPOLICY, "line %d: %s", why.line, ABX__SHOWN(why.text));
  return json_is_object(*out) ? 0 : abx__fail(error, ABX_EPOLICY, "it must hold an object");
}

int abx__devcontainer_read(const char *text, size_t len, const char *project, json_t **out,
                           abx__error *error) {
  json_t *result =
      json_pack("{s{s[]} s{s[]s[]s[]}}", "policy", "ports", "rest", "env", "commands", "ignored");
  json_t *rest = json_object_get(result, "rest");
  reader in = {.policy = json_object_get(result, "policy"),
               .env = json_object_get(rest, "env"),
               .commands = json_object_get(rest, "commands"),
               .ignored = json_object_get(rest, "ignored"),
               .project = project,
               .error = error};
  int rc = result ? parse(text, len, &in.file, error) : abx__fail_memory(error);
  if (rc == 0) rc = read_keys(&in, result);
  if (in.failed) rc = abx__fail(error, ABX_ELIMIT, "it is too large");
  json_decref(in.file);
  if (rc < 0) json_decref(result);
  *out = rc < 0 ? NULL : result;
  return rc;
}
