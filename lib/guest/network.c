/* Configures the guest's network interfaces. They are the same in every box, so they are set up
 * before the template is taken, and a start only asks whether that worked. */
#include <arpa/inet.h>
#include <errno.h>
#include <net/if.h>
#include <net/route.h>
#include <sys/ioctl.h>

#include "core/fs.h"
#include "guest/boot/boot.h"
#include "wire/network.h"

static bool configured;

static struct sockaddr address_of(uint32_t address) {
  struct sockaddr_in in = {.sin_family = AF_INET, .sin_addr = {htonl(address)}};
  struct sockaddr any;
  memcpy(&any, &in, sizeof any);
  return any;
}

static bool set_up_links(int fd) {
  struct ifreq lo = {.ifr_name = "lo", .ifr_flags = IFF_UP};
  struct ifreq mac = {.ifr_name = "eth0", .ifr_hwaddr = {.sa_family = 1}};
  memcpy(mac.ifr_hwaddr.sa_data, (uint8_t[])ABX__GUEST_MAC, 6);
  struct ifreq mtu = {.ifr_name = "eth0", .ifr_mtu = ABX__MTU};
  struct ifreq address = {.ifr_name = "eth0", .ifr_addr = address_of(ABX__GUEST_ADDRESS)};
  struct ifreq netmask = {.ifr_name = "eth0", .ifr_netmask = address_of(ABX__GUEST_NETMASK)};
  struct ifreq up = {.ifr_name = "eth0", .ifr_flags = IFF_UP | IFF_MULTICAST};
  struct rtentry route = {.rt_dst = address_of(0),
                          .rt_genmask = address_of(0),
                          .rt_gateway = address_of(ABX__GATEWAY_ADDRESS),
                          .rt_flags = RTF_UP | RTF_GATEWAY};
  return ioctl(fd, SIOCSIFFLAGS, &lo) == 0 && ioctl(fd, SIOCSIFHWADDR, &mac) == 0 &&
         ioctl(fd, SIOCSIFMTU, &mtu) == 0 && ioctl(fd, SIOCSIFADDR, &address) == 0 &&
         ioctl(fd, SIOCSIFNETMASK, &netmask) == 0 && ioctl(fd, SIOCSIFFLAGS, &up) == 0 &&
         (ioctl(fd, SIOCADDRT, &route) == 0 || errno == EEXIST);
}

static void configure(void) {
  guest_sysctl("net/ipv6/conf/eth0/disable_ipv6", "1");
  /* As in a container, an ordinary user may ping and may listen on port 80. */
  guest_sysctl("net/ipv4/ping_group_range", "0 2147483647");
  guest_sysctl("net/ipv4/ip_unprivileged_port_start", "0");
  int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  configured = fd >= 0 && set_up_links(fd);
  abx__close(&fd);
}

static void open_network(abx__stream *stream, abx__cur request) {
  (void)request;
  abx__error error;
  if (!configured) configure();
  if (!configured) abx__fail_errno(&error, "cannot set up eth0 in the guest");
  abx__stream_close(stream, configured ? NULL : &error);
}

GUEST_EARLY(network, .run = configure);
GUEST_SERVICE(network, .name = "network", .open = open_network);
