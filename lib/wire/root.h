/* Defines how the host tells the guest agent to build its root.
 *
 * The service "fuse" takes a folder as a string, mounts a FUSE file system there, and is then a
 * byte pipe to its /dev/fuse. The service "root" takes a list of steps, each a u8 and its fields,
 * and switches to the new root. It may send lines of warning for the user. */
#pragma once

enum {
  ABX__STEP_BASE = 8, /* u8 a stored image's disk, to lie lowest in a layered root */

  /* One of these two comes first, or after that. */
  ABX__STEP_EMPTY_ROOT = 1,
  ABX__STEP_LAYERED_ROOT = 2, /* u8 the layer's disk, string the folder beneath it */

  ABX__STEP_HOSTNAME = 3, /* string */
  ABX__STEP_HOME = 4,     /* string path, u32 uid, u32 gid: who owns what later steps make there */
  ABX__STEP_DISK = 5,     /* string path, u8 disk, u8 read-only */
  ABX__STEP_SHARE = 6,    /* string path, string source */
  ABX__STEP_FILE = 7,     /* string path, u32 mode, blob content */

  /* Copies of the host's files and folders. */
  ABX__STEP_COPIED_FILE = 9,    /* as a file, and dated 0 */
  ABX__STEP_COPIED_FOLDER = 10, /* as a share, beneath a writable layer in memory */
  ABX__STEP_NO_FILE = 11,       /* string path: removes an earlier copy */

  /* For a workspace at its path on the host. */
  ABX__STEP_PARENT = 12, /* string path: lets the user reach it, and make folders beside it */
  ABX__STEP_ALIAS = 13,  /* string path, string a folder of the new root to show there too */

  /* As a disk, but it is a layer above dependencies. Then: string their folder, which may not
     exist. */
  ABX__STEP_LAYERED_DISK = 14,
};

/* The name that a workspace has beside its path on the host, or instead of it. */
#define ABX__SHORT_WORKSPACE "/workspace"

/* Where the image's server and a stored image's disk are mounted, in the root that the agent starts
 * with. */
#define ABX__IMAGE_FOLDER "/.image"
#define ABX__BASE_FOLDER "/.base"

/* The initramfs of a `busybox` box has the program and its commands' links in this folder, which
 * then lies above the image's. Its boxes share them through their template, and need not ask the
 * host for them. */
#define ABX__RESIDENT_FOLDER ".resident"
#define ABX__BUSYBOX_FILE "/usr/bin/busybox"

/* The folders of a disk that is a layer. */
#define ABX__LAYER_UPPER "upper"
#define ABX__LAYER_WORK "work"
/* The attribute at the top of a workspace's disk that is one. */
#define ABX__LAYER_MARK "trusted.agentbox.layer"
