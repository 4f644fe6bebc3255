/* Attaches volumes, which are disks that outlive their box.
 *
 * They live in DATA/volumes/SCOPE, where SCOPE is "shared" or stands for a project, whose folder
 * scope.json names. Whoever holds NAME.lock writes NAME.img; any other box gets a copy in
 * NAME.copies. The next box to start merges the copies that are no longer in use into the disk that
 * it got, in a VM that does nothing else: the host reads no disk that a guest has had. */
#include "box/parts/volumes.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "box/parts/image.h"
#include "box/parts/parts.h"
#include "box/snapshot/resume.h"
#include "core/fs.h"
#include "core/hash.h"
#include "core/text.h"
#include "ext4/ext4.h"
#include "os/sparse.h"
#include "wire/startup.h"

enum { FORMAT_VERSION = 1, MAX_NAME = 64, COPY_TRIES = 3, QUIET_MS = 50 };

enum { MANY_COPIES = 64, MERGE_LIMIT_IN_HANGS = 30 };
/* How long a writer's guest may keep a change in memory, where a copy of its disk misses it. */
enum { WRITEBACK_S = 40 };

typedef struct volume {
  const char *name;
  char image[PATH_MAX], lock[PATH_MAX], user[PATH_MAX], copies[PATH_MAX];
} volume;

/* A volume itself, or a copy of it, that this box has locked. */
typedef struct held_disk {
  abx__volume_copy disk;
  char copies[PATH_MAX];
  bool is_copy, cannot_merge;
  struct stat at_start;
} held_disk;

/* It lasts from a VM that merges to the next one. */
typedef struct abx__volumes_state {
  held_disk held[ABX__MAX_DISKS];
  size_t held_count;
  held_disk *target; /* of this VM's merge, or NULL */
  abx__volume_copy sources[ABX__MAX_DISKS];
  size_t source_count;
  abx__buf request;
  bool merge_is_over, merged;
} volumes_state;

static int check_name(const char *name, abx__error *error) {
  static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
  size_t len = strlen(name);
  if (len > 0 && len <= MAX_NAME && name[0] != '.' && strspn(name, allowed) == len) return 0;
  return abx__fail(error, ABX_EINVAL,
                   "\"%s\" cannot name a volume: use up to %d letters, digits, '.', '_' and '-'",
                   ABX__SHOWN(name), MAX_NAME);
}

/* `project` is NULL for the shared scope, and "" for boxes that have no project. */
static int scope_folder(char out[PATH_MAX], const abx_ctx *ctx, const char *project,
                        abx__error *error) {
  char hash[ABX__HASH_HEX_SIZE] = "shared";
  if (project) abx__hash_hex(project, strlen(project), hash);
  return abx__path(out, error, "%s/volumes/%.32s", ctx->folders.data, hash);
}

static int locate(volume *out, const char *scope, const char *name, abx__error *error) {
  out->name = name;
  ABX__TRY(check_name(name, error));
  ABX__TRY(abx__path(out->image, error, "%s/%s.img", scope, name));
  ABX__TRY(abx__path(out->user, error, "%s/%s.user", scope, name));
  ABX__TRY(abx__path(out->copies, error, "%s/%s.copies", scope, name));
  return abx__path(out->lock, error, "%s/%s.lock", scope, name);
}

static int open_scope(const char *scope, const char *project, abx__error *error) {
  char path[PATH_MAX];
  json_t *record = NULL;
  ABX__TRY(abx__path(path, error, "%s/scope.json", scope));
  int rc = abx__json_load(path, FORMAT_VERSION, &record, error);
  if (rc == ABX_ENOENT && (rc = abx__make_folders(scope, 0700, error)) >= 0) {
    record = json_pack("{s:b,s:o}", "shared", !project, "folder",
                       abx__json_text(project && *project ? project : NULL));
    rc = record ? abx__json_save(path, record, FORMAT_VERSION, true, error)
                : abx__fail_memory(error);
  }
  json_decref(record);
  return rc;
}

static int format(const abx_box *box, const char *path, abx__error *error) {
  return abx__ext4_format(path, box->settings.disk, box->plan.uid, box->plan.gid, 0755, error);
}

/* The host never reads a disk that a guest has had, so NAME.user has the uid of its last writer.
 * Docker's daemon is root, whoever the box's user is. */
