/* Makes the `debian` image on the host. Blocking. */
#pragma once

#include "image/store.h"

/* Debian's own, with git and curl, for a host that cannot make one. */
#define ABX__DEBIAN_TO_PULL "buildpack-deps:stable-scm"
#define ABX__DOCKER_PACKAGES "docker.io docker-compose iptables"
/* Separate packages since Debian 13. A pattern, since that may match nothing. */
#define ABX__DOCKER_EXTRAS "?or(?exact-name(docker-cli),?exact-name(docker-buildx))"

/* With mmdebstrap, from the mirrors that the host's apt uses. ABX_ENOTSUP if this host has no such
 * thing or it fails. The image gets no name. */
int abx__debian_bootstrap(abx__image_store *store, bool with_docker, json_t **image,
                          abx__error *error);
