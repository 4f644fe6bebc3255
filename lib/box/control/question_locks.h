/* Lets another process learn at once whether a question still waits for the user. The owner holds
 * a read lock on the byte of the box's folder whose offset is the question's id. That writes
 * nothing, and ends with the owner. */
#pragma once

#include "box/box.h"

/* For the owner. If locking fails, only the owner can answer, and silence denies. */
void abx__question_lock(abx_box *box, uint64_t id);
void abx__question_unlock(abx_box *box, uint64_t id);
void abx__question_locks_close(abx_box *box);

/* For any other handle. */
bool abx__question_waits(const abx_box *box, uint64_t id);
/* How many wait in the box whose folder this is. */
uint64_t abx__questions_waiting(const char *folder);
/* Notes an answer that the owner may not have read yet. */
void abx__question_answered(abx_box *box, uint64_t id);
