/* Checks whether this user can use /dev/kvm. */
#include "os/hypervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <sys/ioctl.h>
#include <unistd.h>

int abx__hypervisor_check(void) {
  int fd = open("/dev/kvm", O_RDWR | O_CLOEXEC);
  if (fd < 0) return -1;
  int version = ioctl(fd, KVM_GET_API_VERSION, 0);
  close(fd);
  if (version == KVM_API_VERSION) return 0;
  errno = ENODEV;
  return -1;
}
