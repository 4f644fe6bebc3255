/* Loads and starts libgit2. Include this in place of its own headers.
 *
 * It brings a dozen libraries for transports that we never use, so it is loaded on first use: a
 * process that opens no repository, such as a client of a running box, does without them. */
#pragma once

#include <git2.h>

#include "core/error.h"

/* Call it before anything of libgit2. Blocking the first time; any thread. */
int abx__git_start(abx__error *error);
/* Only loads it, for a helper that will start it in a jail. */
int abx__git_load(abx__error *error);

/* Looks `name` up once, and keeps it in `*found`. */
void *abx__git_function(void *_Atomic *found, const char *name);
#define ABX__GIT(name)                                          \
  __extension__({                                               \
    static void *_Atomic abx__found;                            \
    (__typeof__(&(name)))abx__git_function(&abx__found, #name); \
  })

/* Each function that the library calls. One that is missing here would link libgit2 again, which
 * test_install.py notices. */
#define git_branch_name_is_valid ABX__GIT(git_branch_name_is_valid)
#define git_buf_dispose ABX__GIT(git_buf_dispose)
#define git_commit_free ABX__GIT(git_commit_free)
#define git_commit_lookup ABX__GIT(git_commit_lookup)
#define git_commit_parent_id ABX__GIT(git_commit_parent_id)
#define git_commit_parentcount ABX__GIT(git_commit_parentcount)
#define git_commit_tree_id ABX__GIT(git_commit_tree_id)
#define git_config_add_file_ondisk ABX__GIT(git_config_add_file_ondisk)
#define git_config_entry_free ABX__GIT(git_config_entry_free)
#define git_config_foreach ABX__GIT(git_config_foreach)
#define git_config_free ABX__GIT(git_config_free)
#define git_config_get_entry ABX__GIT(git_config_get_entry)
#define git_config_get_path ABX__GIT(git_config_get_path)
#define git_config_get_string ABX__GIT(git_config_get_string)
#define git_config_get_string_buf ABX__GIT(git_config_get_string_buf)
#define git_config_new ABX__GIT(git_config_new)
#define git_config_open_default ABX__GIT(git_config_open_default)
#define git_config_open_ondisk ABX__GIT(git_config_open_ondisk)
#define git_config_parse_bool ABX__GIT(git_config_parse_bool)
#define git_config_parse_path ABX__GIT(git_config_parse_path)
#define git_config_snapshot ABX__GIT(git_config_snapshot)
#define git_error_last ABX__GIT(git_error_last)
#define git_index_entry_stage ABX__GIT(git_index_entry_stage)
#define git_index_entrycount ABX__GIT(git_index_entrycount)
#define git_index_free ABX__GIT(git_index_free)
#define git_index_get_byindex ABX__GIT(git_index_get_byindex)
#define git_index_open ABX__GIT(git_index_open)
#define git_libgit2_init ABX__GIT(git_libgit2_init)
#define git_object_free ABX__GIT(git_object_free)
#define git_object_id ABX__GIT(git_object_id)
#define git_odb_foreach ABX__GIT(git_odb_foreach)
#define git_odb_free ABX__GIT(git_odb_free)
#define git_odb_object_data ABX__GIT(git_odb_object_data)
#define git_odb_object_free ABX__GIT(git_odb_object_free)
#define git_odb_read ABX__GIT(git_odb_read)
#define git_odb_read_header ABX__GIT(git_odb_read_header)
#define git_reference_create_matching ABX__GIT(git_reference_create_matching)
#define git_reference_delete ABX__GIT(git_reference_delete)
#define git_reference_foreach_name ABX__GIT(git_reference_foreach_name)
#define git_reference_free ABX__GIT(git_reference_free)
#define git_reference_lookup ABX__GIT(git_reference_lookup)
#define git_reference_name_is_valid ABX__GIT(git_reference_name_is_valid)
#define git_reference_peel ABX__GIT(git_reference_peel)
#define git_reflog_entry_byindex ABX__GIT(git_reflog_entry_byindex)
#define git_reflog_entry_message ABX__GIT(git_reflog_entry_message)
#define git_reflog_free ABX__GIT(git_reflog_free)
#define git_reflog_read ABX__GIT(git_reflog_read)
#define git_repository_config ABX__GIT(git_repository_config)
#define git_repository_discover ABX__GIT(git_repository_discover)
#define git_repository_free ABX__GIT(git_repository_free)
#define git_repository_odb ABX__GIT(git_repository_odb)
#define git_repository_open_bare ABX__GIT(git_repository_open_bare)
#define git_tree_entry_byindex ABX__GIT(git_tree_entry_byindex)
#define git_tree_entry_id ABX__GIT(git_tree_entry_id)
#define git_tree_entry_name ABX__GIT(git_tree_entry_name)
#define git_tree_entry_type ABX__GIT(git_tree_entry_type)
#define git_tree_entrycount ABX__GIT(git_tree_entrycount)
#define git_tree_free ABX__GIT(git_tree_free)
#define git_tree_lookup ABX__GIT(git_tree_lookup)
