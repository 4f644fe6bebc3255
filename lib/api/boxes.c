/* Implements the methods that look at all stored boxes, and lists them. */
#include "api/dispatch.h"
#include "box/storage/logs.h"
#include "box/storage/prune.h"
#include "box/storage/removed.h"
#include "box/summary.h"
#include "core/usage.h"

typedef struct listing {
  const abx_ctx *ctx;
  json_t *list;
  bool summary;
} listing;

/* A box that cannot be read is still listed, since it may hold work. */
static int add_box(void *user, const char *path, const char *name, abx__error *error) {
  listing *self = user;
  json_t *box;
  abx__error why;
  int rc = abx__record_describe(self->ctx, path, false, &box, &why);
  if (rc == ABX_ENOENT) return 0;
  if (rc == 0 && self->summary) abx__summary_add(path, box);
  if (rc < 0)
    box = json_pack("{so ss ss so}", "name", abx__json_text(name), "state", "stopped", "ended",
                    "failed", "error", abx__json_text(why.text));
  return json_array_append_new(self->list, box) < 0 ? abx__fail_memory(error) : 0;
}

static int add_removed_box(listing *self, json_t *entry, abx__error *error) {
  json_t *box;
  const char *path = abx__json_string_or_empty(entry, "path");
  if (!abx__json_int(entry, "expires", 0) ||
      abx__record_describe(self->ctx, path, true, &box, NULL) < 0)
    return 0;
  json_object_set_new(box, "size", json_integer((json_int_t)abx__space_of(path)));
  json_object_del(entry, "path");
  json_object_update(box, entry);
  return json_array_append_new(self->list, box) < 0 ? abx__fail_memory(error) : 0;
}

static int list_boxes(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  (void)job;
  json_t *removed;
  listing self = {op->ctx, *result = json_array(), abx__json_bool(op->options, "summary")};
  if (!self.list) return abx__fail_memory(error);
  if (!abx__json_bool(op->options, "removed"))
    return abx__each_entry(op->ctx->folders.data, "boxes", add_box, &self, error);
  abx__removed_sweep(op->ctx);
  int rc = abx__removed_list(op->ctx, &removed, error);
  for (size_t i = 0; rc == 0 && i < json_array_size(removed); i++)
    rc = add_removed_box(&self, json_array_get(removed, i), error);
  json_decref(removed);
  return rc;
}

static void run_list(abx_op *op) { abx__op_run_job(op, list_boxes, NULL); }

const abx__method abx__boxes_methods[] = {
    {"list", "removed:bool summary:bool", ABX__NEEDS_NO_BOX, run_list},
    {"recover", "name:string!", ABX__NEEDS_NO_BOX, abx__method_recover},
    {"discard", "name:string!", ABX__NEEDS_NO_BOX, abx__method_discard},
    {"audit_log", "name:string!", ABX__NEEDS_NO_BOX, abx__method_audit_log},
    {"audit_logs", "name:string", ABX__NEEDS_NO_BOX, abx__method_audit_logs},
    {"redact", "text:bytes!", ABX__NEEDS_NO_BOX, abx__method_redact},
    {"prune", "builds:bool cache:bool work:bool dry_run:bool older_than_ms:int only:string",
     ABX__NEEDS_NO_BOX, abx__method_prune},
    {"disk_usage", "", ABX__NEEDS_NO_BOX, abx__method_disk_usage},
    {NULL},
};
