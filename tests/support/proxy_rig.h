/* Runs the HTTP proxy with no guest and no network around it. Upstreams are on 127.0.0.1, at the
 * port that a rule's `to` names. */
#pragma once

#include "helper/http/frontend.h"
#include "http/proxy.h"

typedef struct proxy_rig {
  abx_ctx *ctx;
  abx__policy *policy;
  abx__audit *audit;
  abx__ca *ca;
  abx__secrets *secrets;
  abx__http *http;
  json_t *placeholders;
  abx__frontends frontends;
} proxy_rig;

/* `source` is a policy in Lua. Each closed connection gets a "connect" record in the log. */
int proxy_rig_open(proxy_rig *rig, abx_ctx *ctx, const char *source, const char *audit_path,
                   abx__error *error);
/* Takes `fd`, which carries a guest's bytes. Returns the proxy's socket to a frontend for it, which
 * runs in this process. */
int proxy_rig_frontend(proxy_rig *rig, int fd);
/* Takes `fd`, a socket to the frontend of a connection to host:port, which the rules must allow. */
abx__http_conn *proxy_rig_accept(proxy_rig *rig, int fd, const char *host, uint16_t port);
void proxy_rig_close(proxy_rig *rig);

/* A listening socket on 127.0.0.1, or -1. A `*port` of 0 becomes the one that it got. */
int proxy_rig_listen(uint16_t *port);
