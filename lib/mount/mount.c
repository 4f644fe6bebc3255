/* Implements the FUSE protocol, as Linux speaks it on /dev/fuse, in the guest's byte order, which
 * is ours.
 *
 * The server keeps no state for an open file. It keeps the descriptors of the files read last, and
 * opens any other again, checking that it is still the same file. */
#include "mount/mount.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "core/fs.h"
#include "mount/host.h"
#include "mount/secrets.h"

enum {
  FOR_EVER_SECONDS = 10 * 365 * 24 * 3600,
  MAX_LISTINGS = 4,
  NO_REPLY = 1,
};

typedef struct open_file {
  int fd;
  uint32_t serial; /* of its node */
  uint64_t used;
  struct timespec mtime; /* when it was judged */
} open_file;

/* A folder's names while the guest reads through them. An offset is a position in `names`. */
typedef struct listing {
  abx__buf names;
  uint32_t serial;
  uint64_t used;
} listing;

struct abx__mount {
  abx__mount_options options;
  abx__mount_nodes nodes;
  abx__mount_secrets secrets;
  open_file files[ABX__MOUNT_MAX_OPEN_FILES];
  listing listings[MAX_LISTINGS];
  uint64_t clock, started;
};

typedef struct request {
  abx__mount *mount;
  uint32_t opcode;
  uint64_t number;
  abx__mount_node *node;
  abx__cur body;
  abx__buf *reply;
} request;

/* A newer kernel's arguments may be longer than the ones that we know. */
static bool take(request *r, void *out, size_t size) {
  const uint8_t *bytes = abx__cur_take(&r->body, size);
  if (bytes) memcpy(out, bytes, size);
  return bytes != NULL;
}

static int answer(request *r, const void *data, size_t len) {
  abx__buf_add(r->reply, data, len);
  return 0;
}

static uint64_t cache_seconds(const abx__mount *mount) {
  return mount->options.cache_seconds ? mount->options.cache_seconds : FOR_EVER_SECONDS;
}

/* `found` is the request's node, or a name in it. */
static struct fuse_attr attributes(const request *r, const abx__mount_stat *found) {
  const abx__mount *mount = r->mount;
  const abx__vfs_entry *nearest =
      found->vfs_entry ? found->vfs_entry : abx__mount_entry_of(r->node);
  bool has_own_owner = !found->from_host || nearest->is_personal;
  const abx__file_status *info = &found->info;
  /* Unique across the host's file systems, and with the top bits free for overlayfs. */
  uint64_t inode = found->identity.inode + (found->identity.device * 0x9e3779b1U << 32);
  struct fuse_attr attr = {
      .ino = found->from_host ? (inode & ((1ULL << 56) - 1)) | 1ULL << 56 : inode,
      .size = info->size,
      .blocks = (info->size + 511) / 512,
      .mtime = found->from_host ? (uint64_t)info->mtime.tv_sec : mount->started,
      .mtimensec = (uint32_t)info->mtime.tv_nsec,
      .mode = info->mode,
      .nlink = S_ISDIR(info->mode) || info->links == 0 ? 1 : info->links,
      .uid = has_own_owner ? nearest->uid : mount->options.uid,
      .gid = has_own_owner ? nearest->gid : mount->options.gid,
      .blksize = 4096,
  };
  attr.atime = attr.ctime = attr.mtime;
  attr.atimensec = attr.ctimensec = attr.mtimensec;
  return attr;
}

static int hold(request *r, const char *name, const abx__mount_stat *found,
                struct fuse_entry_out *out) {
  abx__mount_node wanted = {.parent = r->node,
                            .vfs_entry = found->vfs_entry,
                            .identity = found->identity,
                            .type = found->info.mode & S_IFMT};
  const abx__mount_node *node = abx__mount_node_hold(&r->mount->nodes, &wanted, name);
  if (!node) return errno == ENOMEM ? -ENOMEM : -ENFILE;
  *out = (struct fuse_entry_out){.nodeid = node->number,
                                 .generation = node->serial,
                                 .entry_valid = cache_seconds(r->mount),
                                 .attr_valid = cache_seconds(r->mount),
                                 .attr = attributes(r, found)};
  return 0;
}

