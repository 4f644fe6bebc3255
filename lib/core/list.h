/* Implements an intrusive doubly linked list. A zeroed list is empty, and a zeroed node is in no
 * list. */
#pragma once

#include <stdbool.h>

#include "core/error.h"

typedef struct abx__node {
  struct abx__node *next, *previous;
  struct abx__list *list;
} abx__node;

typedef struct abx__list {
  abx__node *first, *last;
  size_t count;
} abx__list;

static inline void abx__list_append(abx__list *list, abx__node *node) {
  *node = (abx__node){.previous = list->last, .list = list};
  *(list->last ? &list->last->next : &list->first) = node;
  list->last = node;
  list->count++;
}

/* Does nothing to a node that is in no list. */
static inline void abx__list_remove(abx__node *node) {
  abx__list *list = node->list;
  if (!list) return;
  *(node->previous ? &node->previous->next : &list->first) = node->next;
  *(node->next ? &node->next->previous : &list->last) = node->previous;
  list->count--;
  *node = (abx__node){0};
}

/* Removes and returns the first node, or NULL. */
static inline abx__node *abx__list_pop(abx__list *list) {
  abx__node *node = list->first;
  if (!node) return NULL;
  list->first = node->next;
  *(node->next ? &node->next->previous : &list->last) = NULL;
  list->count--;
  *node = (abx__node){0};
  return node;
}
