/* Makes the `busybox` image from the host's static busybox, with a link for each of its
 * commands. */
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "core/fs.h"
#include "image/image.h"
#include "loop/child.h"
#include "loop/environment.h"
#include "os/arch.h"
#include "wire/root.h"

enum { LIST_TIMEOUT_MS = 30 * 1000, MAX_LIST = 64 * 1024 };

static bool is_static_program(const char *path) {
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  Elf64_Ehdr file;
  bool is_static = fd >= 0 && abx__read_full(fd, &file, sizeof file) == sizeof file &&
                   memcmp(file.e_ident, ELFMAG, SELFMAG) == 0 &&
                   file.e_machine == ABX__ARCH_ELF_MACHINE;
  for (size_t i = 0; is_static && i < file.e_phnum; i++) {
    Elf64_Phdr segment;
    off_t offset = (off_t)(file.e_phoff + i * file.e_phentsize);
    is_static = pread(fd, &segment, sizeof segment, offset) == sizeof segment &&
                segment.p_type != PT_INTERP;
  }
  abx__close(&fd);
  return is_static;
}

bool abx__busybox_find(char out[PATH_MAX]) {
  static const char *const names[] = {"busybox", "busybox.static", "busybox-static"};
  for (size_t i = 0; i < ABX__COUNT(names); i++)
    if (abx__find_program(names[i], out) && is_static_program(out)) return true;
  return abx__path(out, NULL, "/bin/busybox") == 0 && is_static_program(out);
}

static int list_commands(const char *program, abx__buf *out, abx__error *error) {
  abx__buf list = {.max = MAX_LIST};
  abx__child_spec spec = {.argv = (const char *const[]){program, "--list", NULL}};
  int rc = abx__child_run(NULL, &spec, LIST_TIMEOUT_MS, &list, error);
  char *rest = (char *)list.data;
  for (const char *name; rc == 0 && (name = strsep(&rest, "\n"));) {
    if (!*name || strchr(name, '/') || strcmp(name, "busybox") == 0) continue;
    abx__buf_printf(out, "/usr/bin/%s", name);
    abx__buf_u8(out, 0);
  }
  abx__buf_free(&list);
  abx__buf_u8(out, 0);
  return rc == 0 && out->bad ? abx__fail_memory(error) : rc;
}

int abx__busybox_load(const char *path, abx__busybox *out, abx__error *error) {
  *out = (abx__busybox){0};
  ABX__TRY(abx__read_file(path, &out->program, error));
  return list_commands(path, &out->commands, error);
}

void abx__busybox_free(abx__busybox *busybox) {
  abx__buf_free(&busybox->program);
  abx__buf_free(&busybox->commands);
}

static int link_commands(abx__vfs *tree, const char *program, abx__error *error) {
  abx__buf commands = {0};
  int rc = list_commands(program, &commands, error);
  for (const char *path = (char *)commands.data; rc == 0 && *path; path += strlen(path) + 1)
    abx__vfs_link(tree, path, "busybox");
  abx__buf_free(&commands);
  return rc;
}

static int fill(abx__vfs *tree, bool is_resident, abx__error *error) {
  char program[PATH_MAX];
  bool found = abx__busybox_find(program) && abx__vfs_host(tree, ABX__BUSYBOX_FILE, program);
  if (tree->bad || (!found && errno == ENOMEM)) return abx__fail_memory(error);
  if (!found)
    return abx__fail(error, ABX_ENOENT,
                     "the busybox image needs a static busybox; install the package busybox-static "
                     "(Debian, Ubuntu) or busybox (Fedora, Arch)");
  abx__vfs_link(tree, "/bin", "usr/bin");
  abx__vfs_link(tree, "/sbin", "usr/bin");
  abx__vfs_link(tree, "/usr/sbin", "bin");
  abx__vfs_folder(tree, "/usr/local/bin", 0755);
  return is_resident ? 0 : link_commands(tree, program, error);
}

static const char *shell(void) { return "/bin/sh"; }

const abx__image abx__busybox_image = {.name = "busybox", .fill = fill, .shell = shell};
