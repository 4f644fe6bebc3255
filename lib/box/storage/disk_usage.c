/* Tells where the space goes, and how much of it a pruning would free. */
#include <stdio.h>

#include "box/storage/abandoned.h"
#include "box/storage/prune.h"
#include "core/usage.h"

/* Ways to prune, from the mildest on. Removed boxes keep images, logs and volumes, so a way that
 * deletes work is tried on one kind alone. */
static const struct way {
  const char *flags, *options;
} ways[] = {
    {"", "{}"},
    {" --cache", "{\"cache\": true}"},
    {" --builds", "{\"builds\": true}"},
    {" --older-than 0", "{\"older_than_ms\": 0}"},
    {" --yes", "{\"only\": \"removed\", \"work\": true}"},
    {" --yes", "{\"only\": \"volumes\", \"work\": true}"},
    {" --yes --older-than 0", "{\"only\": \"volumes\", \"work\": true, \"older_than_ms\": 0}"},
};

/* Each is a folder of that name, in the data folder or in the cache. */
static const struct kind {
  const char *name;
  bool cached;
} kinds[] = {{"boxes"},       {"removed"},       {"images"},        {"volumes"},
             {"journals"},    {"logs"},          {"staging"},       {"templates", true},
             {"setup", true}, {"lookups", true}, {"history", true}, {"kernels", true}};

/* The size of the entries of `kind` in a list of them, or with NULL of all. */
static json_int_t size_of_kind(const json_t *list, const char *kind) {
  json_int_t size = 0;
  for (size_t i = 0; i < json_array_size(list); i++) {
    const json_t *entry = json_array_get(list, i);
    if (!kind || strcmp(abx__json_string_or_empty(entry, "kind"), kind) == 0)
      size += abx__json_int(entry, "size", 0);
  }
  return size;
}

/* Follows a link at `parent`/`name` itself, by which a user may have moved it to another disk. */
static json_int_t space_in(const char *parent, const char *name) {
  char path[PATH_MAX];
  return abx__path(path, NULL, "%s/%s/", parent, name) == 0 ? (json_int_t)abx__space_of(path) : 0;
}

/* Of the three folders, one may lie in another. */
static json_int_t total_space(const abx__folders *folders) {
  const char *tops[] = {folders->data, folders->cache, folders->config};
  json_int_t total = 0;
  for (size_t i = 0; i < ABX__COUNT(tops); i++) {
    bool counted = false;
    for (size_t j = 0; j < ABX__COUNT(tops); j++)
      counted |= abx__path_within(tops[i], tops[j]) && (j < i || strcmp(tops[i], tops[j]) != 0);
    if (!counted) total += space_in(tops[i], ".");
  }
  return total;
}

/* For each way, what it would delete. The sizes are told even while nothing can be pruned. */
static void try_ways(const abx_ctx *ctx, abx__job *job, json_t *deleted[ABX__COUNT(ways)]) {
  abx__error why = {0};
  for (size_t i = 0; i < ABX__COUNT(ways) && !why.code; i++) {
    json_t *options = abx__json_parse(ways[i].options, strlen(ways[i].options), NULL);
    json_t *result = NULL;
    why.code = json_object_set_new(options, "dry_run", json_true()) < 0
                   ? abx__fail_memory(&why)
                   : abx__prune(ctx, job, options, &result, &why);
    deleted[i] = json_incref(json_object_get(result, "deleted"));
    json_decref(result);
    json_decref(options);
  }
  if (why.code) abx__job_notice(job, "prune", "cannot tell what could be freed: %s", why.text);
}

/* The command deletes nothing of another row. */
static json_t *row(const char *kind, json_int_t size, json_int_t reclaimable, const char *flags) {
  char how[128];
  snprintf(how, sizeof how, "agentbox prune --only %s%s", kind, flags);
  return json_pack("{ss sI sI ss*}", "kind", kind, "size", size, "reclaimable", reclaimable, "how",
                   reclaimable ? how : NULL);
}

static int disk_usage(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  const abx__folders *folders = &op->ctx->folders;
  json_t *abandoned, *rows = json_array(), *deleted[ABX__COUNT(ways)] = {0};
  try_ways(op->ctx, job, deleted);
  int rc = abx__abandoned_list(op->ctx, true, &abandoned, error), failed = 0;
  json_int_t listed = 0, reclaimable = 0;
  for (const struct kind *kind = kinds; kind < kinds + ABX__COUNT(kinds); kind++) {
    json_int_t size = space_in(kind->cached ? folders->cache : folders->data, kind->name);
    json_int_t most = strcmp(kind->name, "boxes") == 0 ? size_of_kind(abandoned, NULL) : 0;
    const char *flags = ways[0].flags;
    for (size_t i = 0; i < ABX__COUNT(ways); i++) {
      json_int_t freed = size_of_kind(deleted[i], kind->name);
      if (freed <= most) continue;
      most = freed;
      flags = ways[i].flags;
    }
    failed |= json_array_append_new(rows, row(kind->name, size, most, flags));
    listed += size;
    reclaimable += most;
  }
  json_int_t other = total_space(folders) - listed;
  if (other < 0) other = 0;
  failed |= json_array_append_new(rows, row("other", other, 0, ""));
  *result = json_pack("{sI sI so s{so so so}}", "size", listed + other, "reclaimable", reclaimable,
                      "kinds", rows, "folders", "data", abx__json_text(folders->data), "cache",
                      abx__json_text(folders->cache), "config", abx__json_text(folders->config));
  for (size_t i = 0; i < ABX__COUNT(ways); i++) json_decref(deleted[i]);
  json_decref(abandoned);
  return rc == 0 && (failed || !*result) ? abx__fail_memory(error) : rc;
}

void abx__method_disk_usage(abx_op *op) { abx__op_run_job(op, disk_usage, NULL); }
