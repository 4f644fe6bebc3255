/* Finds trusted certificates by their subject. */
#include "tls/root_store.h"

#include <openssl/x509.h>
#include <stdlib.h>

struct abx__root_store {
  X509_LOOKUP_METHOD *method;
  abx__buf der;
};

/* Takes the next DER element, and gives it whole. `content` gets what is inside. */
static abx__cur next_element(abx__cur *from, abx__cur *content) {
  const unsigned char *inside = from->at;
  long len = 0;
  int tag, kind;
  from->bad |= (ASN1_get_object(&inside, &len, &tag, &kind, (long)from->left) & 0x80) != 0;
  *content = from->bad ? *from : abx__cur_of(inside, (size_t)len);
  return abx__cur_sub(from, (size_t)(inside - from->at) + (size_t)len);
}

static bool has_subject(abx__cur certificate, const X509_NAME *wanted) {
  abx__cur parts, fields, unused;
  next_element(&certificate, &parts);
  next_element(&parts, &fields);
  bool has_version = !fields.bad && fields.left > 0 && fields.at[0] != V_ASN1_INTEGER;
  /* The serial number, the algorithm, the issuer and the validity come first. */
  for (int i = 0; i < 4 + has_version; i++) next_element(&fields, &unused);
  abx__cur der = next_element(&fields, &unused);
  X509_NAME *subject = der.bad ? NULL : d2i_X509_NAME(NULL, &der.at, (long)der.left);
  bool equal = subject && X509_NAME_cmp(subject, wanted) == 0;
  X509_NAME_free(subject);
  return equal;
}

/* Several roots may share a subject, so all of them go into the store, where OpenSSL chooses. */
static int find_by_subject(X509_LOOKUP *lookup, X509_LOOKUP_TYPE type, const X509_NAME *name,
                           X509_OBJECT *found) {
  if (type != X509_LU_X509) return 0;
  const abx__root_store *roots = X509_LOOKUP_get_method_data(lookup);
  X509_STORE *store = X509_LOOKUP_get_store(lookup);
  X509 *kept = NULL; /* by the store, which had none of this subject */
  for (abx__cur rest = abx__cur_of(roots->der.data, roots->der.len); rest.left && !rest.bad;) {
    abx__cur der = abx__cur_blob(&rest);
    if (!has_subject(der, name)) continue;
    X509 *certificate = d2i_X509(NULL, &der.at, (long)der.left);
    if (certificate && X509_STORE_add_cert(store, certificate) && !kept) kept = certificate;
    X509_free(certificate);
  }
  if (!kept || !X509_OBJECT_set1_X509(found, kept)) return 0;
  X509_free(kept); /* the caller expects a borrowed reference, and takes its own */
  return 1;
}

abx__root_store *abx__root_store_new(abx__cur roots, X509_STORE *store) {
  abx__root_store *self = calloc(1, sizeof *self);
  if (!self) return NULL;
  abx__buf_add(&self->der, roots.at, roots.left);
  self->method = self->der.bad ? NULL : X509_LOOKUP_meth_new("agentbox roots");
  X509_LOOKUP *lookup = self->method ? X509_STORE_add_lookup(store, self->method) : NULL;
  if (!lookup) {
    abx__root_store_free(self);
    return NULL;
  }
  X509_LOOKUP_meth_set_get_by_subject(self->method, find_by_subject);
  X509_LOOKUP_set_method_data(lookup, self);
  return self;
}

void abx__root_store_free(abx__root_store *roots) {
  if (!roots) return;
  if (roots->method) X509_LOOKUP_meth_free(roots->method);
  abx__buf_free(&roots->der);
  free(roots);
}
