/* Lays out the blocks of an ext4 folder. Private to ext4.c. */
#pragma once

#include "core/buf.h"

enum { ABX__EXT4_BLOCK = 4096 };

void abx__ext4_entry_add(abx__buf *entries, const char *name, uint32_t inode, uint8_t type);
/* Returns 1 if the blocks have a hash index, as a folder of more than one block must for the guest
 * to find a name without reading them all; else 0 or an error. */
int abx__ext4_folder_blocks(const abx__buf *entries, uint32_t inode, uint32_t parent,
                            const uint32_t hash_seed[4], abx__buf *out, abx__error *error);