static open_file *find_open(abx__mount *mount, const abx__mount_node *node) {
  for (size_t i = 0; i < ABX__MOUNT_MAX_OPEN_FILES; i++) {
    open_file *file = &mount->files[i];
    if (file->fd >= 0 && file->serial == node->serial) return file;
  }
  return NULL;
}

/* An edit in place may have put a credential in it. */
static bool must_judge_again(const abx__mount *mount, const abx__mount_node *node,
                             const open_file *file) {
  abx__mount_stat now;
  return (mount->options.search != ABX__SEARCH_NEVER || abx__mount_entry_of(node)->is_personal) &&
         (abx__mount_stat_fd(file->fd, &now) < 0 || now.info.mtime.tv_sec != file->mtime.tv_sec ||
          now.info.mtime.tv_nsec != file->mtime.tv_nsec);
}

/* The cache keeps ownership of the descriptor. */
static int descriptor_of(abx__mount *mount, const abx__mount_node *node) {
  open_file *file = find_open(mount, node);
  if (file && must_judge_again(mount, node, file)) abx__close(&file->fd);
  if (!file || file->fd < 0) {
    file = mount->files;
    for (size_t i = 1; i < ABX__MOUNT_MAX_OPEN_FILES; i++)
      if (mount->files[i].used < file->used) file = &mount->files[i];
    abx__close(&file->fd);
    abx__mount_stat found;
    int fd = abx__mount_open(&mount->options, node, &found);
    if (fd < 0) return fd;
    *file = (open_file){.fd = fd, .serial = node->serial, .mtime = found.info.mtime};
  }
  file->used = ++mount->clock;
  return file->fd;
}

static int on_init(request *r) {
  struct {
    uint32_t major, minor, max_readahead, flags;
  } in;
  if (!take(r, &in, sizeof in)) return -EINVAL;
  if (in.major != FUSE_KERNEL_VERSION || in.minor < ABX__FUSE_MINOR) return -EPROTO;
  struct fuse_init_out out =
      abx__fuse_terms(in.flags, in.max_readahead, r->mount->options.cache_seconds);
  return answer(r, &out, sizeof out);
}

static int on_lookup(request *r) {
  if (!r->body.left || strnlen((const char *)r->body.at, r->body.left) != r->body.left - 1)
    return -EINVAL;
  const char *name = (const char *)r->body.at;
  abx__mount_folder folder;
  abx__mount_stat found;
  ABX__TRY(abx__mount_folder_open(&r->mount->options, r->node, &folder));
  int rc = abx__mount_folder_find(&r->mount->options, &folder, name, &found);
  abx__close(&folder.fd);
  /* With no node, the guest remembers that the name is missing. */
  struct fuse_entry_out out = {.entry_valid = cache_seconds(r->mount)};
  if (rc == 0) rc = hold(r, name, &found, &out);
  return rc == 0 || rc == -ENOENT ? answer(r, &out, sizeof out) : rc;
}

static int on_forget(request *r) {
  struct fuse_forget_in single;
  struct fuse_batch_forget_in batch;
  struct fuse_forget_one one;
  if (r->opcode == FUSE_FORGET) {
    if (take(r, &single, sizeof single))
      abx__mount_node_forget(&r->mount->nodes, r->number, single.nlookup);
  } else if (take(r, &batch, sizeof batch)) {
    for (uint32_t i = 0; i < batch.count && take(r, &one, sizeof one); i++)
      abx__mount_node_forget(&r->mount->nodes, one.nodeid, one.nlookup);
  }
  return NO_REPLY;
}

