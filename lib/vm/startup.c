/* Runs the blocking steps that start a VM. */
#include "vm/startup.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "core/shortage.h"
#include "core/text.h"
#include "os/anonymous_file.h"
#include "os/host.h"
#include "os/open.h"
#include "os/range_lock.h"
#include "vm/backends/vsock.h"
#include "vm/blank.h"
#include "vm/capture.h"
#include "wire/handshake.h"

enum {
  MAX_CPUS = 255,
  SECTOR = 512,
  MEBIBYTE = 1 << 20,
  MIN_MEMORY = 128 * MEBIBYTE,
  KVM_TRIAL_MS = 30 * 1000,
  BOOT_MS = 180 * 1000,
  WAKE_MS = 60 * 1000,
  OLD_TEMPLATE_WAKE_MS = 20 * 1000, /* then it is rebuilt */
  LOCK_TRIES = 100,
  LOCK_PAUSE_MS = 30,
};

static int check_spec(const abx__vm_spec *spec, abx__error *error) {
  if (spec->cpus < 1 || spec->cpus > MAX_CPUS)
    return abx__fail(error, ABX_EINVAL, "cpus must be from 1 to %d", MAX_CPUS);
  if (spec->memory < MIN_MEMORY || spec->memory > INT64_MAX)
    return abx__fail(error, ABX_EINVAL, "memory must be at least 128M");
  if (spec->disk_count > ABX__MAX_DISKS)
    return abx__fail(error, ABX_ELIMIT, "a box has at most %d disks", ABX__MAX_DISKS);
  return 0;
}

static bool copy_text(char **to, const char *text) { return !text || (*to = strdup(text)); }

int abx__startup_init(abx__startup *startup, const char *cache, const abx__vm_spec *spec,
                      abx__error *error) {
  *startup = (abx__startup){
      .cache = cache,
      .writes_little = spec->writes_little,
      .machine = {.cpus = spec->cpus, .memory = spec->memory / MEBIBYTE * MEBIBYTE},
      .launch = {.machine = &startup->machine, .kernel = -1, .initramfs = -1, .no_disk = -1},
      .template = {.memory = -1, .saved.devices.max = ABX__MAX_DEVICE_STATE},
      .captured.memory = -1,
      .lock = -1,
      .ram = -1,
      .connected = {-1, -1, -1},
  };
  ABX__TRY(check_spec(spec, error));
  ABX__TRY(abx__vmm_choice_init(&startup->choice, spec->vmm, spec->accel, error));
  bool copied = copy_text(&startup->folder, spec->folder) &&
                copy_text(&startup->boot.vmlinux, spec->boot->vmlinux) &&
                copy_text(&startup->boot.initramfs, spec->boot->initramfs) &&
                copy_text(&startup->boot.identity, spec->boot->identity);
  for (size_t i = 0; copied && i < spec->disk_count; i++) {
    startup->disks[i].read_only = spec->disks[i].read_only;
    startup->disks[i].blank = spec->disks[i].blank && !spec->captured;
    copied = copy_text(&startup->disks[i].path, spec->disks[i].path);
  }
  startup->machine.boot_identity = startup->boot.identity;
  if (spec->captured) {
    abx__buf_add(&startup->captured.state, spec->captured->state.data, spec->captured->state.len);
    startup->captured.memory = fcntl(spec->captured->memory, F_DUPFD_CLOEXEC, 0);
    if (startup->captured.memory < 0) return abx__fail_errno(error, "cannot open the box's memory");
  }
  return copied ? 0 : abx__fail_memory(error);
}

static int open_file(const char *path, int access, int *out, abx__error *error) {
  *out = open(path, access | O_CLOEXEC);
  return *out < 0 ? abx__fail_errno(error, "cannot open %s", ABX__SHOWN(path)) : 0;
}

static void close_boot_files(abx__startup *startup) {
  abx__close(&startup->launch.kernel);
  abx__close(&startup->launch.initramfs);
  abx__close(&startup->ram);
  abx__close(&startup->lock);
}

static void disconnect(abx__startup *startup) {
  for (size_t i = 0; i < ABX__COUNT(startup->connected); i++) abx__close(&startup->connected[i]);
}

/* ---- Planning ---- */