static void notice_other_user(const abx_box *box, abx__job *job, const volume *found,
                              const char *at, bool writes) {
  json_t *record = NULL;
  abx__error ignored;
  abx__json_load(found->user, FORMAT_VERSION, &record, &ignored);
  int64_t last = abx__json_int(record, "uid", -1), uid = box->plan.uid;
  json_decref(record);
  if (last == uid || strcmp(at, ABX__DOCKER_DATA) == 0) return;
  if (last >= 0 && uid != 0 && access(found->image, F_OK) == 0)
    abx__job_notice(job, "volume",
                    "volume %s has files of uid %lld, and this box runs as uid %lld. If %s denies "
                    "access, chown it under `agentbox exec --user root`, or start afresh with "
                    "`agentbox volumes --remove %s`",
                    found->name, (long long)last, (long long)uid, ABX__SHOWN(at), found->name);
  record = writes ? json_pack("{sI}", "uid", (json_int_t)uid) : NULL;
  if (record) abx__json_save(found->user, record, FORMAT_VERSION, false, &ignored);
  json_decref(record);
}

static bool unchanged(const char *path, const struct stat *before) {
  struct stat now;
  return stat(path, &now) == 0 && now.st_mtim.tv_sec == before->st_mtim.tv_sec &&
         now.st_mtim.tv_nsec == before->st_mtim.tv_nsec;
}

/* A copy made while the writer wrote nothing is what a power cut would leave, which the journal
 * mends. Any other may be torn. Returns 1 for a good copy and 0 for none. */
static int copy_while_quiet(abx__job *job, const char *from, const char *to, abx__error *error) {
  for (int i = 0; i < COPY_TRIES && !abx__job_cancelled(job); i++) {
    struct stat before;
    if (stat(from, &before) != 0) return 0;
    usleep(QUIET_MS * 1000); /* file times are coarse, and are set before the data is written */
    if (!unchanged(from, &before)) continue;
    ABX__TRY(abx__copy_sparse(from, to, error));
    if (unchanged(from, &before)) return 1;
    unlink(to);
  }
  return 0;
}

static int copies_folder(char out[PATH_MAX], const abx_box *box, abx__error *error) {
  return abx__path(out, error, "%s/volume-copies", box->folder);
}

/* For the next disk, while it is made or if it is to be discarded at the stop. */
static int scratch_path(char out[PATH_MAX], const abx_box *box, abx__error *error) {
  char folder[PATH_MAX];
  ABX__TRY(copies_folder(folder, box, error));
  ABX__TRY(abx__make_folders(folder, 0700, error));
  return abx__path(out, error, "%s/%zu.img", folder, box->plan.disk_count);
}

static held_disk *held_for(const abx_box *box, const volume *found) {
  for (size_t i = 0; i < box->volumes->held_count; i++)
    if (strcmp(box->volumes->held[i].copies, found->copies) == 0) return &box->volumes->held[i];
  return NULL;
}

static int hold(abx_box *box, const volume *found, const abx__volume_copy *disk, const char *at,
                abx__error *error) {
  held_disk *held = &box->volumes->held[box->volumes->held_count++];
  *held = (held_disk){*disk, .is_copy = strcmp(disk->image, found->image) != 0};
  memcpy(held->copies, found->copies, PATH_MAX);
  stat(disk->image, &held->at_start);
  return abx__plan_disk(&box->plan, disk->image, false, at, error);
}

/* Docker's data cannot be merged file by file, so a copy of it stays with its box. */
static bool can_merge(const char *at) { return strcmp(at, ABX__DOCKER_DATA) != 0; }

static int own_copy_path(char out[PATH_MAX], const abx_box *box, const volume *found,
                         abx__error *error) {
  return abx__path(out, error, "%s/volume-%s.img", box->folder, found->name);
}

/* Only restores and forks, with no other start among them, leave so many. */
static void notice_many_copies(abx__job *job, const volume *found) {
  uint64_t size = 0;
  size_t count = abx__volume_copies_count(found->copies, &size);
  if (count % MANY_COPIES != 0) return;
  abx__job_notice(job, "volume", "volume %s has %zu copies, of %s; the next new box merges them",
                  found->name, count, ABX__SIZE_TEXT(size));
}

static int keep_copy(abx_box *box, abx__job *job, const volume *found, const char *draft,
                     int64_t base, const char *at, abx__error *error) {
  abx__volume_copy copy;
  if (can_merge(at)) {
    ABX__TRY(abx__volume_copy_add(found->copies, draft, base, &copy, error));
    notice_many_copies(job, found);
    return hold(box, found, &copy, at, error);
  }
  ABX__TRY(own_copy_path(copy.image, box, found, error));
  if (rename(draft, copy.image) != 0)
    return abx__fail_errno(error, "cannot write %s", ABX__SHOWN(copy.image));
  return abx__plan_disk(&box->plan, copy.image, false, at, error);
}

