/* Implements the methods that add rules to a box, or save them for a project. */
#include "box/parts/rules.h"

#include <stdlib.h>

#include "box/snapshot/fork.h"
#include "policy/owner.h"
#include "policy/rules/rule.h"
#include "policy/user/saved_rules.h"
#include "policy/user/trust.h"

static bool allows(const abx_op *op) {
  return strcmp(((const abx__method *)op->method)->name, "deny") != 0 &&
         !abx__json_bool(op->options, "deny");
}

static bool is_for_setup(const abx_op *op) { return abx__json_bool(op->options, "setup"); }

static int read_rule(const abx_op *op, json_t **rule, abx__error *error) {
  const char *text = abx__json_string(op->options, "rule");
  if (!abx__json_bool(op->options, "read_only"))
    return abx__rule_from_text(text, allows(op), rule, error);
  return allows(op) ? abx__read_only_rule(text, rule, error)
                    : abx__fail(error, ABX_EINVAL, "only an allow rule can be read-only");
}

static json_t *describe(const abx_op *op, const json_t *rule, bool saved) {
  char *text = rule ? abx__rule_string(rule) : NULL;
  json_t *result = json_pack("{sssssbsb}", "verdict", allows(op) ? "allow" : "deny", "rule", text,
                             "saved", saved, "applied", abx__json_bool(op->options, "applied"));
  free(text);
  if (is_for_setup(op)) json_object_set_new(result, "setup", json_true());
  if (json_object_get(rule, "methods")) json_object_set_new(result, "read_only", json_true());
  json_t *wider = json_object_get(op->options, "wider_rule");
  if (wider) json_object_set(result, "wider_rule", wider);
  return result;
}

static int save(abx_op *op, abx__job *job, json_t **result, abx__error *error) {
  const char *project = op->box ? op->box->project : abx__json_string(op->options, "folder");
  json_t *rule = NULL;
  ABX__TRY(read_rule(op, &rule, error));
  int rc = abx__saved_rules_add(job, &op->ctx->folders, project, is_for_setup(op), allows(op), rule,
                                error);
  *result = describe(op, rule, rc == 0);
  json_decref(rule);
  return rc == 0 && !*result ? abx__fail_memory(error) : rc;
}

void abx__method_save_rule(abx_op *op) { abx__op_run_job(op, save, NULL); }

/* Takes `result`. A rule that took effect is logged even if it could not be saved. */
static void conclude(abx_op *op, json_t *result, const abx__error *error) {
  json_t *record = !error || abx__json_bool(result, "applied") ? json_copy(result) : NULL;
  json_object_set_new(record, "event", json_string("rule"));
  if (record) abx__audit_write(op->box->audit, "policy", record);
  if (!error) {
    abx__op_finish(op, result);
    return;
  }
  json_decref(result);
  abx__op_fail(op, error->code, "the rule %swas not saved: %s", record ? "applies, but " : "",
               error->text);
}

/* A rule for the set-up never reaches the box's own policy, nor the other way round. */
static bool is_live(const abx_op *op) {
  const abx_box *box = op->box;
  if (is_for_setup(op)) return box->purpose == ABX__FOR_SETUP;
  return box->state == ABX__BOX_RUNNING && box->policy;
}

static int apply(abx_op *op, json_t *rule, abx__error *error) {
  abx_box *box = op->box;
  bool saves = abx__json_bool(op->options, "save");
  if (saves && !box->project)
    return abx__fail(error, ABX_EINVAL, "%s belongs to no project to save a rule for", box->name);
  if (!is_live(op) && !saves)
    return abx__fail(error, ABX_EBUSY, "%s is not %s; add --save to keep the rule for %s",
                     box->name, is_for_setup(op) ? "being set up" : "running",
                     is_for_setup(op) ? "the project's next setup" : "its next start");
  if (!is_live(op)) return 0;
  ABX__TRY(abx__policy_add_rule(box->policy, allows(op), rule, error));
  if (!is_for_setup(op)) abx__fork_note_rule(box, allows(op), rule);
  const char *wider = json_object_get(rule, "methods")
                          ? abx__policy_wider_rule(box->policy, abx__json_string(rule, "rule"))
                          : NULL;
  if (wider && json_object_set_new(op->options, "wider_rule", json_string(wider)) < 0)
    return abx__fail_memory(error);
  return json_object_set_new(op->options, "applied", json_true()) < 0 ? abx__fail_memory(error) : 0;
}

static void add_rule(abx_op *op) {
  json_t *rule = NULL;
  abx__error error;
  int rc = read_rule(op, &rule, &error);
  if (rc == 0) rc = apply(op, rule, &error);
  if (rc < 0)
    abx__op_conclude(op, &error);
  else if (abx__json_bool(op->options, "save"))
    abx__op_run_job(op, save, conclude);
  else
    conclude(op, describe(op, rule, false), NULL);
  json_decref(rule);
}

/* A box is still starting during its set-up, so only other rules wait until it runs or stops. */
void abx__method_add_rule(abx_op *op) {
  static const abx__method allow = {"allow", "", ABX__NEEDS_PARTS, add_rule},
                           deny = {"deny", "", ABX__NEEDS_PARTS, add_rule};
  if (is_for_setup(op) && op->box->purpose == ABX__FOR_SETUP) {
    add_rule(op);
    return;
  }
  op->method = allows(op) ? &allow : &deny;
  abx__box_admit(op);
}