/* Each run of a VMM begins with an empty one. */
static int prepare_folder(abx__startup *startup, abx__error *error) {
  abx__launch *launch = &startup->launch;
  disconnect(startup);
  abx__vmm_folder_remove(&launch->folder);
  if (!startup->machine.backend->uses_vsock) return 0;
  abx__close(&launch->no_disk);
  launch->no_disk = abx__empty_file("no-disk");
  if (launch->no_disk < 0) return abx__fail_errno(error, "cannot make an empty disk");
  return abx__vmm_folder_renew(&launch->folder, startup->folder, error);
}

/* The guest of a template is given no disk but a blank one. */
static int plan_boot(abx__startup *startup, abx__error *error) {
  abx__launch *launch = &startup->launch;
  launch->saved = NULL;
  launch->disk_count = startup->machine.blank_size > 0;
  launch->memory = startup->ram = abx__memory_file("agentbox-template");
  if (startup->ram < 0 || ftruncate(startup->ram, (off_t)startup->machine.memory) < 0)
    return abx__fail_errno(error, "cannot make the guest's memory");
  if (!startup->machine.kvm) launch->counter_khz = abx__host_counter_khz();
  ABX__TRY(prepare_folder(startup, error));
  ABX__TRY(open_file(startup->boot.vmlinux, O_RDONLY, &launch->kernel, error));
  return open_file(startup->boot.initramfs, O_RDONLY, &launch->initramfs, error);
}

/* The lock goes with the descriptor, and so lasts exactly as long as the VMM. It lies past the
 * disk's end, since Cloud Hypervisor opens the file again and locks its content. */
static int open_disk(abx__startup *startup, size_t index, abx__error *error) {
  const abx__disk *disk = &startup->disks[index];
  int fd = -1;
  ABX__TRY(open_file(disk->path, disk->read_only ? O_RDONLY : O_RDWR, &fd, error));
  off_t size = lseek(fd, 0, SEEK_END);
  if (index < startup->open_disks) close(startup->launch.disks[index].fd);
  startup->open_disks += index == startup->open_disks;
  startup->launch.disks[index] = (abx__open_disk){fd, disk->read_only, (uint64_t)size};
  if (size <= 0 || size % SECTOR != 0)
    return abx__fail(error, ABX_EPROTO, "the disk %s has been cut short", ABX__SHOWN(disk->path));
  abx__lock_mode mode = disk->read_only ? ABX__SHARED_LOCK : ABX__EXCLUSIVE_LOCK;
  abx__byte_range past_end = {.start = INT64_MAX - 1};
  for (int tries = 0; abx__range_lock(fd, mode, past_end) < 0 && errno == EAGAIN; tries++) {
    if (tries == LOCK_TRIES)
      return abx__fail(error, ABX_EBUSY, "another VM is using %s", ABX__SHOWN(disk->path));
    poll(NULL, 0, LOCK_PAUSE_MS); /* the VMM of an owner that was just killed may still be dying */
  }
  return 0;
}

static int plan_restore(abx__startup *startup, abx__error *error) {
  close_boot_files(startup);
  if (startup->machine.blank_size) {
    ABX__TRY(abx__blank_write(startup->disks[0].path, startup->machine.blank_size,
                              &startup->template.saved.blank, error));
    ABX__TRY(open_disk(startup, 0, error));
  }
  startup->launch.saved = &startup->template.saved;
  startup->launch.memory = startup->template.memory;
  startup->launch.disk_count = startup->open_disks;
  return prepare_folder(startup, error);
}

static int open_template(abx__startup *startup, abx__error *error) {
  return abx__template_open(startup->template_path, startup->machine.memory, &startup->template,
                            error);
}

int abx__startup_choose(abx__startup *startup, abx__vmm_choice *choice, abx__error *error) {
  abx__machine *machine = &startup->machine;
  startup->version[0] = '\0';
  int rc = abx__vmm_choice_make(choice, startup->cache, machine, error);
  if (rc < 0 && startup->setback.code) *error = startup->setback;
  if (rc < 0) return error->code;
  machine->read_only_disks = 0;
  for (size_t i = 0; machine->backend->saves_disk_access && i < ABX__MAX_DISKS; i++)
    machine->read_only_disks |= (uint32_t)startup->disks[i].read_only << i;
  machine->blank_size =
      startup->disks[0].blank && !machine->kvm ? startup->launch.disks[0].size : 0;
  return abx__template_path(startup->cache, machine, startup->template_path, error);
}

