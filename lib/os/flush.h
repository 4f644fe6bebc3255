/* Writes to the disk in ways that fsync() does not offer. */
#pragma once

/* Makes all that was written to the file system of `fd` last through a power cut. As fsync(). */
int abx__flush_file_system(int fd);
/* Begins to write the file out, so that a later fsync() has less to wait for. */
void abx__begin_flush(int fd);
