/* Tests the parts of lib/vm that need no VMM. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/jail.h"
#include "support/unit.h"
#include "vm/backends/vsock.h"
#include "vm/output_tail.h"
#include "vm/template.h"

enum { RAM = 4 << 20 };

static abx__error error;

static const char *cache_of(void **state) { return ((test_env *)*state)->folder; }

/* RAM with one byte set in its middle, among zeros that were written. */
static void store(const char *cache, uint32_t cpus, char path[PATH_MAX]) {
  static uint8_t ram[RAM];
  ram[RAM / 2 + 4095] = 7;
  abx__machine machine = {&abx__qemu_backend, .cpus = cpus, .memory = RAM, .boot_identity = "k"};
  abx__saved saved = {.vmm_version = 0x702};
  abx__buf_text(&saved.devices, "devices");
  abx__buf_text(&saved.blank, "disk");
  int memory = memfd_create("ram", 0), lock = abx__template_lock(NULL, cache, &error);
  assert_int_equal(abx__write_all(memory, ram, sizeof ram), 0);
  assert_int_equal(abx__template_path(cache, &machine, path, &error), 0);
  assert_int_equal(abx__template_store(cache, path, memory, RAM, &saved, &error), 0);
  close(memory);
  close(lock);
  abx__buf_free(&saved.devices);
  abx__buf_free(&saved.blank);
}

static bool is_sound(const char *path) {
  abx__template template = {0};
  bool sound = abx__template_open(path, RAM, &template, NULL) == 1;
  abx__template_close(&template);
  return sound;
}

static void a_template_is_sparse_and_read_only(void **state) {
  char path[PATH_MAX], byte = 0;
  abx__template template = {0};
  struct stat status;
  store(cache_of(state), 1, path);
  assert_int_equal(abx__template_open(path, RAM, &template, NULL), 1);
  assert_string_equal((char *)template.saved.devices.data, "devices");
  assert_string_equal((char *)template.saved.blank.data, "disk");
  assert_int_equal(template.saved.vmm_version, 0x702);
  assert_true(pread(template.memory, &byte, 1, RAM / 2 + 4095) == 1 && byte == 7);
  assert_int_equal(write(template.memory, "x", 1), -1);
  assert_int_equal(fstat(template.memory, &status), 0);
  assert_int_equal(status.st_mode & 0777, 0400);
  assert_true(status.st_blocks * 512 < RAM / 4);
  abx__template_close(&template);
}

static void overwrite(const char *path, off_t offset, bool keep_time) {
  struct stat before;
  assert_true(stat(path, &before) == 0 && chmod(path, 0600) == 0);
  int fd = open(path, O_WRONLY);
  assert_int_equal(pwrite(fd, "!", 1, offset), 1);
  if (keep_time) futimens(fd, (struct timespec[]){before.st_atim, before.st_mtim});
  close(fd);
}

static void damage_to_a_template_is_noticed(void **state) {
  char path[PATH_MAX];
  store(cache_of(state), 1, path);
  overwrite(path, 100, false);
  assert_false(is_sound(path));
  for (off_t offset = RAM; offset <= RAM + 7 + 4 + 27; offset += 3) {
    store(cache_of(state), 1, path);
    overwrite(path, offset, true);
    assert_false(is_sound(path));
  }
}

static void the_least_used_templates_are_evicted(void **state) {
  enum { KEPT = 12 };
  char paths[KEPT + 1][PATH_MAX];
  for (uint32_t i = 0; i < KEPT; i++) {
    store(cache_of(state), i + 1, paths[i]);
    utimensat(AT_FDCWD, paths[i], (struct timespec[]){{.tv_sec = i}, {.tv_nsec = UTIME_OMIT}}, 0);
  }
  assert_true(is_sound(paths[0]));
  store(cache_of(state), KEPT + 1, paths[KEPT]);
  for (size_t i = 0; i <= KEPT; i++) assert_int_equal(is_sound(paths[i]), i != 1);
}

static void a_replaced_template_is_not_discarded(void **state) {
  char path[PATH_MAX];
  abx__template old = {0};
  store(cache_of(state), 1, path);
  assert_int_equal(abx__template_open(path, RAM, &old, NULL), 1);
  store(cache_of(state), 1, path);
  abx__template_discard(path, &old);
  assert_true(is_sound(path));
  abx__template_close(&old);
}