bool abx__startup_fall_back(abx__startup *startup, const abx__error *failure) {
  const abx__backend *backend = startup->machine.backend;
  if (!abx__vmm_choice_reject(&startup->choice, &startup->machine)) return false;
  if (!backend->can_emulate && !startup->setback.code)
    abx__fail(&startup->setback, failure->code, "%s does not work here: %s", backend->title,
              failure->text);
  return true;
}

/* If a program cannot even report its version, starting it gives a better error. */
static int check_version(abx__startup *startup, abx__job *job, abx__error *error) {
  abx__error ignored;
  if (abx__backend_version(job, &startup->machine, startup->version, &ignored) < 0) return 0;
  return abx__backend_check_version(startup->machine.backend, startup->version, error);
}

int abx__startup_plan(abx__startup *startup, abx__job *job, abx__error *error) {
  close_boot_files(startup);
  if (startup->template_failed) abx__template_discard(startup->template_path, &startup->template);
  abx__template_close(&startup->template);
  while (startup->open_disks < ABX__MAX_DISKS && startup->disks[startup->open_disks].path)
    ABX__TRY(open_disk(startup, startup->open_disks, error));
  if (startup->captured.memory >= 0) {
    int rc = abx__capture_open(startup, error);
    abx__close(&startup->captured.memory); /* it gets one try */
    if (rc == 0) return plan_restore(startup, error);
    if (rc == ABX_ENOMEM) return rc;
    abx__template_close(&startup->template);
    abx__job_notice(job, "resume", ABX__FROM_DISKS "%s", error->text);
  }
  for (;;) {
    ABX__TRY(abx__startup_choose(startup, &startup->choice, error));
    int found = open_template(startup, error);
    if (found) return found < 0 ? found : plan_restore(startup, error);
    if (check_version(startup, job, error) == 0) break;
    if (!abx__startup_fall_back(startup, error)) return error->code;
  }

  /* Without the lock, as on a full disk, the template serves this VM alone. */
  int lock = abx__template_lock(job, startup->cache, error);
  if (lock == ABX_ECANCELED || abx__is_shortage(lock)) return lock;
  startup->lock = lock < 0 ? -1 : lock;
  int found = open_template(startup, error);
  return found < 0 ? found : found ? plan_restore(startup, error) : plan_boot(startup, error);
}

/* ---- Talking to the guest ---- */

static int reach_vmm(abx__startup *startup, abx__dialog *dialog, abx__error *error) {
  if (!startup->machine.backend->uses_vsock) return 0;
  int control = abx__api_connect(dialog, startup->control, startup->launch.folder.fd, error);
  if (control < 0) return control;
  startup->control = startup->connected[ABX__VMM_CONTROL] = control;
  return 0;
}

/* Waits until the agent is ready for its greeting. On a serial port it says so only once. */
static int reach_guest(abx__startup *startup, abx__dialog *dialog, abx__error *error) {
  int *connected = startup->connected;
  if (!startup->machine.backend->uses_vsock)
    return startup->launch.saved
               ? 0
               : abx__dialog_expect(dialog, startup->channel, ABX__BOOT_PARKED, error);
  ABX__TRY(abx__vsock_connect(dialog, startup->control, startup->launch.folder.fd,
                              &connected[ABX__VMM_CHANNEL], &connected[ABX__VMM_FRAMES], error));
  startup->channel = connected[ABX__VMM_CHANNEL];
  return 0;
}

static int keep_template(abx__startup *startup, abx__job *job, abx__error *error) {
  abx__template *template = &startup->template;
  int rc = startup->lock < 0
               ? abx__fail(error, ABX_ESYS, "cannot write to %s", ABX__SHOWN(startup->cache))
               : abx__template_store(startup->cache, startup->template_path, startup->ram,
                                     startup->machine.memory, &template->saved, error);
  if (rc == 0) return open_file(startup->template_path, O_RDONLY, &template->memory, error);
  abx__job_notice(job, "template", "starts will be slow: %s", error->text);
  return open_file(abx__path_of_own_fd(startup->ram).text, O_RDONLY, &template->memory, error);
}

