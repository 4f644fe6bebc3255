/* Plays a guest's network stack on a frame socket. */
#include "support/frame_guest.h"

#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/fs.h"
#include "helper/net/tcp/stack.h"
#include "net/dns.h"
#include "support/unit.h"

/* These two serve libslirp as the helper's own do, and everything else as the C library's. */
__attribute__((visibility("default"))) int socket(int domain, int type, int protocol) {
  int fd = abx__stack_take_socket();
  return fd >= 0 ? fd : (int)syscall(SYS_socket, domain, type, protocol);
}

__attribute__((visibility("default"))) int connect(int fd, const struct sockaddr *to,
                                                   socklen_t len) {
  const struct sockaddr_un *local = (const void *)to;
  if (to->sa_family == AF_UNIX && strcmp(local->sun_path, ABX__STACK_PATH) == 0) return 0;
  return (int)syscall(SYS_connect, fd, to, len);
}

static bool write_setting(const char *path, const char *text) {
  int fd = open(path, O_WRONLY | O_CLOEXEC);
  bool written = fd >= 0 && abx__write_all(fd, text, strlen(text)) == 0;
  abx__close(&fd);
  return written;
}

static bool enter_namespaces(void) {
  char uid_map[32], gid_map[32];
  snprintf(uid_map, sizeof uid_map, "0 %u 1", getuid());
  snprintf(gid_map, sizeof gid_map, "0 %u 1", getgid());
  if (unshare(CLONE_NEWUSER | CLONE_NEWNET) < 0) return false;
  struct ifreq lo = {.ifr_name = "lo", .ifr_flags = IFF_UP};
  int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  bool ready = write_setting("/proc/self/setgroups", "deny") &&
               write_setting("/proc/self/uid_map", uid_map) &&
               write_setting("/proc/self/gid_map", gid_map) && ioctl(fd, SIOCSIFFLAGS, &lo) == 0 &&
               write_setting("/proc/sys/net/ipv4/ping_group_range", "0 0");
  abx__close(&fd);
  return ready;
}

/* Ubuntu lets a process into the namespaces and then refuses the rest, so a child tries first. */
bool test_isolate_network(void) {
  int status = -1;
  pid_t child = fork();
  if (child == 0) _exit(!enter_namespaces());
  return child > 0 && waitpid(child, &status, 0) == child && status == 0 && enter_namespaces();
}

int test_loopback_socket(int type, uint16_t *port) {
  struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
  socklen_t len = sizeof address;
  int fd = socket(AF_INET, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  assert_int_equal(bind(fd, (struct sockaddr *)&address, len), 0);
  assert_int_equal(getsockname(fd, (struct sockaddr *)&address, &len), 0);
  if (type == SOCK_STREAM) assert_int_equal(listen(fd, SOMAXCONN), 0);
  *port = ntohs(address.sin_port);
  return fd;
}

static void on_record(void *user, json_t *record) {
  json_array_append(((test_guest *)user)->records, record);
}

static void on_notice(void *user, const char *topic, const char *text) {
  abx__buf_printf(&((test_guest *)user)->notices, "%s: %s\n", topic, text);
}

static void on_failed(void *user, const abx__error *error) {
  ((test_guest *)user)->failure = *error;
}

static void check(int rc, const abx__error *error) {
  if (rc < 0) fail_msg("%s", error->text);
}

void test_guest_start(test_guest *guest, abx_ctx *ctx, const char *folder, const char *policy,
                      ...) {
  *guest = (test_guest){.ctx = ctx, .records = json_array(), .last_port = 10000};
  abx__net_spec *spec = &guest->spec;
  *spec = (abx__net_spec){.failed = on_failed, .user = guest};
  abx__buf_text(&guest->notices, "");

  char source[2048] = "return ", path[PATH_MAX];
  va_list arguments;
  va_start(arguments, policy);
  vsnprintf(source + strlen(source), sizeof source - strlen(source), policy, arguments);
  va_end(arguments);
  abx_config *config;
  abx__error error;
  assert_int_equal(abx_config_new(&config), 0);
  assert_int_equal(abx_config_add_lua(config, "test", source, strlen(source)), 0);
  check(abx__policy_load(ctx, NULL, abx__config_document(config), &spec->policy, &error), &error);
  abx_config_free(config);

  check(abx__path(path, &error, "%s/names", folder), &error);
  check(abx__names_open(path, &spec->names, &error), &error);
  check(abx__path(path, &error, "%s/audit", folder), &error);
  unlink(path);
  check(abx__audit_open(path, NULL, "demo", on_record, guest, &guest->audit, &error), &error);
  test_guest_plug(guest);
}

static void on_link_lost(void *user, const char *fault) {
  (void)user;
  fail_msg("one end of the link %s", fault ? fault : "hung up");
}

void test_guest_plug(test_guest *guest) {
  abx__error error;
  int ends[2], link[2];
  assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, link), 0);
  assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends), 0);
  guest->fd = ends[0];
  guest->spec.report = abx__report_new(guest->ctx, guest->audit, "demo", on_notice, guest);
  check(abx__net_new(guest->ctx, &guest->spec, &guest->net, &error), &error);
  check(abx__net_attach(guest->net, link[0], on_link_lost, NULL, &error), &error);
  check(abx__net_give_frames(guest->net, ends[1], false, &error), &error);
  check(
      abx__gate_new(guest->ctx, link[1], ABX__MAX_FLOWS, on_link_lost, NULL, &guest->gate, &error),
      &error);
  close(ends[1]);
}

