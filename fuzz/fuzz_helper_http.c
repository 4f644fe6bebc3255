/* Fuzzes the owner's end of http/protocol.h. The input and the checks are those of fuzz_proxy.c,
 * but with a hostile helper's messages in place of the guest's bytes. */
#include "proxy_run.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) { return run_proxy(data, len, false); }