static const char *fate_of_copy(const char *at) {
  return can_merge(at) ? "merged back after it stops" : "which it keeps until it is removed";
}

/* A captured guest needs the volume as it was then, and the real one never goes back. Gives 0 if
 * it had none there. */
static int take_captured(const abx_box *box, const char *at, char path[PATH_MAX],
                         abx__error *error) {
  if (!box->resume) return 0;
  ABX__TRY(scratch_path(path, box, error));
  return abx__resume_take_volume(box, at, path, error);
}

static int add_copy(abx_box *box, abx__job *job, const volume *original, const char *at,
                    abx__error *error) {
  char path[PATH_MAX];
  int64_t base = time(NULL) - WRITEBACK_S;
  ABX__TRY(scratch_path(path, box, error));
  int copied = copy_while_quiet(job, original->image, path, error);
  if (copied < 0) return copied;
  if (!copied) ABX__TRY(format(box, path, error));
  if (copied) notice_other_user(box, job, original, at, false);
  abx__job_notice(job, "volume", "volume %s is %s; this box gets %s, %s", original->name,
                  box->fork ? "its source's" : "in use", copied ? "a copy" : "an empty one",
                  fate_of_copy(at));
  return keep_copy(box, job, original, path, copied && !box->fork ? base : 0, at, error);
}

static int disk_index(const abx_box *box, const char *path) {
  for (size_t i = 0; i < box->plan.disk_count; i++)
    if (strcmp(box->plan.disks[i].path, path) == 0) return (int)i;
  return -1;
}

static int add_volume(abx_box *box, abx__job *job, const abx__volume_setting *setting,
                      abx__error *error) {
  const char *at = setting->at;
  const char *project = setting->shared ? NULL : box->project ? box->project : "";
  char scope[PATH_MAX], path[PATH_MAX];
  volume found;
  if (box->plan.disk_count == ABX__MAX_DISKS)
    return abx__fail(error, ABX_ELIMIT, "a box has at most %d volumes",
                     ABX__MAX_DISKS - 2 - !box->image->built_in);
  ABX__TRY(scope_folder(scope, box->ctx, project, error));
  ABX__TRY(locate(&found, scope, setting->name, error));
  const held_disk *held = held_for(box, &found);
  if (disk_index(box, held ? held->disk.image : found.image) >= 0)
    return abx__fail(error, ABX_EINVAL, "volume %s is at two paths; give each its own name",
                     found.name);
  if (held) return abx__plan_disk(&box->plan, held->disk.image, false, at, error);
  ABX__TRY(open_scope(scope, project, error));
  int captured = take_captured(box, at, path, error);
  if (captured < 0) return captured;
  if (captured) {
    abx__job_notice(job, "volume", "this box gets a copy of volume %s, %s", found.name,
                    fate_of_copy(at));
    return keep_copy(box, job, &found, path, 0, at, error);
  }
  ABX__TRY(own_copy_path(path, box, &found, error));
  if (!can_merge(at) && access(path, F_OK) == 0)
    return abx__plan_disk(&box->plan, path, false, at, error);

  if (box->fork) return add_copy(box, job, &found, at, error);
  int lock = abx__lock(found.lock, false, error);
  if (lock == ABX_EBUSY) { /* a listing holds it for a moment */
    usleep(QUIET_MS * 1000);
    lock = abx__lock(found.lock, false, error);
  }
  if (lock == ABX_EBUSY) return add_copy(box, job, &found, at, error);
  if (lock < 0) return lock;
  notice_other_user(box, job, &found, at, true);
  abx__volume_copy itself = {.lock = lock};
  memcpy(itself.image, found.image, PATH_MAX);
  ABX__TRY(hold(box, &found, &itself, at, error));
  return access(found.image, F_OK) == 0 ? 0 : format(box, found.image, error);
}

/* A stranger's code must neither see the project's images, nor leave it a container. */
static int add_docker_data(abx_box *box, abx__job *job, abx__error *error) {
  if (box->settings.untrusted) {
    char path[PATH_MAX];
    ABX__TRY(scratch_path(path, box, error));
    int captured = take_captured(box, ABX__DOCKER_DATA, path, error);
    ABX__TRY(captured ? captured : format(box, path, error));
    return abx__plan_disk(&box->plan, path, false, ABX__DOCKER_DATA, error);
  }
  return add_volume(box, job, &(abx__volume_setting){ABX__DOCKER_DATA, "docker", false}, error);
}

static void remove_copies(const abx_box *box) {
  char folder[PATH_MAX];
  if (copies_folder(folder, box, NULL) == 0) abx__remove_tree(folder, NULL);
}

