/* Creates and frees a box's HTTP proxy. */
#include <stdlib.h>

#include "http/conn.h"
#include "http/mcp/mcp.h"

void abx__http_wake(abx__http *http) {
  for (abx__node *node = http->conns.first; node; node = node->next)
    abx__conn_pump_soon(ABX__OWNER(node, abx__http_conn, node));
}

static void roots_loaded(void *user) { abx__http_wake(user); }

static void rules_changed(abx__policy_watcher *watcher) {
  abx__http *http = ABX__OWNER(watcher, abx__http, watcher);
  for (abx__node *node = http->conns.first; node; node = node->next) {
    ABX__EACH_EXCHANGE(exchange, ABX__OWNER(node, abx__http_conn, node)) {
      abx__exchange_check_revoked(exchange);
    }
  }
  abx__http_wake(http);
}

abx__http *abx__http_new(const abx__http_spec *spec) {
  abx__http *http = calloc(1, sizeof *http);
  if (!http) return NULL;
  http->spec = *spec;
  http->spec.extra_roots = NULL;
  http->roots = abx__roots_new(spec->ctx, spec->extra_roots, roots_loaded, http);
  if (!http->roots) {
    abx__http_free(http);
    return NULL;
  }
  http->watcher.changed = rules_changed;
  abx__policy_watch(spec->policy, &http->watcher);
  return http;
}

void abx__http_free(abx__http *http) {
  if (!http) return;
  while (http->conns.first)
    abx__http_close(ABX__OWNER(http->conns.first, abx__http_conn, node), "the box stopped");
  abx__mcp_stdio_close(http);
  abx__list_remove(&http->watcher.node);
  abx__roots_free(http->roots);
  free(http);
}
