/* Implements the back end for Cloud Hypervisor. A template has no disk: each clone has its own
 * plugged in. Its memory is a zone on a file, shared while the template boots and private in a
 * clone. */
#include <unistd.h>

#include "os/open.h"
#include "vm/backends/vsock.h"
#include "vm/kernel_options.h"

#define API "PUT /api/v1/vm."
/* What a snapshot leaves in the folder. Its documentation allows the first to be edited. */
#define CONFIG_FILE "config.json"
#define STATE_FILE "state.json"
#define MEMORY_FILE "memory-ranges"
#define HERE "file://."

enum { MAX_CONFIG = 64 * 1024 };

static int boot(abx__dialog *dialog, int control, const abx__launch *launch, abx__error *error) {
  const abx__machine *machine = launch->machine;
  json_t *zone = json_pack("{ss sI ss sb}", "id", "ram", "size", (json_int_t)machine->memory,
                           "file", abx__path_of_fd(ABX__FD_MEMORY).text, "shared", true);
  json_t *payload =
      json_pack("{ss ss ss}", "kernel", abx__path_of_fd(ABX__FD_KERNEL).text, "initramfs",
                abx__path_of_fd(ABX__FD_INITRAMFS).text, "cmdline", ABX__VSOCK_KERNEL_OPTIONS);
  json_t *cpus =
      json_pack("{si si}", "boot_vcpus", (int)machine->cpus, "max_vcpus", (int)machine->cpus);
  json_t *memory = json_pack("{si sb s[o]}", "size", 0, "thp", false, "zones", zone);
  json_t *vsock = json_pack("{si ss}", "cid", ABX__GUEST_CID, "socket", ABX__VSOCK_SOCKET);
  json_t *config =
      json_pack("{so so so so s{ss} s{ss}}", "cpus", cpus, "memory", memory, "payload", payload,
                "vsock", vsock, "serial", "mode", "Tty", "console", "mode", "Off");
  ABX__TRY(abx__api_call(dialog, control, API "create", config, error));
  return abx__api_call(dialog, control, API "boot", json_null(), error);
}

/* ---- Saving. The devices' state is the configuration, counted, and then the state. ---- */

static int take_config(int folder, abx__buf *out, abx__error *error) {
  abx__buf text = {.max = MAX_CONFIG};
  int rc = abx__vmm_file_take(folder, CONFIG_FILE, &text, error);
  json_t *config = rc == 0 ? abx__json_parse(text.data, text.len, NULL) : NULL;
  json_t *zone = json_array_get(json_object_get(json_object_get(config, "memory"), "zones"), 0);
  if (rc == 0 && json_object_set_new(zone, "shared", json_false()) < 0)
    rc = abx__fail(error, ABX_EPROTO, "the VMM's " CONFIG_FILE " names no memory");
  abx__buf_clear(&text);
  if (rc == 0) abx__json_dump(&text, config, false);
  if (rc == 0 && text.bad) rc = abx__fail_memory(error);
  abx__buf_blob(out, text.data, text.len);
  json_decref(config);
  abx__buf_free(&text);
  return rc;
}

static int save_devices(abx__dialog *dialog, int control, int folder, abx__saved *out,
                        abx__error *error) {
  unlinkat(folder, MEMORY_FILE, 0);
  ABX__TRY(abx__vmm_file_put(folder, MEMORY_FILE, abx__cur_of(NULL, 0), error)); /* in its way */
  ABX__TRY(abx__api_save_devices(dialog, control, API "snapshot",
                                 json_pack("{ss}", "destination_url", HERE), error));
  ABX__TRY(take_config(folder, &out->devices, error));
  return abx__vmm_file_take(folder, STATE_FILE, &out->devices, error);
}

static const abx__api api = {
    .arguments = (const char *const[]){"--api-socket", ABX__API_SOCKET, NULL},
    .pause = {API "pause"},
    .resume = {API "resume"},
    .ping = {"GET /api/v1/vmm.ping"},
    .save_devices = save_devices,
};

static int save(abx__dialog *dialog, int control, const abx__launch *launch, abx__saved *out,
                abx__error *error) {
  ABX__TRY(abx__api_ask(dialog, control, api.pause, error));
  return save_devices(dialog, control, launch->folder.fd, out, error);
}

/* ---- Restoring ---- */

/* The saved memory is copied over the zone, holes aside. An empty file leaves the zone as it is. */
static int load(abx__dialog *dialog, int control, const abx__launch *launch, abx__error *error) {
  static const char *const files[] = {CONFIG_FILE, STATE_FILE, MEMORY_FILE};
  abx__cur rest = abx__cur_of(launch->saved->devices.data, launch->saved->devices.len);
  abx__cur config = abx__cur_blob(&rest);
  const abx__cur contents[] = {config, rest, abx__cur_of(NULL, 0)};
  for (size_t i = 0; i < ABX__COUNT(files); i++)
    ABX__TRY(abx__vmm_file_put(launch->folder.fd, files[i], contents[i], error));
  ABX__TRY(
      abx__api_call(dialog, control, API "restore", json_pack("{ss}", "source_url", HERE), error));
  for (size_t i = 0; i < ABX__COUNT(files); i++) unlinkat(launch->folder.fd, files[i], 0);
  return 0;
}

static int plug_disks(abx__dialog *dialog, int control, const abx__launch *launch,
                      abx__error *error) {
  for (size_t i = 0; i < launch->disk_count; i++) {
    json_t *disk =
        json_pack("{ss sb ss ss}", "path", abx__path_of_fd(ABX__FD_FIRST_DISK + i).text, "readonly",
                  launch->disks[i].read_only, "image_type", "Raw", "lock_granularity", "ByteRange");
    ABX__TRY(abx__api_call(dialog, control, API "add-disk", disk, error));
  }
  return 0;
}

static int restore(abx__dialog *dialog, int control, const abx__launch *launch, abx__error *error) {
  ABX__TRY(load(dialog, control, launch, error));
  ABX__TRY(abx__api_ask(dialog, control, api.resume, error));
  return launch->saved->live ? 0 : plug_disks(dialog, control, launch, error);
}

const abx__backend abx__cloud_hypervisor_backend = {
    .name = "cloud-hypervisor",
    .title = "Cloud Hypervisor",
    .program = "cloud-hypervisor",
    .install = "put the program of a Cloud Hypervisor release, 53.0 or newer, in PATH",
    .revision = 1,
    .oldest = ABX__VMM_VERSION(53, 0),
    .max_cpus = 255,
    ABX__VSOCK_BACKEND(api),
    /* It answers a reset by booting again, for which a clone has no kernel. */
    .reset_words = "Error rebooting VM",
    .boot = boot,
    .save = save,
    .restore = restore,
};
