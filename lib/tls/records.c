/* Seals and opens TLS records, as RFC 5246, 5288 and 7905 (TLS 1.2) and RFC 8446 (1.3) say. */
#include "tls/records.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>

enum { ALERT = 21, HANDSHAKE = 22, APPLICATION_DATA = 23, KEY_UPDATE = 24 };
enum { WARNING = 1, FATAL = 2 };
enum {
  CLOSE_NOTIFY = 0,
  UNEXPECTED_MESSAGE = 10,
  BAD_RECORD_MAC = 20,
  RECORD_OVERFLOW = 22,
  INTERNAL_ERROR = 80,
  USER_CANCELED = 90,
};
enum { HEADER = 5, TAG = 16, NONCE = 12, SEQUENCE = 8, MAX_PLAIN = 1 << 14, MAX_KEY = 32 };
enum { RECORDS_FOR_ONE_KEY = 1 << 24 }; /* below AES-GCM's safe limit */

static size_t key_size(const abx__records *records) {
  return records->aead == ABX__AES_128_GCM ? 16 : 32;
}

static size_t secret_size(const abx__records *records) {
  return records->aead == ABX__AES_256_GCM ? 48 : 32;
}

/* TLS 1.2's GCM carries the end of the nonce in each record. */
static size_t explicit_nonce_size(const abx__records *records) {
  return records->is_13 || records->aead == ABX__CHACHA20_POLY1305 ? 0 : SEQUENCE;
}

static bool set_key(abx__records *records, abx__record_keys *keys, const uint8_t *key) {
  const EVP_CIPHER *cipher = records->aead == ABX__CHACHA20_POLY1305 ? EVP_chacha20_poly1305()
                             : records->aead == ABX__AES_128_GCM     ? EVP_aes_128_gcm()
                                                                     : EVP_aes_256_gcm();
  if (!keys->cipher) keys->cipher = EVP_CIPHER_CTX_new();
  return keys->cipher &&
         EVP_CipherInit_ex2(keys->cipher, cipher, key, NULL, keys == &records->out, NULL);
}

bool abx__records_start_12(abx__records *records, abx__aead aead,
                           const uint8_t key_block[ABX__TLS_KEY_BLOCK]) {
  *records = (abx__records){.aead = aead, .in.sequence = 1, .out.sequence = 1};
  size_t key = key_size(records), iv = NONCE - explicit_nonce_size(records);
  memcpy(records->in.iv, key_block + 2 * key, iv);
  memcpy(records->out.iv, key_block + 2 * key + iv, iv);
  return set_key(records, &records->in, key_block) &&
         set_key(records, &records->out, key_block + key);
}

/* HKDF-Expand-Label with no context, for outputs of one hash block. `out` may be `secret`. */
static bool expand(const abx__records *records, const uint8_t *secret, const char *label,
                   uint8_t *out, size_t len) {
  abx__buf info = {0};
  abx__buf_u16(&info, (uint16_t)len);
  abx__buf_u8(&info, (uint8_t)(strlen("tls13 ") + strlen(label)));
  abx__buf_printf(&info, "tls13 %s", label);
  abx__buf_u8(&info, 0); /* the context's length */
  abx__buf_u8(&info, 1); /* the block's number */
  uint8_t block[EVP_MAX_MD_SIZE];
  size_t size = secret_size(records);
  bool good = !info.bad && HMAC(size == 48 ? EVP_sha384() : EVP_sha256(), secret, (int)size,
                                info.data, info.len, block, NULL);
  if (good) memcpy(out, block, len);
  explicit_bzero(block, sizeof block);
  abx__buf_free(&info);
  return good;
}

static bool derive_keys(abx__records *records, abx__record_keys *keys) {
  uint8_t key[MAX_KEY];
  bool good = expand(records, keys->secret, "key", key, key_size(records)) &&
              expand(records, keys->secret, "iv", keys->iv, NONCE) && set_key(records, keys, key);
  explicit_bzero(key, sizeof key);
  return good;
}

static bool update_keys(abx__records *records, abx__record_keys *keys) {
  keys->sequence = 0;
  return expand(records, keys->secret, "traffic upd", keys->secret, secret_size(records)) &&
         derive_keys(records, keys);
}

