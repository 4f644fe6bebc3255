/* Lists what the library's boxes are made of: their parts in order, their methods and their
 * builder. */
#include "api/dispatch.h"
#include "box/parts/parts.h"
#include "build/build.h"

// clang-format off
static const abx__part *const parts[] = {
    &abx__build_step_part, /* first, since it narrows the settings */
    &abx__fork_part,
    &abx__resuming_part,
    &abx__login_part,
    &abx__questions_part,
    &abx__machine_part,
    &abx__image_part,
    &abx__host_software_part,
    &abx__setup_part,
    &abx__workspace_part,
    &abx__volumes_part,
    &abx__git_remotes_part,
    &abx__http_part,
    &abx__network_part,
    &abx__root_part,
    &abx__activity_part,
    &abx__setup_check_part, /* before anything runs in the guest */
    &abx__startup_part,
    &abx__export_part,
    &abx__process_part,
    &abx__main_command_part,
    &abx__reclaim_part,
    &abx__removed_part,
    &abx__snapshots_part, /* last, since it needs the whole plan and a guest that is ready */
    NULL,
};
// clang-format on

/* The builder runs each step in a box of its own, so boxes cannot depend on it by name. */
static const abx__image_builder builder = {abx__build};

const abx__wiring abx__box_wiring = {parts, abx__method_find, &builder};
