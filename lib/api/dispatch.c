/* Holds the table of methods, which maps each name to the code that implements it. */
#include "api/dispatch.h"

#include "box/parts/parts.h"
#include "build/build.h"

static const abx__method *const groups[] = {
    abx__life_methods,    abx__process_methods,   abx__main_command_methods, abx__questions_methods,
    abx__network_methods, abx__http_methods,      abx__workspace_methods,    abx__export_methods,
    abx__branch_methods,  abx__snapshots_methods, abx__volumes_methods,      abx__login_methods,
    abx__boxes_methods,   abx__images_methods,    abx__build_methods,        abx__policy_methods,
    abx__doctor_methods,
};

const abx__method *abx__method_at(size_t index) {
  for (size_t i = 0; i < ABX__COUNT(groups); i++) {
    for (const abx__method *method = groups[i]; method->name; method++) {
      if (index-- == 0) return method;
    }
  }
  return NULL;
}

const abx__method *abx__method_find(const char *name) {
  for (size_t i = 0; i < ABX__COUNT(groups); i++) {
    for (const abx__method *method = groups[i]; method->name; method++) {
      if (strcmp(method->name, name) == 0) return method;
    }
  }
  return NULL;
}

int abx__dispatch(abx_ctx *ctx, abx_box *box, const char *name, json_t *options, abx_op **out) {
  return abx__call_start(ctx, box, abx__method_find(name), name, options, out);
}
