/* Freezing, as a turn. */
#include <stdlib.h>

#include "box/workspace_part.h"

typedef struct freeze_request {
  abx_box *box;
  json_t *ignored;
  abx__changeset *set;
  abx__frozen_cb done;
  void *user;
} freeze_request;

abx__limits abx__workspace_limits(const abx_box *box) {
  return abx__limits_of(json_object_get(box->settings, "workspace"));
}

int abx__workspace_freeze_now(abx_box *box, abx__job *job, abx__transfer *guest, json_t *ignored,
                              abx__changeset **out, abx__error *error) {
  const char *store = box->workspace->store;
  abx__freeze_spec spec = {job, store, box->workspace->read_only ? NULL : guest, ignored,
                           abx__workspace_limits(box)};
  bool lasting = guest && box->workspace->quiet;
  ABX__TRY(abx__freeze(&spec, out, error));
  /* Failing to note it costs only a rescue VM. */
  if (lasting) abx__store_set_current(store, true, NULL);
  return 0;
}

static int freeze(abx__job *job, abx__transfer *guest, void *user, abx__error *error) {
  freeze_request *request = user;
  return abx__workspace_freeze_now(request->box, job, guest, request->ignored, &request->set,
                                   error);
}

static void frozen(void *user, const abx__error *error) {
  freeze_request *request = user;
  if (error) abx__changeset_free(request->set);
  request->done(request->user, error ? NULL : request->set, error);
  json_decref(request->ignored);
  free(request);
}

int abx__workspace_freeze(abx_box *box, abx_op *op, json_t *ignored, abx__frozen_cb done,
                          void *user, abx__error *error) {
  freeze_request *request = malloc(sizeof *request);
  if (!request) return abx__fail_memory(error);
  *request = (freeze_request){box, ignored, NULL, done, user};
  abx__turn_spec spec = {freeze, frozen, request};
  spec.host_first = box->workspace && box->workspace->read_only;
  int rc = abx__workspace_turn(box, op, &spec, error);
  if (rc < 0)
    free(request);
  else
    json_incref(ignored);
  return rc;
}