/* One volume to a VM, and as many of its copies as the VM has room for. A captured guest cannot
 * wait for a second VM. */
static int plan_merge(abx_box *box, abx__error *error) {
  volumes_state *part = box->volumes;
  for (size_t i = 0; i < part->held_count && !part->source_count && !box->resume; i++) {
    if (part->held[i].cannot_merge) continue;
    part->source_count = abx__volume_copies_take(part->held[i].copies, part->sources,
                                                 ABX__MAX_DISKS - box->plan.disk_count);
    if (part->source_count) part->target = &part->held[i];
  }
  if (!part->target) return 0;
  abx__buf_u8(&part->request, (uint8_t)disk_index(box, part->target->disk.image));
  for (const abx__volume_copy *copy = part->sources; copy < part->sources + part->source_count;
       copy++) {
    abx__buf_u8(&part->request, (uint8_t)box->plan.disk_count);
    abx__buf_u64(&part->request, (uint64_t)copy->since);
    abx__buf_u64(&part->request, (uint64_t)copy->base);
    ABX__TRY(abx__plan_disk(&box->plan, copy->image, false, NULL, error));
  }
  return 0;
}

static int prepare(abx_box *box, abx__job *job, abx__error *error) {
  remove_copies(box); /* left by a crash */
  const abx__volume_setting *volumes = box->settings.volumes.items;
  size_t count = box->settings.volumes.count;
  bool for_docker = box->purpose != ABX__FOR_SETUP && box->settings.docker;
  for (size_t i = 0; i < count; i++)
    if (strcmp(volumes[i].at, ABX__DOCKER_DATA) == 0) for_docker = false;
  if (box->purpose == ABX__FOR_RESCUE || (count == 0 && !for_docker)) return 0;
  if (!box->volumes && !(box->volumes = calloc(1, sizeof *box->volumes)))
    return abx__fail_memory(error);
  for (size_t i = 0; i < count; i++) ABX__TRY(add_volume(box, job, &volumes[i], error));
  if (for_docker) ABX__TRY(add_docker_data(box, job, error));
  return plan_merge(box, error);
}

/* The copies stay for a later start, which may find more room. */
static void on_merged(void *user, const abx__error *error) {
  abx_box *box = user;
  volumes_state *part = box->volumes;
  part->merge_is_over = true;
  abx__box_start_over(box);
  part->merged = !error;
  part->target->cannot_merge = error != NULL;
  if (error && !abx__box_is_killed(box))
    abx__box_notice(box, "volume", "what other boxes wrote is not merged yet, and stays in %s: %s",
                    ABX__SHOWN(part->target->copies), error->text);
  abx__box_step_done(box, NULL);
}

static void attach(abx_box *box) {
  abx__error error;
  if (!box->volumes || !box->volumes->target) {
    abx__box_step_done(box, NULL);
    return;
  }
  abx__rpc_spec spec = {"merge", &box->volumes->request, .done = on_merged, .user = box};
  abx__box_limit_step(box, MERGE_LIMIT_IN_HANGS * abx__box_hang_timeout(box));
  if (abx__rpc_start(box->link, &spec, NULL, &error) < 0) abx__box_step_done(box, &error);
}

static void release_all(abx_box *box) {
  if (!box->volumes) return;
  for (size_t i = 0; i < box->volumes->held_count; i++) {
    held_disk *held = &box->volumes->held[i];
    abx__volume_copy_release(&held->disk,
                             held->is_copy && unchanged(held->disk.image, &held->at_start));
  }
  remove_copies(box);
  free(box->volumes);
  box->volumes = NULL;
}

static void detach(abx_box *box) {
  volumes_state *part = box->volumes;
  if (!part) return;
  bool goes_on = part->merge_is_over && box->state == ABX__BOX_STARTING;
  while (part->source_count)
    abx__volume_copy_release(&part->sources[--part->source_count], part->merged);
  abx__buf_free(&part->request);
  part->target = NULL;
  part->merge_is_over = part->merged = false;
  if (!goes_on) release_all(box);
}

static int list_volume(json_t *list, const char *scope, const json_t *record, const char *name,
                       abx__error *error) {
  volume found;
  struct stat info;
  if (locate(&found, scope, name, NULL) < 0 || stat(found.image, &info) != 0) return 0;
  int lock = abx__lock(found.lock, false, NULL);
  if (lock >= 0) close(lock);
  uint64_t size = (uint64_t)info.st_blocks * 512;
  abx__volume_copies_count(found.copies, &size);
  json_t *entry = json_pack("{s:s,s:b,s:O?,s:I,s:I,s:b}", "name", name, "shared",
                            abx__json_bool(record, "shared"), "folder",
                            json_object_get(record, "folder"), "size", (json_int_t)size, "capacity",
                            (json_int_t)info.st_size, "in_use", lock == ABX_EBUSY);
  return json_array_append_new(list, entry) == 0 ? 0 : abx__fail_memory(error);
}

