/* Defines the guest's services for a Dockerfile's RUN.
 *
 * "layer_enter" switches the agent to a root that is only the image beneath an empty layer.
 * Request: the head, then mounts, each a u8 kind, a string path and its fields.
 * "layer_pack" undoes the mounts and sends the layer as a tar file. Request: the head.
 * The head is: u8 the image's disk, u8 a blank disk, string the roots to trust (PEM). */
#pragma once

enum {
  ABX__LAYER_FILE = 1,  /* u32 mode, u32 uid, u32 gid, string content */
  ABX__LAYER_TMPFS = 2, /* string options */
  ABX__LAYER_CACHE = 3, /* u8 disk, u8 writable, u32 mode, u32 uid, u32 gid */
  ABX__LAYER_BIND = 4,  /* u8 disk, u8 writable, string source */
};

/* What agentbox gives a step is here, where no layer reaches. Its etc/ is the box's own /etc. */
#define ABX__LAYER_OWN "/dev/.agentbox"
