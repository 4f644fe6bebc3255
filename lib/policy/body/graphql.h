/* Finds the mutations of a GraphQL document. No I/O. */
#pragma once

#include "core/json.h"

/* Appends to `fields` the name of each top-level field of each mutation. It refuses subscriptions,
 * and whatever a server might divide into other tokens or operations. */
int abx__graphql_mutations(abx__cur document, json_t *fields, abx__error *error);