static int on_getattr(request *r) {
  abx__mount_stat found;
  const open_file *file = find_open(r->mount, r->node);
  ABX__TRY(file && !abx__mount_is_lone_file(&r->mount->options, r->node)
               ? abx__mount_stat_fd(file->fd, &found)
               : abx__mount_stat_node(&r->mount->options, r->node, &found));
  struct fuse_attr_out out = {.attr_valid = cache_seconds(r->mount), .attr = attributes(r, &found)};
  return answer(r, &out, sizeof out);
}

static bool is_in_memory(const abx__mount_node *node) {
  return node->vfs_entry && !node->vfs_entry->host;
}

static int on_readlink(request *r) {
  if (r->node->type != S_IFLNK) return -EINVAL;
  if (is_in_memory(r->node)) return answer(r, r->node->vfs_entry->data, r->node->vfs_entry->len);
  abx__mount_stat unused;
  int fd = abx__mount_open(&r->mount->options, r->node, &unused);
  if (fd < 0) return fd;
  char text[PATH_MAX];
  ssize_t len = readlinkat(fd, "", text, sizeof text - 1);
  abx__close(&fd);
  return len < 0 ? -errno : answer(r, text, (size_t)len);
}

/* ENOSYS tells the guest never to ask again. ESTALE makes it look the name up afresh. */
static int on_open(request *r) {
  struct fuse_open_in in;
  if (!take(r, &in, sizeof in)) return -EINVAL;
  if ((in.flags & O_ACCMODE) != O_RDONLY || (in.flags & O_TRUNC)) return -EROFS;
  if (!r->mount->options.checks_opens) return -ENOSYS;
  abx__mount_stat unused;
  ABX__TRY(abx__mount_stat_node(&r->mount->options, r->node, &unused));
  bool is_file = r->node->type == S_IFREG;
  bool is_lone = abx__mount_is_lone_file(&r->mount->options, r->node);
  open_file *earlier = is_lone ? find_open(r->mount, r->node) : NULL;
  if (earlier) abx__close(&earlier->fd);
  if (is_file && !is_in_memory(r->node)) ABX__TRY(descriptor_of(r->mount, r->node));
  struct fuse_open_out out = {.open_flags = is_file && !is_lone ? FOPEN_KEEP_CACHE : 0};
  return answer(r, &out, sizeof out);
}

static int on_read(request *r) {
  struct fuse_read_in in;
  if (!take(r, &in, sizeof in) || r->node->type != S_IFREG) return -EINVAL;
  if (in.size > ABX__MOUNT_MAX_READ || in.offset > INT64_MAX - ABX__MOUNT_MAX_READ) return -EINVAL;
  if (is_in_memory(r->node)) {
    const abx__vfs_entry *file = r->node->vfs_entry;
    if (in.offset >= file->len) return 0;
    return answer(r, file->data + in.offset, ABX__MIN(in.size, file->len - in.offset));
  }
  int fd = descriptor_of(r->mount, r->node);
  if (fd < 0) return fd;
  uint8_t *room = abx__buf_reserve(r->reply, in.size);
  if (!room) return -ENOMEM;
  size_t done = 0;
  while (done < in.size) {
    ssize_t got = pread(fd, room + done, in.size - done, (off_t)(in.offset + done));
    if (got < 0) return -errno;
    if (got == 0) break;
    done += (size_t)got;
  }
  ABX__TRY(abx__mount_redact(&r->mount->options, r->node, fd, in.offset, room, done));
  abx__buf_commit(r->reply, done);
  return 0;
}

static int listing_of(request *r, const abx__mount_folder *folder, bool afresh, listing **out) {
  listing *slot = r->mount->listings;
  bool known = false;
  for (size_t i = 0; i < MAX_LISTINGS && !known; i++) {
    listing *other = &r->mount->listings[i];
    known = other->used && other->serial == r->node->serial;
    if (known || other->used < slot->used) slot = other;
  }
  if (afresh || !known) {
    abx__buf_free(&slot->names);
    *slot = (listing){.names.max = ABX__MOUNT_MAX_LISTING, .serial = r->node->serial};
    abx__buf_add(&slot->names, ".\0..", sizeof ".\0..");
    ABX__TRY(abx__mount_folder_names(folder, &slot->names));
  }
  slot->used = ++r->mount->clock;
  *out = slot;
  return 0;
}