bool abx__records_start_13(abx__records *records, abx__aead aead, const uint8_t *client_secret,
                           const uint8_t *server_secret, uint64_t sent) {
  *records = (abx__records){.aead = aead, .is_13 = true, .out.sequence = sent};
  memcpy(records->in.secret, client_secret, secret_size(records));
  memcpy(records->out.secret, server_secret, secret_size(records));
  return derive_keys(records, &records->in) && derive_keys(records, &records->out);
}

static void put_number(uint8_t *out, uint64_t number, size_t width) {
  for (; width > 0; number >>= 8) out[--width] = (uint8_t)number;
}

/* Gives the cipher the next record's nonce and additional data. `record` starts at its header, and
 * `len` counts what is encrypted. */
static bool begin_record(const abx__records *records, abx__record_keys *keys, const uint8_t *record,
                         size_t len) {
  uint8_t additional[SEQUENCE + HEADER], nonce[NONCE];
  put_number(additional, keys->sequence++, SEQUENCE);
  memcpy(additional + SEQUENCE, record, HEADER);
  if (!records->is_13) put_number(additional + SEQUENCE + 3, len, 2);

  const uint8_t *counter = explicit_nonce_size(records) ? record + HEADER : additional;
  memcpy(nonce, keys->iv, NONCE);
  for (size_t i = 0; i < SEQUENCE; i++) nonce[NONCE - SEQUENCE + i] ^= counter[i];

  int skipped = records->is_13 ? SEQUENCE : 0, unused;
  return EVP_CipherInit_ex2(keys->cipher, NULL, NULL, nonce, -1, NULL) &&
         EVP_CipherUpdate(keys->cipher, NULL, &unused, additional + skipped,
                          (int)sizeof additional - skipped);
}

static void seal(abx__records *records, uint8_t type, const uint8_t *data, size_t len,
                 abx__buf *to_peer) {
  abx__record_keys *keys = &records->out;
  size_t nonce = explicit_nonce_size(records), inner = len + records->is_13;
  uint8_t *record = abx__buf_reserve(to_peer, HEADER + nonce + inner + TAG);
  if (!record) return;
  record[0] = records->is_13 ? APPLICATION_DATA : type;
  record[1] = record[2] = 3;
  put_number(record + 3, nonce + inner + TAG, 2);
  put_number(record + HEADER, keys->sequence, nonce);

  uint8_t *body = record + HEADER + nonce;
  int unused;
  if (begin_record(records, keys, record, inner) &&
      EVP_CipherUpdate(keys->cipher, body, &unused, data, (int)len) &&
      (!records->is_13 || EVP_CipherUpdate(keys->cipher, body + len, &unused, &type, 1)) &&
      EVP_CipherFinal_ex(keys->cipher, body + inner, &unused) &&
      EVP_CIPHER_CTX_ctrl(keys->cipher, EVP_CTRL_AEAD_GET_TAG, TAG, body + inner) > 0)
    abx__buf_commit(to_peer, HEADER + nonce + inner + TAG);
  else
    to_peer->bad = true;
}

static void send_key_update(abx__records *records, abx__buf *to_peer) {
  static const uint8_t without_request[] = {KEY_UPDATE, 0, 0, 1, 0};
  seal(records, HANDSHAKE, without_request, sizeof without_request, to_peer);
  if (!update_keys(records, &records->out)) to_peer->bad = true;
}

void abx__records_write(abx__records *records, const uint8_t *data, size_t len, abx__buf *to_peer) {
  for (size_t at = 0; at < len && !to_peer->bad; at += MAX_PLAIN) {
    if (records->is_13 && records->out.sequence >= RECORDS_FOR_ONE_KEY)
      send_key_update(records, to_peer);
    seal(records, APPLICATION_DATA, data + at, ABX__MIN(len - at, (size_t)MAX_PLAIN), to_peer);
  }
}

void abx__records_write_close(abx__records *records, abx__buf *to_peer) {
  seal(records, ALERT, (const uint8_t[]){WARNING, CLOSE_NOTIFY}, 2, to_peer);
}

/* What one call of abx__records_read() works with. */
typedef struct reading {
  abx__records *records;
  abx__buf *to_peer, *plain;
  const char **why;
} reading;

static abx__tls_state refuse(const reading *call, uint8_t alert, const char *why) {
  seal(call->records, ALERT, (const uint8_t[]){FATAL, alert}, 2, call->to_peer);
  *call->why = why;
  return ABX__TLS_FAILED;
}

