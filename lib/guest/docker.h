/* Declares what dockerd's service and the wrapper around runc share. */
#pragma once

/* In memory. */
#define GUEST_DOCKER_STATE "/run/docker"
/* A link to the image's own runc. */
#define GUEST_REAL_RUNC GUEST_DOCKER_STATE "/real-runc"