static bool confined_cannot_change(const char *path, const char *beside) {
  int template = open(path, O_RDONLY);
  abx__confinement jail = {.program = "/bin/sh", .fds = &template, .fd_count = 1};
  return abx__confinement_prepare(&jail, NULL) == 0 && dup2(jail.ruleset, 1) == 1 &&
         abx__confinement_enter(&jail) == 0 && open(path, O_WRONLY) < 0 && unlink(path) < 0 &&
         open(beside, O_CREAT | O_WRONLY, 0600) < 0 && open(path, O_RDONLY) >= 0;
}

static void a_confined_vmm_cannot_write_the_template(void **state) {
  char path[PATH_MAX], beside[PATH_MAX];
  int status = 0;
  if (abx__landlock_version() == 0) skip();
  store(cache_of(state), 1, path);
  snprintf(beside, sizeof beside, "%s/new", cache_of(state));
  pid_t child = fork();
  if (child == 0) _exit(!confined_cannot_change(path, beside));
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
}

static bool confined_only_listens(const char *folder) {
  struct sockaddr_un own = {AF_UNIX, "own"}, outside = {AF_UNIX, "../outside"};
  abx__confinement jail = {
      .program = "/bin/sh", .folder = folder, .fds = &(int){-1}, .fd_count = 1};
  if (chdir(folder) < 0 || abx__confinement_prepare(&jail, NULL) < 0 ||
      dup2(jail.ruleset, 1) != 1 || abx__confinement_enter(&jail) < 0)
    return false;
  int server = socket(AF_UNIX, SOCK_STREAM, 0), client = socket(AF_UNIX, SOCK_STREAM, 0);
  return bind(server, (void *)&own, sizeof own) == 0 && listen(server, 1) == 0 &&
         open("state", O_CREAT | O_WRONLY, 0600) >= 0 && client >= 0 &&
         connect(client, (void *)&own, sizeof own) < 0 &&
         bind(client, (void *)&outside, sizeof outside) < 0 && symlink("..", "link") < 0 &&
         socket(AF_INET, SOCK_STREAM, 0) < 0 && socket(AF_UNIX, SOCK_DGRAM, 0) < 0;
}

static void a_vmm_with_a_folder_can_listen_there_and_never_connect(void **state) {
  abx__vmm_folder folder = {0};
  int status = 0;
  if (abx__landlock_version() == 0) skip();
  assert_int_equal(abx__vmm_folder_renew(&folder, cache_of(state), &error), 0);
  pid_t child = fork();
  if (child == 0) _exit(!confined_only_listens(folder.path));
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
  abx__vmm_folder_remove(&folder);
}

static void only_plain_files_are_taken_from_a_vmm(void **state) {
  abx__vmm_folder folder = {0};
  abx__buf content = {.max = 8};
  assert_int_equal(abx__vmm_folder_renew(&folder, cache_of(state), &error), 0);
  assert_int_equal(abx__vmm_file_put(folder.fd, "file", abx__cur_of("0123456789", 10), &error), 0);
  assert_int_equal(symlinkat("file", folder.fd, "link") | mkfifoat(folder.fd, "pipe", 0600), 0);
  assert_int_equal(abx__vmm_file_take(folder.fd, "link", &content, &error), ABX_EPROTO);
  assert_int_equal(abx__vmm_file_take(folder.fd, "pipe", &content, &error), ABX_EPROTO);
  assert_int_equal(abx__vmm_file_take(folder.fd, "file", &content, &error), ABX_ELIMIT);
  abx__buf_free(&content);
  abx__vmm_folder_remove(&folder);
}

static int answered(const char *answer) {
  int pair[2];
  assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
  assert_int_equal(abx__write_all(pair[1], answer, strlen(answer)), 0);
  shutdown(pair[1], SHUT_WR);
  abx__dialog dialog = abx__dialog_begin(60000);
  int rc = abx__api_call(&dialog, pair[0], "PUT /x", json_object(), &error);
  close(pair[0]);
  close(pair[1]);
  return rc;
}

