/* Declares the helpers for paths within a workspace. Shared with the guest agent. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Whether some file system would take this one part of a path for ".git": in any letter case,
 * with the characters that HFS+ ignores, or in the spellings that NTFS and FAT accept. */
bool abx__is_git_name(const char *name, size_t len);
bool abx__has_git_part(const char *path);
/* Not empty, not absolute, shorter than PATH_MAX, and no part is empty, ".", ".." or too long. */
bool abx__is_plain_path(const char *path);
size_t abx__path_depth(const char *path);
/* What follows `folder` ("" is the top) in `path`, or NULL if it is not beneath it. */
const char *abx__path_beneath(const char *path, const char *folder);
/* Whether it is, or lies in, what a test runner or linter keeps only to be quicker next time. */
bool abx__is_tool_cache(const char *path);
