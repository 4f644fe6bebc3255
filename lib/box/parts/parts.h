/* Declares the parts that a box can be made of, and the methods that they offer. lib/api lists
 * them. */
#pragma once

#include "box/box.h"

extern const abx__part abx__build_step_part, abx__fork_part, abx__resuming_part, abx__login_part,
    abx__questions_part, abx__machine_part, abx__image_part, abx__host_software_part,
    abx__setup_part, abx__workspace_part, abx__volumes_part, abx__http_part, abx__network_part,
    abx__git_remotes_part, abx__root_part, abx__setup_check_part, abx__startup_part,
    abx__export_part, abx__process_part, abx__main_command_part, abx__reclaim_part,
    abx__removed_part, abx__snapshots_part, abx__activity_part;

extern const abx__method abx__login_methods[], abx__questions_methods[], abx__workspace_methods[],
    abx__volumes_methods[], abx__http_methods[], abx__network_methods[], abx__export_methods[],
    abx__branch_methods[], abx__process_methods[], abx__main_command_methods[],
    abx__snapshots_methods[];
