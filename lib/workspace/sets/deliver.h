/* Sends files into a guest. Blocking. */
#pragma once

#include "wire/transfer.h"
#include "workspace/sets/store.h"

/* A file for the guest, or with absent `content` a deletion. */
typedef struct abx__delivery {
  const char *path;
  abx__content expected, content;
  bool if_different; /* it replaces anything but `expected`, rather than only that */
  /* Set by the send. It stays false if the guest's file was left as it is. */
  bool delivered;
} abx__delivery;

/* Deletions go first, to make room. */
int abx__deliver(abx__transfer *guest, abx__delivery *deliveries, size_t count, abx__error *error);
