/* Fuzzes the HTTP proxy. Input: what a guest sends, "@@", and what each server sends, in HTTP/1.1
 * or HTTP/2 without TLS. What follows "##" in the guest's part comes once the server has been
 * asked. The whole proxy runs on it. It must close once, give back its quotas and dials, and send
 * servers only well-formed requests: none for the path that is denied, with a body past the cap, or
 * with the secret. */
#include "proxy_run.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) { return run_proxy(data, len, true); }