/* Returns the room that it took: 0 for a hidden name, and -1 if it does not fit. */
static int list_entry(request *r, const abx__mount_folder *folder, const char *name, bool is_dot,
                      size_t next, size_t room) {
  static const uint8_t padding[8];
  size_t len = strlen(name);
  size_t head = FUSE_NAME_OFFSET, size = FUSE_DIRENT_ALIGN(head + len);
  struct fuse_entry_out entry = {0};
  size_t extra = r->opcode == FUSE_READDIRPLUS ? sizeof entry : 0;
  if (extra + size > room) return -1;

  struct fuse_dirent dirent = {
      .ino = r->number, .off = next, .namelen = (uint32_t)len, .type = S_IFDIR >> 12};
  abx__mount_stat found;
  if (!is_dot) {
    if (abx__mount_folder_find(&r->mount->options, folder, name, &found) < 0) return 0;
    dirent.ino = attributes(r, &found).ino;
    dirent.type = found.info.mode >> 12;
    /* At the cap on nodes, the name is listed without one. */
    if (extra) hold(r, name, &found, &entry);
  }
  abx__buf_add(r->reply, &entry, extra);
  abx__buf_add(r->reply, &dirent, head);
  abx__buf_add(r->reply, name, len);
  abx__buf_add(r->reply, padding, size - head - len);
  return (int)(extra + size);
}

static void list_from(request *r, const abx__mount_folder *folder, const abx__buf *names,
                      uint64_t offset, size_t room) {
  /* After a change on the host, the offset may lie inside a name. */
  while (offset > 0 && offset < names->len && names->data[offset - 1]) offset++;
  while (offset < names->len) {
    const char *name = (const char *)names->data + offset;
    bool is_dot = offset < sizeof ".\0..";
    offset += strlen(name) + 1;
    int taken = list_entry(r, folder, name, is_dot, offset, room);
    if (taken < 0) break;
    room -= (size_t)taken;
  }
}

static int on_readdir(request *r) {
  struct fuse_read_in in;
  if (!take(r, &in, sizeof in) || in.size > ABX__MOUNT_MAX_READ) return -EINVAL;
  abx__mount_folder folder;
  listing *names;
  ABX__TRY(abx__mount_folder_open(&r->mount->options, r->node, &folder));
  int rc = listing_of(r, &folder, in.offset == 0, &names);
  if (rc == 0) list_from(r, &folder, &names->names, in.offset, in.size);
  abx__close(&folder.fd);
  return rc;
}

static int on_statfs(request *r) {
  struct fuse_statfs_out out = abx__fuse_space();
  return answer(r, &out, sizeof out);
}

static int dispatch(request *r) {
  int (*handler)(request *);
  switch (r->opcode) {
    // clang-format off
    case FUSE_INIT: return on_init(r);
    case FUSE_STATFS: return on_statfs(r);
    case FUSE_FORGET: case FUSE_BATCH_FORGET: return on_forget(r);
    case FUSE_INTERRUPT: return NO_REPLY;
    case FUSE_RELEASE: case FUSE_RELEASEDIR: case FUSE_DESTROY: return 0;
    case FUSE_IOCTL: return -ENOTTY;

    case FUSE_LOOKUP: handler = on_lookup; break;
    case FUSE_GETATTR: handler = on_getattr; break;
    case FUSE_READLINK: handler = on_readlink; break;
    case FUSE_OPEN: case FUSE_OPENDIR: handler = on_open; break;
    case FUSE_READ: handler = on_read; break;
    case FUSE_READDIR: case FUSE_READDIRPLUS: handler = on_readdir; break;

    case FUSE_SETATTR: case FUSE_SYMLINK: case FUSE_MKNOD: case FUSE_MKDIR: case FUSE_UNLINK:
    case FUSE_RMDIR: case FUSE_RENAME: case FUSE_RENAME2: case FUSE_LINK: case FUSE_WRITE:
    case FUSE_SETXATTR: case FUSE_REMOVEXATTR: case FUSE_CREATE: case FUSE_FALLOCATE:
      return -EROFS;
    default: return -ENOSYS;
      // clang-format on
  }
  r->node = abx__mount_node_at(&r->mount->nodes, r->number);
  return r->node && !r->node->gone ? handler(r) : -ESTALE;
}

