/* Replaces the placeholders in a request with their secrets. */
#include "core/encode.h"
#include "secrets/credentials.h"

enum { PLACEHOLDER_LEN = ABX__PLACEHOLDER_SIZE - 1 };

static const abx__secret *secret_at(const abx__credentials *request, abx__secret_set among,
                                    abx__cur text) {
  for (size_t i = 0; i < request->secrets->count && text.left >= PLACEHOLDER_LEN; i++) {
    const abx__secret *secret = &request->secrets->items[i];
    /* Neither a private key nor a signing key ever goes in a request. */
    if (secret->setting->is_certificate || secret->setting->aws.count) continue;
    if (among >> i & 1 && memcmp(text.at, secret->placeholder, PLACEHOLDER_LEN) == 0) return secret;
  }
  return NULL;
}

void abx__credentials_confine(abx__credentials *request, const abx__question *question) {
  abx__secret_set in_path = abx__segments_in(request, question->path);
  request->used |= request->tls ? in_path : in_path & request->plain;
  const abx__secret *certificate =
      request->tls ? abx__secrets_certificate_for(request->secrets, request->host, question->port)
                   : NULL;
  if (certificate) request->used |= (abx__secret_set)1 << (certificate - request->secrets->items);
  request->withheld = 0;
  for (size_t i = 0; i < request->secrets->count; i++)
    if (request->used >> i & 1 &&
        !abx__secret_serves(&request->secrets->items[i], request->host, question))
      request->withheld |= (abx__secret_set)1 << i;
  request->used &= ~request->withheld;
}

static bool holds_withheld(const abx__credentials *request, abx__cur text) {
  for (; request->withheld && text.left > 0; abx__cur_take(&text, 1))
    if (secret_at(request, request->withheld, text)) return true;
  return false;
}

/* A server would refuse the placeholder even for what is public. */
static void remove_withheld(const abx__credentials *request, abx__headers *fields) {
  for (size_t i = fields->count; request->withheld && i-- > 0;) {
    const abx__header *field = &fields->items[i];
    if (!abx__secrets_going_in(request->secrets, field->name)) continue;
    abx__buf login = {0};
    if (holds_withheld(request, abx__basic_decode(field->value, &login)
                                    ? abx__cur_of(login.data, login.len)
                                    : abx__cur_of(field->value, field->value_len)))
      abx__headers_remove_at(fields, i);
    abx__buf_free(&login);
  }
}

/* Returns whether it replaced anything. */
static bool replace(const abx__credentials *request, const char *field_name, abx__cur text,
                    abx__buf *out) {
  abx__secret_set among = request->used & abx__secrets_going_in(request->secrets, field_name);
  bool replaced = false;
  while (text.left > 0) {
    const abx__secret *secret = secret_at(request, among, text);
    if (secret) {
      abx__buf_text(out, secret->value);
      abx__cur_take(&text, PLACEHOLDER_LEN);
      replaced = true;
    } else {
      abx__buf_u8(out, abx__cur_u8(&text));
    }
  }
  return replaced;
}

static int inject_field(const abx__credentials *request, abx__headers *fields, size_t index,
                        abx__masker *masker) {
  static const char scheme[] = "Basic ";
  const abx__header *field = &fields->items[index];
  abx__buf login = {0}, real_login = {0}, value = {.max = ABX__MAX_HEADER_BYTES};
  real_login.max = value.max;
  bool replaced;
  if (abx__basic_decode(field->value, &login)) {
    replaced = replace(request, field->name, abx__cur_of(login.data, login.len), &real_login);
    abx__buf_text(&value, scheme);
    abx__base64_encode(&value, real_login.data, real_login.len);
    value.bad |= real_login.bad;
    if (replaced && !value.bad)
      abx__masker_add(masker, value.data + strlen(scheme), value.len - strlen(scheme));
  } else {
    replaced = replace(request, field->name, abx__cur_of(field->value, field->value_len), &value);
  }
  int rc = !replaced ? 0
           : value.bad
               ? ABX_ELIMIT
               : abx__headers_replace_at(fields, index, (const char *)value.data, value.len);
  abx__buf_free(&login);
  abx__wipe_buf(&real_login);
  abx__wipe_buf(&value);
  return rc;
}

static void inject_parameter(const abx__credentials *request, const abx__pair *pair,
                             abx__buf *out) {
  abx__buf name = {0}, value = {0};
  abx__percent_decode(&name, (const char *)pair->name.at, pair->name.left);
  abx__percent_decode(&value, (const char *)pair->value.at, pair->value.left);
  const abx__secret *secret =
      value.len == PLACEHOLDER_LEN
          ? secret_at(request, request->used, abx__cur_of(value.data, value.len))
          : NULL;
  if (secret && secret->query && name.len == strlen(secret->query) &&
      memcmp(name.data, secret->query, name.len) == 0) {
    abx__buf_add(out, pair->name.at, pair->name.left);
    abx__buf_text(out, "=");
    abx__percent_encode(out, secret->value);
  } else {
    abx__buf_add(out, pair->whole.at, pair->whole.left);
  }
  abx__buf_free(&name);
  abx__buf_free(&value);
}

int abx__credentials_inject(const abx__credentials *request, abx__headers *fields,
                            const char *query, abx__buf *new_query, abx__masker *masker) {
  remove_withheld(request, fields);
  for (size_t i = 0; i < fields->count; i++)
    if (request->used & abx__secrets_going_in(request->secrets, fields->items[i].name))
      ABX__TRY(inject_field(request, fields, i, masker));
  for (abx__pair pair; abx__next_pair(&query, '&', &pair);) {
    if (holds_withheld(request, pair.value)) continue;
    inject_parameter(request, &pair, new_query);
    if (query) abx__buf_text(new_query, "&");
  }
  return new_query->bad ? ABX_ELIMIT : 0;
}
