/* Implements the back end for Firecracker. A template has a row of empty disks, and a clone finds
 * its own under the same paths. Whether each is writable is part of the saved state. */
#include <stdio.h>
#include <unistd.h>

#include "os/open.h"
#include "vm/backends/vsock.h"
#include "vm/kernel_options.h"

#define STATE_FILE "state"
#define SNAPSHOT "PUT /snapshot/create"

/* Takes `more`, the other members of the request. */
static int call_drive(abx__dialog *dialog, int control, const char *method, size_t index,
                      json_t *more, abx__error *error) {
  char request[48];
  snprintf(request, sizeof request, "%s /drives/disk%u", method, (unsigned)index);
  json_t *drive = json_pack("{ss ss}", "drive_id", strrchr(request, '/') + 1, "path_on_host",
                            abx__path_of_fd(ABX__FD_FIRST_DISK + index).text);
  if (json_object_update_new(drive, more) == 0)
    return abx__api_call(dialog, control, request, drive, error);
  json_decref(drive);
  return abx__fail_memory(error);
}

/* With any other kind of cache, flushes would not reach the host's disk. */
static int add_drives(abx__dialog *dialog, int control, uint32_t read_only, abx__error *error) {
  for (size_t i = 0; i < ABX__MAX_DISKS; i++) {
    json_t *kind = json_pack("{sb sb ss}", "is_root_device", false, "is_read_only",
                             (int)(read_only >> i & 1), "cache_type", "Writeback");
    ABX__TRY(call_drive(dialog, control, "PUT", i, kind, error));
  }
  return 0;
}

static int boot(abx__dialog *dialog, int control, const abx__launch *launch, abx__error *error) {
  const abx__machine *machine = launch->machine;
  json_t *size = json_pack("{si sI sb}", "vcpu_count", (int)machine->cpus, "mem_size_mib",
                           (json_int_t)(machine->memory >> 20), "track_dirty_pages", true);
  ABX__TRY(abx__api_call(dialog, control, "PUT /machine-config", size, error));
  json_t *source = json_pack(
      "{ss ss ss}", "kernel_image_path", abx__path_of_fd(ABX__FD_KERNEL).text, "initrd_path",
      abx__path_of_fd(ABX__FD_INITRAMFS).text, "boot_args", ABX__VSOCK_KERNEL_OPTIONS);
  ABX__TRY(abx__api_call(dialog, control, "PUT /boot-source", source, error));
  ABX__TRY(add_drives(dialog, control, machine->read_only_disks, error));
  json_t *vsock = json_pack("{si ss}", "guest_cid", ABX__GUEST_CID, "uds_path", ABX__VSOCK_SOCKET);
  ABX__TRY(abx__api_call(dialog, control, "PUT /vsock", vsock, error));
  return abx__api_call(dialog, control, "PUT /actions",
                       json_pack("{ss}", "action_type", "InstanceStart"), error);
}

static json_t *snapshot_request(const char *type, const char *memory) {
  return json_pack("{ss ss ss}", "snapshot_type", type, "snapshot_path", STATE_FILE,
                   "mem_file_path", memory);
}

static int save_devices(abx__dialog *dialog, int control, int folder, abx__saved *out,
                        abx__error *error) {
  ABX__TRY(abx__api_save_devices(dialog, control, SNAPSHOT, snapshot_request("Full", "."), error));
  return abx__vmm_file_take(folder, STATE_FILE, &out->devices, error);
}

static const abx__api api = {
    /* Its log would otherwise mix with the guest's console. */
    .arguments = (const char *const[]){"--api-sock", ABX__API_SOCKET, "--log-path",
                                       (ABX__FD_FOLDER "/2"), "--level", "Error", NULL},
    .pause = {"PATCH /vm", "Paused"},
    .resume = {"PATCH /vm", "Resumed"},
    .ping = {"GET /version"},
    .save_devices = save_devices,
};

/* The pages that have changed since the boot are all that are not zero. */
static int save(abx__dialog *dialog, int control, const abx__launch *launch, abx__saved *out,
                abx__error *error) {
  ABX__TRY(abx__api_ask(dialog, control, api.pause, error));
  ABX__TRY(abx__api_call(dialog, control, SNAPSHOT,
                         snapshot_request("Diff", abx__path_of_fd(ABX__FD_MEMORY).text), error));
  return abx__vmm_file_take(launch->folder.fd, STATE_FILE, &out->devices, error);
}

/* Giving a drive the path that it has makes the guest read its size. */
static int restore(abx__dialog *dialog, int control, const abx__launch *launch, abx__error *error) {
  const abx__buf *state = &launch->saved->devices;
  ABX__TRY(abx__vmm_file_put(launch->folder.fd, STATE_FILE, abx__cur_of(state->data, state->len),
                             error));
  json_t *request =
      json_pack("{ss s{ss ss} sb}", "snapshot_path", STATE_FILE, "mem_backend", "backend_type",
                "File", "backend_path", abx__path_of_fd(ABX__FD_MEMORY).text, "resume_vm", true);
  ABX__TRY(abx__api_call(dialog, control, "PUT /snapshot/load", request, error));
  unlinkat(launch->folder.fd, STATE_FILE, 0);
  for (size_t i = 0; !launch->saved->live && i < launch->disk_count; i++)
    ABX__TRY(call_drive(dialog, control, "PATCH", i, json_object(), error));
  return 0;
}

const abx__backend abx__firecracker_backend = {
    .name = "firecracker",
    .title = "Firecracker",
    .program = "firecracker",
    .install = "put the program of a Firecracker release, 1.16 or newer, in PATH",
    .revision = 1,
    .oldest = ABX__VMM_VERSION(1, 16),
    .max_cpus = 32,
    ABX__VSOCK_BACKEND(api),
    .saves_disk_access = true,
    .capture_hangs_up = true,
    .boot = boot,
    .save = save,
    .restore = restore,
};
