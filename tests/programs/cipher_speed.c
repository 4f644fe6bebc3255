/* cipher_speed CIPHER: prints the MB/s at which one thread of mbedtls opens full TLS records and
 * seals them again. That is the limit of an inspected transfer. */
#include <mbedtls/cipher.h>
#include <stdio.h>
#include <time.h>

enum { RECORD = 16384, TAG = 16, RECORDS = 2000 };

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
  static unsigned char key[32], nonce[12], header[13], plain[RECORD], sealed[RECORD + TAG];
  mbedtls_cipher_context_t cipher;
  mbedtls_cipher_init(&cipher);
  if (argc != 2 || mbedtls_cipher_setup(&cipher, mbedtls_cipher_info_from_string(argv[1])) != 0)
    return fprintf(stderr, "usage: cipher_speed CHACHA20-POLY1305|AES-128-GCM\n"), 2;
  int failed =
      mbedtls_cipher_setkey(&cipher, key, mbedtls_cipher_get_key_bitlen(&cipher), MBEDTLS_ENCRYPT);
  double start = seconds();
  for (int i = 0; i < RECORDS && !failed; i++) {
    size_t len;
    failed = mbedtls_cipher_auth_encrypt_ext(&cipher, nonce, sizeof nonce, header, sizeof header,
                                             plain, RECORD, sealed, sizeof sealed, &len, TAG) ||
             mbedtls_cipher_auth_decrypt_ext(&cipher, nonce, sizeof nonce, header, sizeof header,
                                             sealed, len, plain, RECORD, &len, TAG);
  }
  printf("%f\n", RECORD * (RECORDS / 1e6) / (seconds() - start));
  mbedtls_cipher_free(&cipher);
  return failed != 0;
}
