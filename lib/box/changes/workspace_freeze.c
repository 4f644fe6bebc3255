/* Queues a task that freezes what has changed in the workspace into a change set. */
#include <stdlib.h>

#include "box/changes/workspace_part.h"
#include "workspace/send/send.h"
#include "workspace/sets/leftovers.h"

typedef struct freeze_request {
  abx_box *box;
  abx_op *op;
  json_t *named;
  bool only_named;
  abx__changeset *set;
  abx__frozen_cb done;
  void *user;
} freeze_request;

/* One named path comes out whatever its size. The guest could fill that much of the host's disk
 * anyway. The count of files still bounds the host's memory. */
static abx__limits limits_for(const freeze_request *request) {
  enum { FILES_OF_ONE_PATH = 500000 };
  abx__limits limits = request->box->settings.workspace.limits;
  char disk[PATH_MAX];
  struct stat status;
  if (!request->only_named || json_array_size(request->named) != 1 ||
      abx__path(disk, NULL, "%s/disk", request->box->workspace->store) < 0 ||
      stat(disk, &status) != 0)
    return limits;
  if (limits.size < (uint64_t)status.st_size) limits.size = (uint64_t)status.st_size;
  if (limits.files < FILES_OF_ONE_PATH) limits.files = FILES_OF_ONE_PATH;
  return limits;
}

int abx__workspace_look_outside(abx_box *box, abx__transfer *guest, abx__error *error) {
  struct abx__workspace_state *part = box->workspace;
  if (!guest || !part->quiet || part->looked_outside) return 0;
  part->looked_outside = true;
  return abx__leftovers_find_outside(part->store, guest, part->layer, &box->settings, error);
}

static int freeze_now(const freeze_request *request, abx__job *job, abx__transfer *guest,
                      abx__changeset **out, abx__error *error) {
  abx_box *box = request->box;
  const char *store = box->workspace->store;
  abx__freeze_spec spec = {job,
                           store,
                           box->workspace->read_only ? NULL : guest,
                           request->named,
                           limits_for(request),
                           request->only_named};
  bool lasting = guest && box->workspace->quiet;
  if (!abx__store_is_current(store)) ABX__TRY(abx__workspace_look_outside(box, guest, error));
  ABX__TRY(abx__freeze(&spec, out, error));
  int outdated = abx__send_track_merges(&spec, *out, error);
  if (outdated != 0) {
    abx__changeset_free(*out);
    *out = NULL;
    ABX__TRY(outdated < 0 ? outdated : abx__freeze(&spec, out, error));
  }
  /* Failing to note it costs only a rescue VM. */
  if (lasting) abx__store_set_current(store, !(*out)->by_name, NULL);
  return 0;
}

int abx__workspace_freeze_now(abx_box *box, abx__job *job, abx__transfer *guest, json_t *named,
                              abx__changeset **out, abx__error *error) {
  return freeze_now(&(freeze_request){.box = box, .named = named}, job, guest, out, error);
}

static int freeze(abx__job *job, abx__transfer *guest, void *user, abx__error *error) {
  freeze_request *request = user;
  return freeze_now(request, job, guest, &request->set, error);
}

static void frozen(void *user, const abx__error *error);

static int enqueue_freeze(freeze_request *request, abx__error *error) {
  abx__workspace_task spec = {freeze, frozen, request};
  spec.host_first = request->box->workspace && request->box->workspace->read_only;
  return abx__workspace_enqueue(request->box, request->op, &spec, error);
}

static void frozen(void *user, const abx__error *error) {
  freeze_request *request = user;
  if (error && error->code == ABX_ELIMIT && json_array_size(request->named) &&
      !request->only_named) {
    request->only_named = true;
    if (enqueue_freeze(request, &(abx__error){0}) == 0) return;
  }
  if (error) abx__changeset_free(request->set);
  request->done(request->user, error ? NULL : request->set, error);
  json_decref(request->named);
  free(request);
}

int abx__workspace_freeze(abx_box *box, abx_op *op, json_t *named, abx__frozen_cb done, void *user,
                          abx__error *error) {
  freeze_request *request = malloc(sizeof *request);
  if (!request) return abx__fail_memory(error);
  *request = (freeze_request){.box = box, .op = op, .named = named, .done = done, .user = user};
  int rc = enqueue_freeze(request, error);
  if (rc < 0)
    free(request);
  else
    json_incref(named);
  return rc;
}
