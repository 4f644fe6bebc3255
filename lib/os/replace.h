/* Puts one file in another's place without a moment in which something could be lost. */
#pragma once

/* As renameat(), in one step. Where the file system cannot do it, errno is EINVAL, ENOSYS or
 * ENOTSUP. */
int abx__exchange_files(int from_folder, const char *from, int to_folder, const char *to);
/* Likewise. EEXIST if `to` is there. */
int abx__rename_to_free_name(int from_folder, const char *from, int to_folder, const char *to);

/* Copies the access list, labels and other extended attributes, as far as we may, but none that
 * grants a privilege. */
void abx__copy_attributes(int from, int to);
