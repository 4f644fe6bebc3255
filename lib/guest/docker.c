/* Starts the image's dockerd. Whatever it runs as `runc` is this program (runc.c), which covers
 * containers and the steps of both builders. */
#include "guest/docker.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/fs.h"
#include "core/text.h"
#include "guest/startup.h"
#include "wire/startup.h"

#define SOCKET "/var/run/docker.sock"
#define CONTAINERD_SOCKET "/run/containerd/containerd.sock"
#define CONTAINERD_CONFIG "/run/containerd/config.toml"
#define WRAPPERS GUEST_DOCKER_STATE "/bin"
#define USUAL_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

enum { POLL_US = 200 * 1000 };

static int load_modules(int fd, abx__error *error) {
  for (;;) {
    uint8_t head[4];
    if (abx__read_full(fd, head, sizeof head) != sizeof head) break;
    abx__cur cur = abx__cur_of(head, sizeof head);
    uint32_t size = abx__cur_u32(&cur);
    if (size == 0) return 0;
    void *module = malloc(size);
    bool loaded = module && abx__read_full(fd, module, size) == size &&
                  (syscall(SYS_init_module, module, (size_t)size, "") == 0 || errno == EEXIST);
    free(module);
    if (!loaded) break;
  }
  return abx__fail_errno(error, "cannot load a kernel module");
}

static int find_programs(char runc[PATH_MAX], abx__error *error) {
  static const char *const needed[] = {"dockerd", "containerd", "iptables", "runc"};
  for (size_t i = 0; i < ABX__COUNT(needed); i++) {
    if (abx__search_path(needed[i], NULL, runc)) continue;
    return abx__fail(error, ABX_ENOENT,
                     "the image has no %s; use --image debian, or install Docker in the image "
                     "(for `host`, on this host)",
                     needed[i]);
  }
  return 0;
}

/* What an earlier run left there would pass for a daemon that is still up. */
static int make_state_folders(const char *runc, abx__error *error) {
  static const char *const folders[] = {GUEST_DOCKER_STATE, "/run/containerd"};
  for (size_t i = 0; i < ABX__COUNT(folders); i++) {
    ABX__TRY(abx__make_folders(folders[i], 0755, error));
    if (mount("tmpfs", folders[i], "tmpfs", MS_NOSUID, "mode=711") != 0)
      return abx__fail_errno(error, "cannot mount %s", folders[i]);
  }
  if (mkdir(WRAPPERS, 0755) != 0 || symlink("/proc/1/exe", WRAPPERS "/runc") != 0 ||
      symlink(runc, GUEST_REAL_RUNC) != 0)
    return abx__fail_errno(error, "cannot make %s", WRAPPERS);
  return 0;
}

static int connect_to(const char *path) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
  int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (connect(fd, (struct sockaddr *)&address, sizeof address) != 0) abx__close(&fd);
  return fd;
}

static bool containerd_listens(void) {
  int fd = connect_to(CONTAINERD_SOCKET);
  bool listens = fd >= 0;
  abx__close(&fd);
  return listens;
}

/* dockerd listens before it is ready, so only an answer shows that it has started. */
static bool dockerd_answers(void) {
  static const char request[] = "GET /_ping HTTP/1.0\r\n\r\n";
  char status[13] = "";
  int fd = connect_to(SOCKET);
  if (fd >= 0 && abx__write_all(fd, request, sizeof request - 1) == 0)
    abx__read_full(fd, status, sizeof status - 1);
  abx__close(&fd);
  return abx__ends_with(status, " 200");
}

static int start_daemon(char **argv, const char *log, bool (*is_ready)(void), abx__error *error) {
  guest_program daemon = {"0:0", "/", log, argv, environ};
  pid_t pid = guest_start_program(&daemon, error);
  if (pid < 0) return pid;
  for (int status = 0; !is_ready(); usleep(POLL_US))
    if (waitpid(pid, &status, WNOHANG) != 0) return guest_program_failed(&daemon, status, error);
  return 0;
}

/* dockerd would start it too, but gives up after 15 s, which is too soon under emulation. */
static int start_containerd(abx__error *error) {
  static const char config[] =
      "version = 2\n"
      "root = \"" ABX__DOCKER_DATA
      "/containerd/daemon\"\n"
      "disabled_plugins = [\"io.containerd.grpc.v1.cri\"]\n";
  char *argv[] = {"containerd", "--log-level=warn", "--config=" CONTAINERD_CONFIG, NULL};
  ABX__TRY(abx__write_file(CONTAINERD_CONFIG, config, sizeof config - 1, false, error));
  return start_daemon(argv, "/var/log/containerd.log", containerd_listens, error);
}

static int start_dockerd(abx__error *error) {
  char *argv[] = {"dockerd",
                  "--containerd=" CONTAINERD_SOCKET,
                  "--storage-driver=overlay2",
                  "--data-root=" ABX__DOCKER_DATA,
                  "--pidfile=" GUEST_DOCKER_STATE "/pid",
                  "--group=0",
                  "--cgroup-parent=/agentbox/containers", /* so a stop ends them too */
                  NULL};
  ABX__TRY(start_daemon(argv, "/var/log/docker.log", dockerd_answers, error));
  chmod(SOCKET, 0666); /* the boundary is the VM */
  return 0;
}

static int run_docker(abx__cur request, int fd, abx__error *error) {
  char runc[PATH_MAX], search_path[PATH_MAX];
  if (!(environ = guest_read_strings(&request))) return abx__fail_memory(error);
  const char *own = getenv("PATH");
  ABX__TRY(abx__path(search_path, error, WRAPPERS ":%s:" USUAL_PATH, own ? own : "/bin"));
  setenv("PATH", search_path + strlen(WRAPPERS ":"), 1);
  unsetenv("HOME");
  /* The bundle has all the roots. Reading each one again can outlast a handshake's 10 s. */
  setenv("SSL_CERT_DIR", "/etc/agentbox", 0);
  ABX__TRY(find_programs(runc, error));
  ABX__TRY(load_modules(fd, error));
  ABX__TRY(make_state_folders(runc, error));
  setenv("PATH", search_path, 1);
  ABX__TRY(start_containerd(error));
  return start_dockerd(error);
}

GUEST_SERVICE(docker, .name = "docker", .run = run_docker);
