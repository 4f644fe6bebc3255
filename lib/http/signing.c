/* Takes an exchange through the signing of its request with AWS keys. */
#include "http/conn.h"

static bool gets_a_secret(const abx__credentials *credentials, const abx__question *question) {
  for (size_t i = 0; i < credentials->secrets->count; i++)
    if (credentials->used >> i & 1 &&
        abx__secret_serves(&credentials->secrets->items[i], credentials->host, question))
      return true;
  return false;
}

int abx__exchange_check_credentials(abx__exchange *exchange, abx__error *error) {
  abx__credentials *credentials = &exchange->credentials;
  const abx__question *question = &exchange->judgement.question;
  ABX__TRY(abx__aws_claim(&exchange->aws, credentials, question, exchange->request.target, error));
  ABX__TRY(abx__credentials_check(credentials, &exchange->request.fields,
                                  exchange->guest_fields.count ? &exchange->guest_fields : NULL,
                                  question->query, error));
  abx__secret_set signers = credentials->bound & abx__aws_secrets(credentials->secrets);
  credentials->used &= ~signers;
  /* Anyone's bucket may take an unsigned upload, at the same host as the user's. */
  if (!signers || exchange->aws.secret || gets_a_secret(credentials, question)) return 0;
  return abx__fail(error, ABX_EPOLICY,
                   "%s takes only requests that are signed with the placeholder in $%s",
                   credentials->host, credentials->secrets->items[__builtin_ctzll(signers)].name);
}

int abx__exchange_check_signing(abx__exchange *exchange, abx__error *error) {
  abx__aws_request *aws = &exchange->aws;
  int rc = abx__aws_hash_body(aws, &exchange->upload, error);
  if (rc == ABX_EAGAIN && exchange->upload_wanted <= ABX__AWS_MAX_BODY) {
    exchange->upload_wanted = ABX__AWS_MAX_BODY + 1;
    exchange->send_continue |= exchange->expects_continue;
    exchange->expects_continue = false;
    abx__conn_again(exchange->conn);
  }
  ABX__TRY(rc);
  const abx__buf *body = &exchange->upload.data;
  ABX__TRY(abx__aws_check_grants(aws, &exchange->judgement.question, &exchange->request,
                                 abx__cur_of(body->data, body->len), error));
  abx__credentials *credentials = &exchange->credentials;
  credentials->used |= (abx__secret_set)1 << (aws->secret - credentials->secrets->items);
  return 0;
}

int abx__exchange_sign(abx__exchange *exchange) {
  abx__headers *fields = &exchange->secret_fields;
  if (exchange->fields != fields) ABX__TRY(abx__headers_copy(fields, &exchange->request.fields));
  exchange->fields = fields;
  if (!exchange->aws.is_s3) ABX__TRY(abx__filter_request(fields));
  const abx__question *question = &exchange->judgement.question;
  return abx__aws_sign(&exchange->aws, question->method,
                       abx__exchange_authority(exchange, (char[ABX__HOST_SIZE + 6]){0}),
                       question->path, fields);
}

/* S3 quotes a request only when it refuses it. An object passes as it is, in any coding. */
bool abx__exchange_mask_signing(abx__exchange *exchange) {
  const abx__secret *secret = exchange->aws.secret;
  bool failed = exchange->response.status >= 400;
  if (!secret || (exchange->aws.is_s3 && !failed)) return false;
  abx__masker *masker = &exchange->filter.masker;
  abx__masker_add_all(masker, &secret->aws_masks);
  if (failed) abx__aws_mask_quoted_token(&exchange->secret_fields, masker);
  return true;
}

void abx__exchange_word_for_s3(abx__exchange *exchange) {
  abx__buf text = exchange->download.data, *xml = &exchange->download.data;
  *xml = (abx__buf){0};
  abx__buf_printf(xml, "<Error><Code>%s</Code><Message>",
                  exchange->response.status == 403 ? "AccessDenied" : "BadGateway");
  for (size_t i = 0; i < text.len; i++) {
    if (text.data[i] == '<' || text.data[i] == '>' || text.data[i] == '&')
      abx__buf_printf(xml, "&#%d;", text.data[i]);
    else
      abx__buf_u8(xml, text.data[i]);
  }
  abx__buf_text(xml, "</Message></Error>\n");
  abx__buf_free(&text);
  abx__headers_set(&exchange->response.fields, "Content-Type", "application/xml");
}
