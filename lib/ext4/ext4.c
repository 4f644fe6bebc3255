/* Writes ext4 images. libext2fs lays out the file system and keeps its bitmaps, inodes and extent
 * trees. Its calls for file data and folder entries take time in proportion to what is already
 * there, so those are written here: blocks and inodes are handed out in order, data goes straight
 * to the image in long runs, and each folder is written once, at the end. */
#include "ext4/ext4.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include <ext2fs/ext2fs.h>

#include "core/fs.h"
#include "core/text.h"
#include "ext4/folder.h"
#include "os/sparse.h"

enum {
  BLOCK = ABX__EXT4_BLOCK,
  RUN_SIZE = 256 * BLOCK,
  BYTES_PER_INODE = 8192,
  INLINE_EXTENTS = 4,
  MAX_JOURNAL_BLOCKS = 16384,
};

typedef struct folder {
  uint32_t inode, parent, subfolders;
  abx__ext4_attributes attributes;
  abx__buf entries;
} folder;

struct abx__ext4 {
  ext2_filsys fs;
  int fd;
  uint64_t size;
  char path[PATH_MAX], draft[PATH_MAX];
  abx__buf folders; /* of folder, in the order of their inodes */
  abx__buf xattrs;  /* inode u32, name, value */
  uint32_t next_inode;
  blk64_t next_block, free_until;

  /* The file being written. */
  uint32_t number;
  struct ext2_inode_large inode;
  uint64_t length;
  abx__buf extents; /* of struct ext2fs_extent */

  /* Data that is yet to be written, from the block `run_start` on. */
  blk64_t run_start;
  size_t run_len;
  uint8_t run[RUN_SIZE];
};

static int fail_full(const abx__ext4 *image, abx__error *error) {
  return abx__fail(error, ABX_ELIMIT, "the files do not fit on a disk of %s; raise `disk`",
                   ABX__SIZE_TEXT(image->size));
}

static int check(const abx__ext4 *image, errcode_t code, abx__error *error) {
  if (code == 0) return 0;
  if (code == EXT2_ET_NO_MEMORY) return abx__fail_memory(error);
  if (code == EXT2_ET_BLOCK_ALLOC_FAIL) return fail_full(image, error);
  errno = code == EXT2_ET_SHORT_WRITE ? ENOSPC : (int)code;
  if (code < 256 || code == EXT2_ET_SHORT_WRITE)
    return abx__fail_errno(error, "cannot write %s", ABX__SHOWN(image->path));
  return abx__fail(error, ABX_ESYS, "cannot make %s: libext2fs error %ld", ABX__SHOWN(image->path),
                   (long)(code - EXT2_ET_BASE));
}

static int write_at(abx__ext4 *image, size_t from, size_t to, abx__error *error) {
  while (from < to) {
    ssize_t wrote =
        pwrite(image->fd, image->run + from, to - from, (off_t)(image->run_start * BLOCK + from));
    if (wrote < 0 && errno != EINTR) return check(image, errno, error);
    if (wrote > 0) from += (size_t)wrote;
  }
  return 0;
}

/* Blocks of zeros stay holes in the image. */
static int flush_run(abx__ext4 *image, abx__error *error) {
  static const uint8_t zeros[BLOCK];
  size_t from = 0;
  for (size_t at = 0; at < image->run_len; at += BLOCK) {
    if (memcmp(image->run + at, zeros, BLOCK) != 0) continue;
    ABX__TRY(write_at(image, from, at, error));
    from = at + BLOCK;
  }
  ABX__TRY(write_at(image, from, image->run_len, error));
  image->run_len = 0;
  return 0;
}

static int take_block(abx__ext4 *image, blk64_t *block, abx__error *error) {
  ext2_filsys fs = image->fs;
  if (image->next_block >= image->free_until) {
    blk64_t last = ext2fs_blocks_count(fs->super) - 1;
    if (image->next_block > last || ext2fs_find_first_zero_block_bitmap2(
                                        fs->block_map, image->next_block, last, &image->next_block))
      return fail_full(image, error);
    if (ext2fs_find_first_set_block_bitmap2(fs->block_map, image->next_block, last,
                                            &image->free_until))
      image->free_until = last + 1;
  }
  *block = image->next_block++;
  return 0;
}