static abx__tls_state take_alert(const reading *call, const uint8_t *content, size_t len) {
  if (len != 2) return refuse(call, UNEXPECTED_MESSAGE, "a malformed alert");
  if (content[1] == CLOSE_NOTIFY) return ABX__TLS_CLOSED;
  if (call->records->is_13 ? content[1] == USER_CANCELED : content[0] == WARNING)
    return ABX__TLS_OPEN;
  *call->why = "the client sent a fatal alert";
  return ABX__TLS_FAILED;
}

/* A KeyUpdate is all that a client may send now. It must end its record, since the keys change. */
static abx__tls_state take_handshake(const reading *call, const uint8_t *content, size_t len) {
  static const uint8_t header[] = {KEY_UPDATE, 0, 0, 1};
  abx__records *records = call->records;
  if (!records->is_13) return refuse(call, UNEXPECTED_MESSAGE, "the client tried to renegotiate");
  if (len == 0 || len > sizeof records->message - records->message_len)
    return refuse(call, UNEXPECTED_MESSAGE, "an unexpected handshake message");
  memcpy(records->message + records->message_len, content, len);
  records->message_len += len;
  if (records->message_len < sizeof records->message) return ABX__TLS_OPEN;

  records->message_len = 0;
  uint8_t asks_for_ours = records->message[sizeof header];
  if (memcmp(records->message, header, sizeof header) != 0 || asks_for_ours > 1)
    return refuse(call, UNEXPECTED_MESSAGE, "an unexpected handshake message");
  if (!update_keys(records, &records->in)) return refuse(call, INTERNAL_ERROR, "out of memory");
  if (asks_for_ours) send_key_update(records, call->to_peer);
  return ABX__TLS_OPEN;
}

/* `len` counts what follows the header. */
static abx__tls_state open_record(const reading *call, uint8_t *record, size_t len) {
  abx__records *records = call->records;
  size_t nonce = explicit_nonce_size(records);
  if (len < nonce + TAG) return refuse(call, BAD_RECORD_MAC, "a record is too short");
  len -= nonce + TAG;
  uint8_t *body = record + HEADER + nonce, *content = abx__buf_reserve(call->plain, len);
  if (!content) return refuse(call, INTERNAL_ERROR, "out of memory");

  EVP_CIPHER_CTX *cipher = records->in.cipher;
  int unused;
  if (!begin_record(records, &records->in, record, len) ||
      !EVP_CipherUpdate(cipher, content, &unused, body, (int)len) ||
      EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, TAG, body + len) <= 0 ||
      !EVP_CipherFinal_ex(cipher, content + len, &unused))
    return refuse(call, BAD_RECORD_MAC, "a record failed its integrity check");

  uint8_t type = record[0];
  if (records->is_13) {
    while (len > 0 && content[len - 1] == 0) len--;
    type = len > 0 && type == APPLICATION_DATA ? content[--len] : 0;
  }
  if (type == HANDSHAKE) return take_handshake(call, content, len);
  if (type == ALERT) return take_alert(call, content, len);
  if (type != APPLICATION_DATA || records->message_len > 0)
    return refuse(call, UNEXPECTED_MESSAGE, "an unexpected record");
  abx__buf_commit(call->plain, len);
  return ABX__TLS_OPEN;
}

abx__tls_state abx__records_read(abx__records *records, abx__buf *from_peer, abx__buf *to_peer,
                                 abx__buf *plain, size_t enough, const char **why) {
  const reading call = {records, to_peer, plain, why};
  size_t longest = explicit_nonce_size(records) + MAX_PLAIN + records->is_13 + TAG;
  abx__tls_state state = ABX__TLS_OPEN;
  while (state == ABX__TLS_OPEN && plain->len < enough && from_peer->len >= HEADER) {
    size_t len = (size_t)from_peer->data[3] << 8 | from_peer->data[4];
    if (len > longest) return refuse(&call, RECORD_OVERFLOW, "a record is too long");
    if (from_peer->len < HEADER + len) break;
    state = open_record(&call, from_peer->data, len);
    abx__buf_consume(from_peer, HEADER + len);
    if (plain->data) plain->data[plain->len] = 0; /* the content may have lain there */
  }
  return state;
}

void abx__records_free(abx__records *records) {
  EVP_CIPHER_CTX_free(records->in.cipher);
  EVP_CIPHER_CTX_free(records->out.cipher);
  explicit_bzero(records, sizeof *records);
}