int abx__startup_build(abx__startup *startup, abx__job *job, abx__error *error) {
  const abx__backend *backend = startup->machine.backend;
  const abx__launch *launch = &startup->launch;
  bool on_trial = abx__vmm_choice_has_fallback(&startup->choice, &startup->machine);
  abx__dialog dialog = abx__dialog_begin(on_trial ? KVM_TRIAL_MS : BOOT_MS);
  ABX__TRY(reach_vmm(startup, &dialog, error));
  if (backend->boot) ABX__TRY(backend->boot(&dialog, startup->control, launch, error));
  ABX__TRY(reach_guest(startup, &dialog, error));
  dialog = abx__dialog_begin(WAKE_MS);
  ABX__TRY(backend->save(&dialog, startup->control, launch, &startup->template.saved, error));
  if (startup->machine.blank_size)
    ABX__TRY(abx__blank_read(launch->disks[0].fd, &startup->template.saved.blank, error));
  ABX__TRY(keep_template(startup, job, error));
  return plan_restore(startup, error);
}

int abx__startup_greet(abx__dialog *dialog, int channel, const char *word, uint32_t disks,
                       uint32_t announced, abx__error *error) {
  uint8_t seed[ABX__BOOT_SEED_SIZE];
  struct timespec now;
  ABX__TRY(abx__random(seed, sizeof seed, error));
  clock_gettime(CLOCK_REALTIME, &now);
  abx__buf greeting = {0};
  abx__buf_text(&greeting, word);
  abx__buf_add(&greeting, seed, sizeof seed);
  abx__buf_u64(&greeting, (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec);
  abx__buf_u32(&greeting, disks);
  abx__buf_u32(&greeting, announced);
  int rc = greeting.bad
               ? abx__fail_memory(error)
               : abx__dialog_write(dialog, channel, greeting.data, greeting.len, -1, error);
  abx__buf_free(&greeting);
  return rc < 0 ? rc : abx__dialog_expect(dialog, channel, ABX__BOOT_READY, error);
}

static int greet(abx__startup *startup, abx__dialog *dialog, abx__error *error) {
  uint32_t disks = startup->template.saved.live ? 0 : (uint32_t)startup->launch.disk_count;
  uint32_t announced = 0;
  for (size_t i = 0; i < disks; i++)
    if (!startup->launch.disks[i].read_only || startup->machine.backend->announces_all_disks)
      announced |= 1U << i;
  return abx__startup_greet(dialog, startup->channel, ABX__BOOT_GREETING, disks, announced, error);
}

int abx__startup_wake(abx__startup *startup, abx__job *job, abx__error *error) {
  bool last_try =
      startup->template_is_new || startup->template_failed || startup->template.saved.live;
  abx__dialog dialog = abx__dialog_begin(last_try ? WAKE_MS : OLD_TEMPLATE_WAKE_MS);
  ABX__TRY(reach_vmm(startup, &dialog, error));
  ABX__TRY(startup->machine.backend->restore(&dialog, startup->control, &startup->launch, error));
  ABX__TRY(reach_guest(startup, &dialog, error));
  ABX__TRY(greet(startup, &dialog, error));
  abx__vmm_choice_confirm(&startup->choice, startup->cache);
  if (startup->setback.code)
    abx__job_notice(job, "vmm", "using %s, since %s", startup->machine.backend->title,
                    startup->setback.text);
  if (startup->choice.obstacle &&
      abx__kvm_obstacle_is_news(startup->cache, startup->choice.obstacle))
    abx__job_notice(job, "accel", "using slow emulation: %s (see `agentbox doctor`)",
                    startup->choice.obstacle->why);
  return 0;
}

static void free_text(char **text) {
  free(*text);
  *text = NULL;
}

void abx__startup_free(abx__startup *startup) {
  close_boot_files(startup);
  while (startup->open_disks > 0) close(startup->launch.disks[--startup->open_disks].fd);
  abx__template_close(&startup->template);
  abx__close(&startup->captured.memory);
  abx__buf_free(&startup->captured.state);
  free_text(&startup->folder);
  abx__close(&startup->launch.no_disk);
  disconnect(startup);
  free_text(&startup->boot.vmlinux);
  free_text(&startup->boot.initramfs);
  free_text(&startup->boot.identity);
  for (size_t i = 0; i < ABX__MAX_DISKS; i++) free_text(&startup->disks[i].path);
}
