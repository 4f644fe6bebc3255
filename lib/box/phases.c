/* Holds the table of a box's transitions. No other code decides which phase follows which. */
#include "box/phases.h"

#define GO(trigger, phase) [ABX__ON_##trigger] = ABX__PHASE_##phase

/* The ways out of a VM that is not ready. It holds no new work, so a stop need not be orderly. */
#define WHILE_STARTING \
  GO(FAILURE, KILLING), GO(STOP, KILLING), GO(KILL, KILLING), GO(REPLACE, REPLACING)
#define WHILE_STOPPING GO(FAILURE, KILLING), GO(KILL, KILLING)

// clang-format off
static const abx__phase transitions[ABX__PHASES][ABX__TRIGGERS] = {
    [ABX__PHASE_UNCLAIMED]  = {GO(DONE, CLAIMED), GO(LOCKED, WAITING), GO(FAILURE, BROKEN)},
    [ABX__PHASE_WAITING]    = {GO(DONE, CLAIMED), GO(REMOTE, UNCLAIMED), GO(FAILURE, BROKEN)},
    [ABX__PHASE_CLAIMED]    = {GO(DONE, LOADING), GO(FAILURE, BROKEN)},
    [ABX__PHASE_LOADING]    = {GO(DONE, STOPPED), GO(START, PREPARING), GO(FAILURE, BROKEN)},
    [ABX__PHASE_STOPPED]    = {GO(START, PREPARING)},
    [ABX__PHASE_PREPARING]  = {GO(DONE, BOOTING), WHILE_STARTING},
    [ABX__PHASE_BOOTING]    = {GO(DONE, ATTACHING), WHILE_STARTING},
    [ABX__PHASE_ATTACHING]  = {GO(DONE, SETTING_UP), WHILE_STARTING},
    [ABX__PHASE_SETTING_UP] = {GO(DONE, RUNNING), WHILE_STARTING},
    [ABX__PHASE_RUNNING]    = {GO(STOP, QUIESCING), GO(REPLACE, REPLACING), WHILE_STOPPING},
    [ABX__PHASE_QUIESCING]  = {GO(DONE, STOPPING), WHILE_STOPPING},
    [ABX__PHASE_STOPPING]   = {GO(DONE, FLUSHING), WHILE_STOPPING},
    [ABX__PHASE_FLUSHING]   = {GO(DONE, KILLING), WHILE_STOPPING},
    [ABX__PHASE_KILLING]    = {GO(DONE, STOPPED)},
    [ABX__PHASE_REPLACING]  = {GO(DONE, PREPARING), GO(STOP, KILLING), WHILE_STOPPING},
};
// clang-format on

abx__phase abx__phase_after(abx__phase phase, abx__trigger trigger) {
  return transitions[phase][trigger];
}

abx__box_state abx__phase_state(abx__phase phase, abx__purpose purpose) {
  if (purpose == ABX__FOR_RESCUE) return ABX__BOX_STOPPED;
  switch (phase) {
    case ABX__PHASE_BROKEN:
    case ABX__PHASE_STOPPED:
      return ABX__BOX_STOPPED;
    case ABX__PHASE_RUNNING:
      return ABX__BOX_RUNNING;
    case ABX__PHASE_QUIESCING:
    case ABX__PHASE_STOPPING:
    case ABX__PHASE_FLUSHING:
    case ABX__PHASE_KILLING:
      return ABX__BOX_STOPPING;
    default:
      return ABX__BOX_STARTING;
  }
}

bool abx__phase_has_vm(abx__phase phase) { return phase >= ABX__PHASE_PREPARING; }
bool abx__phase_takes_calls(abx__phase phase) { return phase > ABX__PHASE_LOADING; }