static void a_vmms_answers_are_bounded_and_quoted(void **state) {
  (void)state;
  assert_int_equal(answered("HTTP/1.1 204 \r\nServer: x\r\n\r\n"), 0);
  assert_int_equal(answered("HTTP/1.1 400 \r\ncontent-length: 3\r\n\r\nno\x1b"), ABX_ESYS);
  assert_string_equal(error.text, "the VMM refused PUT /x: no\\x1b");
  assert_int_equal(answered("HTTP/1.1 200 \r\nContent-Length: -1\r\n\r\n"), ABX_ELIMIT);
  assert_int_equal(answered("HTTP/1.1 200 \r\nContent-Length: 9\r\n\r\ncut"), ABX_EGUEST);
  assert_int_equal(answered(""), ABX_EGUEST);
}

static const char *quoted(const char *flood, const char *said) {
  abx__buf heard = {0};
  for (int i = 0; flood && i < 100000; i++) abx__output_tail_add(&heard, flood, strlen(flood));
  abx__output_tail_add(&heard, said, strlen(said));
  assert_true(heard.len <= ABX__OUTPUT_TAIL_SIZE);
  abx__fail(&error, ABX_EGUEST, "ended");
  abx__output_tail_quote(&heard, "it", &error);
  abx__buf_free(&heard);
  return error.text;
}

static void output_tail_are_few_and_harmless(void **state) {
  (void)state;
  assert_string_equal(quoted(NULL, "\r\n"), "ended");
  assert_string_equal(quoted("noise\n", "a\r\n\r\nb\x1b[2J\nc"),
                      "ended; it said: a | b\\x1b[2J | c");
  assert_string_equal(
      quoted(NULL,
             "why\r\n[1.0] CR2: 0\r\n[1.0] Kernel panic: gone\r\nRAX: 0\r\nRBX: 1\r\nRCX\r\n"),
      "ended; it said: why | [1.0] Kernel panic: gone");
  assert_true(strlen(quoted("x", "")) < 300);
}

static void a_silent_peer_meets_the_deadline(void **state) {
  (void)state;
  int pair[2];
  char word[8];
  assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
  assert_int_equal(write(pair[1], "half", 4), 4);
  abx__dialog dialog = abx__dialog_begin(30);
  assert_int_equal(abx__dialog_read(&dialog, pair[0], word, sizeof word, &error), ABX_ETIMEDOUT);
  close(pair[0]);
  close(pair[1]);
}

static void old_vmms_are_refused(void **state) {
  static const struct {
    const abx__backend *backend;
    const char *line;
    bool fits;
  } cases[] = {
      {&abx__qemu_backend, "QEMU emulator version 7.2.22 (x)", true},
      {&abx__qemu_backend, "QEMU emulator version 10.0.2", true},
      {&abx__qemu_backend, "QEMU emulator version 6.2.0", false},
      {&abx__qemu_backend, "", false},
      {&abx__cloud_hypervisor_backend, "cloud-hypervisor v53.0.0", true},
      {&abx__cloud_hypervisor_backend, "cloud-hypervisor v41.0-12-gabcdef", false},
      {&abx__firecracker_backend, "Firecracker v2.0.0", true},
      {&abx__firecracker_backend, "Firecracker v1.9.1", false},
  };
  (void)state;
  for (size_t i = 0; i < ABX__COUNT(cases); i++)
    assert_int_equal(abx__backend_check_version(cases[i].backend, cases[i].line, &error) == 0,
                     cases[i].fits);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      env_test(a_template_is_sparse_and_read_only),
      env_test(damage_to_a_template_is_noticed),
      env_test(the_least_used_templates_are_evicted),
      env_test(a_replaced_template_is_not_discarded),
      env_test(a_confined_vmm_cannot_write_the_template),
      env_test(a_vmm_with_a_folder_can_listen_there_and_never_connect),
      env_test(only_plain_files_are_taken_from_a_vmm),
      cmocka_unit_test(a_vmms_answers_are_bounded_and_quoted),
      cmocka_unit_test(output_tail_are_few_and_harmless),
      cmocka_unit_test(a_silent_peer_meets_the_deadline),
      cmocka_unit_test(old_vmms_are_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