void test_guest_unplug(test_guest *guest) {
  abx__net_free(guest->net);
  abx__gate_free(guest->gate);
  guest->gate = NULL;
  abx__report_free(guest->spec.report);
  guest->net = NULL;
  guest->spec.report = NULL;
  for (abx__node *node; (node = abx__list_pop(&guest->connections));)
    abx__buf_free(&ABX__OWNER(node, test_tcp, node)->received);
  abx__close(&guest->fd);
  abx__buf_free(&guest->input);
  abx__buf_free(&guest->notices);
  json_array_clear(guest->records);
}

void test_guest_stop(test_guest *guest) {
  test_guest_unplug(guest);
  abx__names_free(guest->spec.names);
  abx__policy_free(guest->spec.policy);
  abx__audit_close(guest->audit);
  abx__buf_free(&guest->payload);
  json_decref(guest->records);
  *guest = (test_guest){.fd = -1};
}

static void read_input(test_guest *guest) {
  enum { CHUNK = 256 * 1024 };
  ssize_t len = read(guest->fd, abx__buf_reserve(&guest->input, CHUNK), CHUNK);
  if (len > 0) abx__buf_commit(&guest->input, (size_t)len);
}

void test_guest_write(test_guest *guest, const void *bytes, size_t len) {
  for (size_t done = 0; done < len;) {
    ssize_t written = send(guest->fd, (const char *)bytes + done, len - done, MSG_NOSIGNAL);
    if (written < 0 && errno != EAGAIN) return;
    if (written > 0) {
      done += (size_t)written;
    } else {
      abx_ctx_run(guest->ctx, 0);
      read_input(guest);
    }
  }
}

void test_guest_frame(test_guest *guest, const void *frame, size_t len) {
  abx__buf message = {0};
  abx__buf_blob(&message, frame, len);
  test_guest_write(guest, message.data, message.len);
  abx__buf_free(&message);
}

void test_guest_send(test_guest *guest, abx__packet packet) {
  abx__buf frame = {0};
  abx__packet_build(&frame, &packet);
  test_guest_frame(guest, frame.data, frame.len);
  abx__buf_free(&frame);
}

static void take_segment(test_guest *guest, test_tcp *tcp, const abx__packet *segment) {
  if (segment->flags & ABX__TCP_RST) {
    tcp->reset |= tcp->open ? segment->sequence == tcp->expected : segment->ack == tcp->next;
    return;
  }
  tcp->acked = segment->ack;
  tcp->limit = segment->ack + ((uint32_t)segment->window << tcp->their_shift);
  if (segment->len && tcp->losses) {
    tcp->losses--;
    return;
  }
  if (segment->flags & ABX__TCP_SYN && !tcp->open) {
    assert_int_equal(segment->scales, tcp->wide);
    tcp->their_shift = segment->window_shift;
    tcp->open = true;
    tcp->expected = segment->sequence + 1;
  } else if (!segment->len && !(segment->flags & ABX__TCP_FIN)) {
    return;
  } else if (segment->sequence == tcp->expected && tcp->window) {
    abx__buf_add(&tcp->received, segment->payload, segment->len);
    tcp->ended = segment->flags & ABX__TCP_FIN;
    tcp->expected += (uint32_t)segment->len + tcp->ended;
  }
  if (!tcp->mute) test_tcp_signal(guest, tcp, 0);
}

static void take_frame(test_guest *guest, const abx__buf *frame) {
  abx__packet packet;
  assert_null(abx__packet_parse(frame->data, frame->len, &packet));
  assert_memory_equal(frame->data, (uint8_t[])ABX__GUEST_MAC, 6);
  for (abx__node *node = guest->connections.last; node; node = node->previous) {
    test_tcp *tcp = ABX__OWNER(node, test_tcp, node);
    if (packet.kind == ABX__PACKET_TCP && packet.destination_port == tcp->route.source_port &&
        packet.source == tcp->route.destination &&
        packet.source_port == tcp->route.destination_port) {
      take_segment(guest, tcp, &packet);
      return;
    }
  }
  abx__buf_clear(&guest->payload);
  abx__buf_add(&guest->payload, packet.payload ? packet.payload : frame->data, packet.len);
  guest->packet = packet;
  guest->packet.payload = guest->payload.data;
  guest->packet_count++;
}

