/* Stands in for the mount server, and claims to have answered more than the guest has sent. */
#include <unistd.h>

#include "core/fs.h"
#include "helper/helper.h"
#include "mount/serve.h"

int main(void) {
  static const uint8_t step[17] = {ABX__MOUNT_ADDS_STATE, 0xff, 0xff, 0xff, 0xff};
  abx__write_all(ABX__HELPER_FD, step, sizeof step);
  for (;;) pause();
}
