/* Tests finding who is at the other end of a connection on loopback. */
#include <netinet/in.h>
#include <unistd.h>

#include "os/loopback_peer.h"
#include "support/unit.h"

static void connect_pair(int *client, int *server) {
  struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t len = sizeof address;
  int listener = socket(AF_INET, SOCK_STREAM, 0);
  assert_int_equal(bind(listener, (struct sockaddr *)&address, len), 0);
  assert_int_equal(listen(listener, 1), 0);
  assert_int_equal(getsockname(listener, (struct sockaddr *)&address, &len), 0);
  *client = socket(AF_INET, SOCK_STREAM, 0);
  assert_int_equal(connect(*client, (struct sockaddr *)&address, len), 0);
  *server = accept(listener, NULL, NULL);
  close(listener);
}

static void the_user_is_the_clients_and_never_a_closed_sockets_root(void **state) {
  (void)state;
  int client, server;
  connect_pair(&client, &server);
  /* Only root can give a socket to someone else. */
  uid_t user, owner = geteuid() ? geteuid() : 4321;
  assert_int_equal(fchown(client, owner, (gid_t)-1), 0);
  assert_int_equal(shutdown(client, SHUT_WR), 0);
  assert_true(abx__peer_user(server, &user));
  assert_int_equal(user, owner);
  close(client);
  assert_true(!abx__peer_user(server, &user) || user != 0);
  close(server);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_user_is_the_clients_and_never_a_closed_sockets_root)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
