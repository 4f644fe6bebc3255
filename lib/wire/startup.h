/* Defines what the host has the guest run before a box counts as running.
 *
 * A command is: string user, string folder, then arguments and environment, each a u32 count and
 * that many strings. The service "startup" takes the path of a log and a command, and ends when
 * the command does. The service "docker" takes an environment. It then reads kernel modules, each
 * a u32 size and its bytes, up to a size of 0, and ends once dockerd answers. */
#pragma once

#define ABX__DOCKER_DATA "/var/lib/docker"