/* Gives the file one more block, at the end of the run. */
static int grow_file(abx__ext4 *image, abx__error *error) {
  blk64_t block = 0;
  ABX__TRY(take_block(image, &block, error));
  if (image->run_len == RUN_SIZE || block != image->run_start + image->run_len / BLOCK)
    ABX__TRY(flush_run(image, error));
  if (image->run_len == 0) image->run_start = block;

  if (image->extents.len) {
    struct ext2fs_extent *last = (void *)(image->extents.data + image->extents.len - sizeof *last);
    if (last->e_pblk + last->e_len == block &&
        last->e_lblk + last->e_len == image->length / BLOCK && last->e_len < EXT_INIT_MAX_LEN) {
      last->e_len++;
      return 0;
    }
  }
  struct ext2fs_extent next = {.e_pblk = block, .e_lblk = image->length / BLOCK, .e_len = 1};
  abx__buf_add(&image->extents, &next, sizeof next);
  return image->extents.bad ? abx__fail_memory(error) : 0;
}

int abx__ext4_write(abx__ext4 *image, const void *data, size_t len, abx__error *error) {
  for (size_t done = 0, part; done < len; done += part) {
    size_t used = image->length % BLOCK;
    part = ABX__MIN(len - done, BLOCK - used);
    if (!data && part == BLOCK) {
      part = (len - done) / BLOCK * BLOCK;
    } else {
      if (used == 0) ABX__TRY(grow_file(image, error));
      if (data)
        memcpy(image->run + image->run_len, (const uint8_t *)data + done, part);
      else
        memset(image->run + image->run_len, 0, part);
      image->run_len += part;
    }
    image->length += part;
  }
  return 0;
}

static uint32_t extra_time(struct timespec time) {
  return (uint32_t)(((time.tv_sec - (int32_t)time.tv_sec) >> 32) & 3) | (uint32_t)time.tv_nsec << 2;
}

static void start_inode(abx__ext4 *image, uint32_t number, uint32_t type,
                        const abx__ext4_attributes *attributes) {
  image->number = number;
  image->length = 0;
  abx__buf_clear(&image->extents);
  image->inode = (struct ext2_inode_large){
      .i_mode = (uint16_t)(type | (attributes->mode & 07777)),
      .i_uid = (uint16_t)attributes->uid,
      .i_gid = (uint16_t)attributes->gid,
      .osd2.linux2.l_i_uid_high = (uint16_t)(attributes->uid >> 16),
      .osd2.linux2.l_i_gid_high = (uint16_t)(attributes->gid >> 16),
      .i_links_count = 1,
      .i_extra_isize = sizeof(struct ext2_inode_large) - EXT2_GOOD_OLD_INODE_SIZE,
      /* Later than the other times, or the guest's first read of each file would write to it. */
      .i_atime = (uint32_t)image->fs->super->s_mkfs_time + 1,
      .i_mtime = (uint32_t)attributes->mtime.tv_sec,
      .i_mtime_extra = extra_time(attributes->mtime),
      .i_ctime = (uint32_t)attributes->ctime.tv_sec,
      .i_ctime_extra = extra_time(attributes->ctime),
      .i_crtime = (uint32_t)attributes->ctime.tv_sec,
  };
}

static int store_inode(abx__ext4 *image, abx__error *error) {
  struct ext2_inode *inode = (struct ext2_inode *)&image->inode;
  ABX__TRY(
      check(image, ext2fs_inode_size_set(image->fs, inode, (ext2_off64_t)image->length), error));
  return check(image, ext2fs_write_inode_full(image->fs, image->number, inode, sizeof image->inode),
               error);
}

/* The extents that do not fit in the inode. The tree takes blocks of its own. */
static int add_extents(abx__ext4 *image, struct ext2fs_extent *extents, size_t count,
                       abx__error *error) {
  ext2_extent_handle_t handle;
  struct ext2fs_extent last;
  ABX__TRY(check(image, ext2fs_extent_open(image->fs, image->number, &handle), error));
  errcode_t code = 0;
  for (size_t i = 0; !code && i < count; i++) {
    code = ext2fs_extent_get(handle, EXT2_EXTENT_ROOT, &last);
    if (!code) code = ext2fs_extent_get(handle, EXT2_EXTENT_LAST_LEAF, &last);
    if (!code) code = ext2fs_extent_insert(handle, EXT2_EXTENT_INSERT_AFTER, &extents[i]);
    if (!code) code = ext2fs_extent_fix_parents(handle);
  }
  ext2fs_extent_free(handle);
  image->free_until = 0;
  return check(image, code, error);
}