int abx__mount_handle(abx__mount *mount, abx__cur input, abx__buf *replies, abx__error *error) {
  struct fuse_in_header in;
  if (input.left < sizeof in) return 0;
  memcpy(&in, input.at, sizeof in);
  if (in.len < sizeof in || in.len > ABX__MOUNT_MAX_REQUEST)
    return abx__fail(error, ABX_EGUEST, "the guest sent a file request of %u bytes", in.len);
  if (input.left < in.len) return 0;

  size_t start = replies->len;
  struct fuse_out_header out = {.unique = in.unique};
  abx__buf_add(replies, &out, sizeof out);
  request r = {.mount = mount,
               .opcode = in.opcode,
               .number = in.nodeid,
               .body = abx__cur_of(input.at + sizeof in, in.len - sizeof in),
               .reply = replies};
  int rc = dispatch(&r);
  if (replies->bad) return abx__fail_memory(error);
  out.error = ABX__MIN(rc, 0);
  out.len = (uint32_t)(replies->len - start);
  memcpy(replies->data + start, &out, sizeof out);
  if (rc == NO_REPLY) replies->data[replies->len = start] = 0;
  return (int)in.len;
}

abx__mount *abx__mount_new(const abx__mount_options *options) {
  abx__mount *mount = calloc(1, sizeof *mount);
  if (!mount) return NULL;
  mount->options = *options;
  mount->options.secrets = &mount->secrets;
  mount->secrets.git.hidden = options->hidden;
  mount->started = (uint64_t)time(NULL);
  for (size_t i = 0; i < ABX__MOUNT_MAX_OPEN_FILES; i++) mount->files[i].fd = -1;
  size_t max_nodes = options->max_nodes ? options->max_nodes : ABX__MOUNT_MAX_NODES;
  if (abx__ignores_decode(&mount->secrets.excluded, options->excluded, &(abx__error){0}) == 0 &&
      abx__mount_nodes_init(&mount->nodes, options->root, max_nodes)) {
    mount->nodes.journal = options->journal;
    return mount;
  }
  abx__mount_free(mount);
  return NULL;
}

void abx__mount_save(const abx__mount *mount, abx__buf *out) {
  abx__buf_u64(out, mount->started);
  abx__mount_nodes_save(&mount->nodes, out);
}

int abx__mount_load(abx__mount *mount, abx__cur saved, abx__error *error) {
  mount->started = abx__cur_u64(&saved);
  mount->nodes.journal = NULL;
  bool is_sound = abx__mount_nodes_load(&mount->nodes, saved);
  mount->nodes.journal = mount->options.journal;
  if (is_sound) return 0;
  return abx__fail(error, ABX_EPROTO, "the saved state of the box's mounts is damaged");
}

void abx__mount_free(abx__mount *mount) {
  if (!mount) return;
  for (size_t i = 0; i < ABX__MOUNT_MAX_OPEN_FILES; i++) abx__close(&mount->files[i].fd);
  for (size_t i = 0; i < MAX_LISTINGS; i++) abx__buf_free(&mount->listings[i].names);
  abx__mount_git_free(&mount->secrets.git);
  abx__ignores_free(&mount->secrets.excluded);
  abx__mount_nodes_free(&mount->nodes);
  free(mount);
}
