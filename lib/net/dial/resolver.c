/* Resolves names with the host's resolver, off the event loop. */
#include "net/dial/resolver.h"

#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/text.h"
#include "policy/rules/match.h"

typedef struct lookup {
  abx__resolver *resolver; /* NULL once that has closed */
  abx__node node;
  abx__list resolutions;
  char name[ABX__HOST_SIZE];
  abx__address addresses[ABX__MAX_ADDRESSES];
  size_t count;
} lookup;

static int work(abx__job *job, void *user, abx__error *error) {
  (void)job;
  lookup *self = user;
  struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
  int rc = getaddrinfo(self->name, NULL, &hints, &found);
  if (rc == 0) {
    /* One address family must not fill the whole list, since it may be the one that does not work.
     */
    size_t of_family[2] = {0};
    for (const struct addrinfo *each = found; each; each = each->ai_next)
      if (of_family[each->ai_family == AF_INET]++ < ABX__MAX_ADDRESSES / 2 &&
          abx__address_from_socket(each->ai_addr, &self->addresses[self->count]))
        self->count++;
    freeaddrinfo(found);
  }
  if (self->count) return 0;
  return abx__fail(error, ABX_ENOENT, "the host cannot resolve %s: %s", ABX__SHOWN(self->name),
                   gai_strerror(rc ? rc : EAI_NONAME));
}

static void answer(lookup *self, const abx__error *error) {
  abx__list_remove(&self->node);
  for (abx__node *node; (node = abx__list_pop(&self->resolutions));) {
    abx__resolution *resolution = ABX__OWNER(node, abx__resolution, node);
    resolution->done(resolution, self->addresses, self->count, error ? error->text : NULL);
  }
  free(self);
}

static int start(lookup *self, abx__error *error);

static void on_done(void *user, const abx__error *error) {
  abx__resolver *resolver = ((lookup *)user)->resolver;
  answer(user, error);
  while (resolver && resolver->waiting.first && resolver->running.count < ABX__MAX_RESOLVING) {
    lookup *next = ABX__OWNER(abx__list_pop(&resolver->waiting), lookup, node);
    abx__error failure;
    if (start(next, &failure) < 0) answer(next, &failure);
  }
}

static int start(lookup *self, abx__error *error) {
  abx__job_spec spec = {.work = work, .done = on_done, .user = self};
  ABX__TRY(abx__job_start(self->resolver->ctx, &spec, NULL, error));
  abx__list_append(&self->resolver->running, &self->node);
  return 0;
}

static lookup *find(const abx__list *list, const char *name) {
  for (abx__node *node = list->first; node; node = node->next)
    if (strcmp(ABX__OWNER(node, lookup, node)->name, name) == 0)
      return ABX__OWNER(node, lookup, node);
  return NULL;
}

int abx__resolve(abx__resolver *resolver, const char *name, abx__resolution *resolution,
                 abx__error *error) {
  lookup *self = find(&resolver->running, name);
  if (!self) self = find(&resolver->waiting, name);
  if (!self) {
    self = calloc(1, sizeof *self);
    if (!self) return abx__fail_memory(error);
    self->resolver = resolver;
    snprintf(self->name, sizeof self->name, "%s", name);
    int rc = 0;
    if (resolver->running.count < ABX__MAX_RESOLVING)
      rc = start(self, error);
    else
      abx__list_append(&resolver->waiting, &self->node);
    if (rc < 0) {
      free(self);
      return rc;
    }
  }
  abx__list_append(&self->resolutions, &resolution->node);
  return 0;
}

void abx__resolve_cancel(abx__resolution *resolution) {
  if (!resolution->node.list) return;
  lookup *self = ABX__OWNER(resolution->node.list, lookup, resolutions);
  abx__list_remove(&resolution->node);
  if (self->resolutions.first || self->node.list != &self->resolver->waiting) return;
  abx__list_remove(&self->node);
  free(self);
}

void abx__resolver_close(abx__resolver *resolver) {
  for (abx__node *node; (node = abx__list_pop(&resolver->running));)
    ABX__OWNER(node, lookup, node)->resolver = NULL;
}