int abx__ext4_end_file(abx__ext4 *image, abx__error *error) {
  size_t padding = (BLOCK - image->length % BLOCK) % BLOCK;
  memset(image->run + image->run_len, 0, padding);
  image->run_len += padding;

  struct ext2fs_extent *extents = (void *)image->extents.data;
  size_t count = image->extents.len / sizeof *extents, inside = ABX__MIN(count, INLINE_EXTENTS);
  struct {
    struct ext3_extent_header header;
    struct ext3_extent extents[INLINE_EXTENTS];
  } root = {{.eh_magic = EXT3_EXT_MAGIC, .eh_entries = (uint16_t)inside, .eh_max = INLINE_EXTENTS}};
  blk64_t blocks = 0;
  for (size_t i = 0; i < count; i++) {
    blocks += extents[i].e_len;
    ext2fs_block_alloc_stats_range(image->fs, extents[i].e_pblk, extents[i].e_len, +1);
    if (i < inside)
      root.extents[i] = (struct ext3_extent){.ee_block = (uint32_t)extents[i].e_lblk,
                                             .ee_len = (uint16_t)extents[i].e_len,
                                             .ee_start = (uint32_t)extents[i].e_pblk};
  }
  memcpy(image->inode.i_block, &root, sizeof root);
  image->inode.i_flags |= EXT4_EXTENTS_FL;
  ABX__TRY(
      check(image, ext2fs_iblk_set(image->fs, (struct ext2_inode *)&image->inode, blocks), error));
  ABX__TRY(store_inode(image, error));
  return count > inside ? add_extents(image, extents + inside, count - inside, error) : 0;
}

static int compare_folders(const void *key, const void *item) {
  uint32_t wanted = *(const uint32_t *)key, found = ((const folder *)item)->inode;
  return (wanted > found) - (wanted < found);
}