static int list_scope(json_t *list, const char *scope, abx__error *error) {
  char path[PATH_MAX];
  json_t *record = NULL;
  ABX__TRY(abx__path(path, error, "%s/scope.json", scope));
  int rc = abx__json_load(path, FORMAT_VERSION, &record, error);
  if (rc < 0) return rc == ABX_ENOENT ? 0 : rc;
  struct dirent **files = NULL;
  int count = scandir(scope, &files, NULL, alphasort);
  if (count < 0) rc = abx__fail_errno(error, "cannot list %s", scope);
  for (int i = 0; i < count; i++) {
    char *name = files[i]->d_name;
    if (rc >= 0 && abx__ends_with(name, ".img")) {
      *strrchr(name, '.') = '\0';
      rc = list_volume(list, scope, record, name, error);
    }
    free(files[i]);
  }
  free(files);
  json_decref(record);
  return rc;
}

/* With a project, only what its boxes can use. */
static int list_volumes(json_t *list, const abx_ctx *ctx, const char *project, abx__error *error) {
  char top[PATH_MAX], scope[PATH_MAX];
  if (project) {
    ABX__TRY(scope_folder(scope, ctx, project, error));
    ABX__TRY(list_scope(list, scope, error));
    ABX__TRY(scope_folder(scope, ctx, NULL, error));
    return list_scope(list, scope, error);
  }
  ABX__TRY(abx__path(top, error, "%s/volumes", ctx->folders.data));
  struct dirent **scopes = NULL;
  int count = scandir(top, &scopes, NULL, alphasort);
  int rc = count >= 0 || errno == ENOENT ? 0 : abx__fail_errno(error, "cannot list %s", top);
  for (int i = 0; i < count; i++) {
    if (rc >= 0 && scopes[i]->d_name[0] != '.' &&
        (rc = abx__path(scope, error, "%s/%s", top, scopes[i]->d_name)) >= 0)
      rc = list_scope(list, scope, error);
    free(scopes[i]);
  }
  free(scopes);
  return rc;
}

/* The project's own comes before a shared one of the same name. The lock file stays, since another
 * process may have it open. */
static int remove_volume(const abx_ctx *ctx, const char *project, const char *name,
                         abx__error *error) {
  const char *const scopes[] = {project ? project : "", NULL, ""};
  for (size_t i = 0; i < ABX__COUNT(scopes); i++) {
    char scope[PATH_MAX];
    volume found;
    ABX__TRY(scope_folder(scope, ctx, scopes[i], error));
    ABX__TRY(locate(&found, scope, name, error));
    if (access(found.image, F_OK) != 0) continue;
    int lock = abx__lock(found.lock, false, error);
    if (lock == ABX_EBUSY)
      return abx__fail(error, ABX_EBUSY, "volume %s is in use; stop its box first", name);
    if (lock < 0) return lock;
    int rc = unlink(found.image) == 0 ? 0 : abx__fail_errno(error, "cannot remove volume %s", name);
    if (rc == 0) unlink(found.user);
    if (rc == 0) rc = abx__remove_tree(found.copies, error);
    close(lock);
    return rc;
  }
  return abx__fail(error, ABX_ENOENT, "no volume %s is shared or belongs to this folder", name);
}

static int volumes_work(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  (void)job;
  char real[PATH_MAX];
  const char *project = abx__json_string(op->options, "folder");
  const char *removed = abx__json_string(op->options, "remove");
  if (project && realpath(project, real)) project = real;
  if (removed) ABX__TRY(remove_volume(op->ctx, project, removed, error));
  json_t *list = json_array();
  int rc = list ? list_volumes(list, op->ctx, project, error) : abx__fail_memory(error);
  if (rc >= 0) return *result = list, 0;
  json_decref(list);
  return rc;
}

static void run_volumes(abx_op *op) { abx__op_run_job(op, volumes_work, NULL); }

const abx__method abx__volumes_methods[] = {
    {"volumes", "remove:string folder:string", ABX__NEEDS_NO_BOX, run_volumes}, {0}};

const abx__part abx__volumes_part = {.close = release_all,
                                     .purposes = ABX__FOR_ANY,
                                     .prepare = prepare,
                                     .attach = attach,
                                     .detach = detach};