void test_guest_poll(test_guest *guest, int wait_ms) {
  assert_int_equal(abx_ctx_run(guest->ctx, wait_ms), 0);
  read_input(guest);
  for (;;) {
    abx__cur in = abx__cur_of(guest->input.data, guest->input.len);
    abx__cur bytes = abx__cur_blob(&in);
    if (in.bad) return;
    abx__buf frame = {0}; /* a copy, as answering may read more input */
    abx__buf_add(&frame, bytes.at, bytes.left);
    abx__buf_consume(&guest->input, guest->input.len - in.left);
    take_frame(guest, &frame);
    abx__buf_free(&frame);
  }
}

const abx__packet *test_guest_ask(test_guest *guest, abx__packet packet) {
  size_t before = guest->packet_count;
  test_guest_send(guest, packet);
  test_guest_until(guest, guest->packet_count > before);
  return &guest->packet;
}

abx__packet test_datagram(uint32_t address, uint16_t port, const void *data, size_t len) {
  abx__packet packet = {.kind = ABX__PACKET_UDP,
                        .source = ABX__GUEST_ADDRESS,
                        .destination = address,
                        .source_port = 5000,
                        .destination_port = port};
  abx__packet_set_payload(&packet, data, len);
  return packet;
}

void test_dns_query(abx__buf *out, const char *name, uint16_t type) {
  abx__buf_add(out, "\x12\x34\1\0\0\1\0\0\0\0\0\0", 12);
  for (size_t len; *name; name += len + (name[len] == '.')) {
    len = strcspn(name, ".");
    abx__buf_u8(out, (uint8_t)len);
    abx__buf_add(out, name, len);
  }
  abx__buf_u8(out, 0);
  abx__buf_u16(out, type);
  abx__buf_u16(out, 1);
}

int test_guest_query(test_guest *guest, const char *name, uint16_t type) {
  abx__buf query = {0};
  test_dns_query(&query, name, type);
  const abx__packet *reply =
      test_guest_ask(guest, test_datagram(ABX__GATEWAY_ADDRESS, 53, query.data, query.len));
  abx__buf_free(&query);
  assert_true(reply->kind == ABX__PACKET_UDP && reply->len >= 12);
  return reply->payload[3] & 15;
}

uint32_t test_guest_resolve(test_guest *guest, const char *name) {
  if (test_guest_query(guest, name, ABX__DNS_A) != ABX__DNS_OK) return 0;
  abx__cur address = abx__cur_of(guest->payload.data + guest->payload.len - 4, 4);
  return abx__cur_u32(&address);
}

json_t *test_guest_record(const test_guest *guest, const char *key, const char *value) {
  for (size_t i = json_array_size(guest->records); i-- > 0;) {
    const char *text = abx__json_string(json_array_get(guest->records, i), key);
    if (text && strcmp(text, value) == 0) return json_array_get(guest->records, i);
  }
  return NULL;
}

abx__packet test_tcp_segment(const test_tcp *tcp, uint8_t flags, const void *data, size_t len) {
  abx__packet segment = tcp->route;
  segment.flags = (uint8_t)(flags | (tcp->open ? ABX__TCP_ACK : 0));
  segment.sequence = tcp->next;
  segment.ack = tcp->expected;
  segment.window = tcp->window;
  segment.mss = flags & ABX__TCP_SYN ? ABX__MTU - 40 : 0;
  segment.scales = flags & ABX__TCP_SYN && tcp->wide;
  segment.window_shift = segment.scales ? 7 : 0;
  abx__packet_set_payload(&segment, data, len);
  return segment;
}

void test_tcp_signal(test_guest *guest, test_tcp *tcp, uint8_t flags) {
  test_guest_send(guest, test_tcp_segment(tcp, flags, NULL, 0));
  if (flags & (ABX__TCP_SYN | ABX__TCP_FIN)) tcp->next++;
}

void test_tcp_connect(test_guest *guest, test_tcp *tcp, uint32_t address, uint16_t port) {
  uint16_t source_port = tcp->route.source_port ? tcp->route.source_port : ++guest->last_port;
  tcp->route = test_datagram(address, port, NULL, 0);
  tcp->route.kind = ABX__PACKET_TCP;
  tcp->route.source_port = source_port;
  tcp->next = 0xffff0000u; /* soon to wrap */
  tcp->first = tcp->next + 1;
  tcp->window = UINT16_MAX;
  abx__list_append(&guest->connections, &tcp->node);
  test_tcp_signal(guest, tcp, ABX__TCP_SYN);
}

size_t test_tcp_send(test_guest *guest, test_tcp *tcp, const void *data, size_t len) {
  size_t room = tcp->limit - tcp->next;
  len = room > INT32_MAX ? 0 : ABX__MIN(ABX__MIN(len, room), tcp->wide ? ABX__MTU - 40 : 32768);
  if (len) test_guest_send(guest, test_tcp_segment(tcp, ABX__TCP_PSH, data, len));
  tcp->next += (uint32_t)len;
  return len;
}