static int add_entry(abx__ext4 *image, uint32_t parent, const char *name, uint32_t inode,
                     uint8_t type, abx__error *error) {
  folder *into = bsearch(&parent, image->folders.data, image->folders.len / sizeof(folder),
                         sizeof(folder), compare_folders);
  if (!into || !*name || strlen(name) > EXT2_NAME_LEN || strchr(name, '/') ||
      strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
    return abx__fail(error, ABX_EINVAL, "cannot put \"%s\" on a disk", ABX__SHOWN(name));
  into->subfolders += type == EXT2_FT_DIR;
  abx__ext4_entry_add(&into->entries, name, inode, type);
  return into->entries.bad ? abx__fail_memory(error) : 0;
}

/* Returns the new inode's number through `image->number`, and `out` unless that is NULL. */
static int add_inode(abx__ext4 *image, uint32_t parent, const char *name, uint8_t type,
                     uint32_t *out, abx__error *error) {
  if (image->next_inode > image->fs->super->s_inodes_count) return fail_full(image, error);
  image->number = image->next_inode++;
  ext2fs_inode_alloc_stats2(image->fs, image->number, +1, type == EXT2_FT_DIR);
  if (out) *out = image->number;
  if (!parent && type != EXT2_FT_DIR) return 0;
  return add_entry(image, parent, name, image->number, type, error);
}

static int remember_folder(abx__ext4 *image, uint32_t inode, uint32_t parent,
                           const abx__ext4_attributes *attributes, abx__error *error) {
  folder added = {.inode = inode, .parent = parent, .attributes = *attributes};
  abx__buf_add(&image->folders, &added, sizeof added);
  return image->folders.bad ? abx__fail_memory(error) : 0;
}

int abx__ext4_folder(abx__ext4 *image, uint32_t parent, const char *name,
                     const abx__ext4_attributes *attributes, uint32_t *inode, abx__error *error) {
  ABX__TRY(add_inode(image, parent, name, EXT2_FT_DIR, inode, error));
  return remember_folder(image, image->number, parent, attributes, error);
}

int abx__ext4_begin_file(abx__ext4 *image, uint32_t parent, const char *name,
                         const abx__ext4_attributes *attributes, uint32_t *inode,
                         abx__error *error) {
  ABX__TRY(add_inode(image, parent, name, EXT2_FT_REG_FILE, inode, error));
  start_inode(image, image->number, S_IFREG, attributes);
  image->inode.i_links_count = parent != 0;
  return 0;
}

int abx__ext4_symlink(abx__ext4 *image, uint32_t parent, const char *name, const char *target,
                      const abx__ext4_attributes *attributes, uint32_t *inode, abx__error *error) {
  size_t len = strlen(target);
  if (len == 0 || len >= BLOCK)
    return abx__fail(error, ABX_EINVAL, "the link \"%s\" has no usable target", ABX__SHOWN(name));
  ABX__TRY(add_inode(image, parent, name, EXT2_FT_SYMLINK, inode, error));
  start_inode(image, image->number, S_IFLNK | 0777, attributes);
  image->inode.i_links_count = parent != 0;
  if (len >= sizeof image->inode.i_block) {
    ABX__TRY(abx__ext4_write(image, target, len, error));
    return abx__ext4_end_file(image, error);
  }
  memcpy(image->inode.i_block, target, len);
  image->length = len;
  return store_inode(image, error);
}

int abx__ext4_fifo(abx__ext4 *image, uint32_t parent, const char *name,
                   const abx__ext4_attributes *attributes, uint32_t *inode, abx__error *error) {
  ABX__TRY(add_inode(image, parent, name, EXT2_FT_FIFO, inode, error));
  start_inode(image, image->number, S_IFIFO, attributes);
  image->inode.i_links_count = parent != 0;
  return store_inode(image, error);
}

int abx__ext4_hard_link(abx__ext4 *image, uint32_t parent, const char *name, uint32_t inode,
                        abx__error *error) {
  struct ext2_inode target;
  ABX__TRY(check(image, ext2fs_read_inode(image->fs, inode, &target), error));
  uint8_t type = S_ISLNK(target.i_mode)    ? EXT2_FT_SYMLINK
                 : S_ISFIFO(target.i_mode) ? EXT2_FT_FIFO
                                           : EXT2_FT_REG_FILE;
  if (S_ISDIR(target.i_mode) || target.i_links_count >= EXT2_LINK_MAX)
    return abx__fail(error, ABX_EINVAL, "cannot make the hard link \"%s\"", ABX__SHOWN(name));
  target.i_links_count++;
  ABX__TRY(check(image, ext2fs_write_inode(image->fs, inode, &target), error));
  return add_entry(image, parent, name, inode, type, error);
}

static int erase_block(ext2_filsys fs, blk64_t *block, e2_blkcnt_t index, blk64_t parent,
                       int offset, void *user) {
  (void)index, (void)parent, (void)offset;
  const abx__ext4 *image = user;
  abx__punch_hole(image->fd, *block * BLOCK, BLOCK);
  ext2fs_block_alloc_stats2(fs, *block, -1);
  return 0;
}

int abx__ext4_discard(abx__ext4 *image, uint32_t inode, abx__error *error) {
  struct ext2_inode unnamed;
  ABX__TRY(flush_run(image, error));
  ABX__TRY(check(image, ext2fs_read_inode(image->fs, inode, &unnamed), error));
  if (unnamed.i_flags & EXT4_EXTENTS_FL)
    ABX__TRY(check(
        image,
        ext2fs_block_iterate3(image->fs, inode, BLOCK_FLAG_READ_ONLY | BLOCK_FLAG_DEPTH_TRAVERSE,
                              NULL, erase_block, image),
        error));
  ext2fs_inode_alloc_stats2(image->fs, inode, -1, false);
  return check(image, ext2fs_write_inode(image->fs, inode, &(struct ext2_inode){0}), error);
}

int abx__ext4_xattr(abx__ext4 *image, uint32_t inode, const char *name, const void *value,
                    size_t len, abx__error *error) {
  abx__buf_u32(&image->xattrs, inode);
  abx__buf_string(&image->xattrs, name);
  abx__buf_blob(&image->xattrs, value, len);
  return image->xattrs.bad ? abx__fail_memory(error) : 0;
}

static int write_xattrs(abx__ext4 *image, abx__error *error) {
  for (abx__cur rest = abx__cur_of(image->xattrs.data, image->xattrs.len); rest.left;) {
    uint32_t inode = abx__cur_u32(&rest);
    const char *name = abx__cur_string(&rest);
    abx__cur value = abx__cur_blob(&rest);
    if (!ext2fs_test_inode_bitmap2(image->fs->inode_map, inode)) continue;
    struct ext2_xattr_handle *handle;
    ABX__TRY(check(image, ext2fs_xattrs_open(image->fs, inode, &handle), error));
    errcode_t code = ext2fs_xattrs_read(handle);
    if (!code) code = ext2fs_xattr_set(handle, name, value.at, value.left);
    ext2fs_xattrs_close(&handle);
    if (code == EXT2_ET_EA_NO_SPACE)
      return abx__fail(error, ABX_ELIMIT, "the extended attribute %s is too large",
                       ABX__SHOWN(name));
    ABX__TRY(check(image, code, error));
  }
  return 0;
}

static struct ext2_super_block superblock_for(uint64_t size) {
  struct ext2_super_block super = {
      .s_rev_level = EXT2_DYNAMIC_REV,
      .s_log_block_size = 2,
      .s_inode_size = 256,
      .s_inodes_count = (uint32_t)(size / BYTES_PER_INODE),
      .s_min_extra_isize = 32,
      .s_want_extra_isize = 32,
      .s_log_groups_per_flex = 4,
      /* Without backups of the superblock, making an image writes only a few blocks. */
      .s_feature_compat = EXT2_FEATURE_COMPAT_EXT_ATTR | EXT2_FEATURE_COMPAT_DIR_INDEX |
                          EXT4_FEATURE_COMPAT_SPARSE_SUPER2,
      .s_feature_incompat = EXT2_FEATURE_INCOMPAT_FILETYPE | EXT3_FEATURE_INCOMPAT_EXTENTS |
                            EXT4_FEATURE_INCOMPAT_FLEX_BG,
      .s_feature_ro_compat = EXT2_FEATURE_RO_COMPAT_SPARSE_SUPER |
                             EXT2_FEATURE_RO_COMPAT_LARGE_FILE | EXT4_FEATURE_RO_COMPAT_HUGE_FILE |
                             EXT4_FEATURE_RO_COMPAT_GDT_CSUM | EXT4_FEATURE_RO_COMPAT_DIR_NLINK |
                             EXT4_FEATURE_RO_COMPAT_EXTRA_ISIZE,
  };
  ext2fs_blocks_count_set(&super, size / BLOCK);
  return super;
}

static int lay_out(abx__ext4 *image, abx__error *error) {
  struct ext2_super_block wanted = superblock_for(image->size);
  ABX__TRY(check(image,
                 ext2fs_initialize(image->draft, EXT2_FLAG_RW | EXT2_FLAG_64BITS, &wanted,
                                   unix_io_manager, &image->fs),
                 error));
  ext2_filsys fs = image->fs;
  ABX__TRY(abx__random(fs->super->s_uuid, sizeof fs->super->s_uuid, error));
  ABX__TRY(abx__random(fs->super->s_hash_seed, sizeof fs->super->s_hash_seed, error));
  fs->super->s_def_hash_version = EXT2_HASH_HALF_MD4;
  fs->super->s_flags |= EXT2_FLAGS_SIGNED_HASH;
  fs->super->s_max_mnt_count = -1;
  ABX__TRY(check(image, ext2fs_allocate_tables(fs), error));
  /* A new sparse file reads as zeros, so the guest need not clear the tables. */
  for (dgrp_t group = 0; group < fs->group_desc_count; group++)
    ext2fs_bg_flags_set(fs, group, EXT2_BG_INODE_ZEROED);
  image->next_inode = EXT2_FIRST_INODE(fs->super);
  for (uint32_t reserved = 1; reserved < image->next_inode; reserved++)
    ext2fs_inode_alloc_stats2(fs, reserved, +1, reserved == ABX__EXT4_ROOT);

  blk_t journal = (blk_t)ext2fs_default_journal_size(image->size / BLOCK);
  return check(image,
               ext2fs_add_journal_inode2(fs, ABX__MIN(journal, MAX_JOURNAL_BLOCKS), ~0ULL,
                                         EXT2_MKJOURNAL_LAZYINIT | EXT2_MKJOURNAL_NO_MNT_CHECK),
               error);
}

static int open_draft(abx__ext4 *image, const char *path, abx__error *error) {
  ABX__TRY(abx__path(image->path, error, "%s", path));
  ABX__TRY(abx__path(image->draft, error, "%s.new", path));
  image->fd = open(image->draft, O_RDWR | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
  if (image->fd < 0 || ftruncate(image->fd, (off_t)image->size) != 0)
    return check(image, errno, error);
  return 0;
}

int abx__ext4_create(const char *path, uint64_t size, const abx__ext4_attributes *root,
                     abx__ext4 **out, abx__error *error) {
  const uint64_t max_size = (uint64_t)8 << 40;
  if (size < ABX__EXT4_MIN_SIZE || size > max_size)
    return abx__fail(error, ABX_EINVAL, "a disk must have between %s and %s, not %s",
                     ABX__SIZE_TEXT(ABX__EXT4_MIN_SIZE), ABX__SIZE_TEXT(max_size),
                     ABX__SIZE_TEXT(size));
  abx__ext4 *image = calloc(1, sizeof *image);
  if (!image) return abx__fail_memory(error);
  image->fd = -1;
  image->size = size - size % BLOCK;
  int rc = open_draft(image, path, error);
  if (rc == 0) rc = lay_out(image, error);
  if (rc == 0) rc = remember_folder(image, ABX__EXT4_ROOT, ABX__EXT4_ROOT, root, error);
  if (rc < 0) {
    abx__ext4_free(image);
    return rc;
  }
  *out = image;
  return 0;
}

static int write_folder(abx__ext4 *image, const folder *from, abx__error *error) {
  abx__buf blocks = {0};
  int indexed = abx__ext4_folder_blocks(&from->entries, from->inode, from->parent,
                                        image->fs->super->s_hash_seed, &blocks, error);
  start_inode(image, from->inode, S_IFDIR, &from->attributes);
  image->inode.i_links_count =
      (uint16_t)(from->subfolders + 2 > EXT2_LINK_MAX ? 1 : from->subfolders + 2);
  if (indexed > 0) image->inode.i_flags |= EXT2_INDEX_FL;
  int rc = indexed < 0 ? indexed : abx__ext4_write(image, blocks.data, blocks.len, error);
  abx__buf_free(&blocks);
  return rc < 0 ? rc : abx__ext4_end_file(image, error);
}

int abx__ext4_finish(abx__ext4 *image, abx__error *error) {
  const folder *folders = (void *)image->folders.data;
  for (size_t i = 0; i < image->folders.len / sizeof *folders; i++)
    ABX__TRY(write_folder(image, &folders[i], error));
  ABX__TRY(flush_run(image, error));
  ABX__TRY(write_xattrs(image, error));
  ABX__TRY(check(image, ext2fs_set_gdt_csum(image->fs), error));
  ext2fs_mark_super_dirty(image->fs);
  ABX__TRY(check(image, ext2fs_close2(image->fs, EXT2_FLAG_FLUSH_NO_SYNC), error));
  image->fs = NULL;
  if (rename(image->draft, image->path) != 0) return check(image, errno, error);
  abx__close(&image->fd);
  return 0;
}

void abx__ext4_free(abx__ext4 *image) {
  if (!image) return;
  if (image->fs) ext2fs_free(image->fs);
  if (image->fd >= 0) unlink(image->draft);
  abx__close(&image->fd);
  folder *folders = (void *)image->folders.data;
  for (size_t i = 0; i < image->folders.len / sizeof *folders; i++)
    abx__buf_free(&folders[i].entries);
  abx__buf_free(&image->folders);
  abx__buf_free(&image->extents);
  abx__buf_free(&image->xattrs);
  free(image);
}

int abx__ext4_format(const char *path, uint64_t size, uint32_t uid, uint32_t gid, uint32_t mode,
                     abx__error *error) {
  struct timespec now = {.tv_sec = time(NULL)};
  abx__ext4_attributes root = {.mode = mode, .uid = uid, .gid = gid, .mtime = now, .ctime = now};
  abx__ext4 *image = NULL;
  ABX__TRY(abx__ext4_create(path, size, &root, &image, error));
  int rc = abx__ext4_finish(image, error);
  abx__ext4_free(image);
  return rc;
}
