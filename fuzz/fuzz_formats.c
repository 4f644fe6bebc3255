/* Fuzzes the small readers of binary formats: kernels, modules and their compression, bundles of
 * certificates, and the index of a git pack. Unpacking a kernel or cleaning a bundle a second time
 * changes nothing, a release is safe as a folder's name, and no stream that is cut short passes. */
#include "fuzz.h"

#include "image/trust.h"
#include "kernel/format.h"
#include "support/kernel_fixture.h"
#include "workspace/git/pack.h"

enum { MAX_UNPACKED = 16 << 20 };

static void check_kernel(abx__cur image) {
  char release[ABX__RELEASE_SIZE], again[ABX__RELEASE_SIZE];
  abx__buf once = {.max = MAX_UNPACKED}, twice = {.max = MAX_UNPACKED};
  abx__error error;
  if (worked(abx__kernel_unpack(image, &once, release, &error), &error)) {
    require(is_printable(release) && !strchr(release, '/') && *release >= '0' && *release <= '9');
    if (abx__kernel_unpack(view(&once), &twice, again, &error) == 0)
      require(holds(&twice, once.data, once.len));
  }
  abx__buf_free(&once);
  abx__buf_free(&twice);
}

static void check_module(abx__cur module) {
  const char *value = abx__module_info(module, "depends"), *start = (const char *)module.at;
  if (!value) return;
  require(value >= start + strlen("depends=") && value + strlen(value) < start + module.left);
  require(abx__starts_with(value - strlen("depends="), "depends="));
}

static void check_compression(abx__cur input, packing how) {
  abx__buf packed = fixture_pack(input, how), out = {.max = MAX_UNPACKED};
  require(abx__kernel_decompress(view(&packed), &out, NULL) == 0);
  require(holds(&out, input.at, input.left));
  require(abx__kernel_decompress(abx__cur_of(packed.data, packed.len - 1), &out, NULL) < 0);
  abx__buf_free(&packed);
  abx__buf_free(&out);
}

static void check_bundle(abx__cur pem) {
  abx__buf once = {0}, twice = {0}, java = {0};
  abx__trust_bundle(&once, pem);
  abx__trust_bundle(&twice, view(&once));
  require(holds(&twice, once.data, once.len));
  require(!once.len || !memmem(once.data, once.len, "KEY-----", 8) ||
          memmem(pem.at, pem.left, "KEY-----END CERTIFICATE", 23));
  if (once.len) abx__trust_java_store(&java, pem);
  require(!java.bad);
  abx__buf_free(&once);
  abx__buf_free(&twice);
  abx__buf_free(&java);
}

static void check_pack_index(abx__cur index) {
  abx__buf objects = {0};
  abx__error error;
  if (worked(abx__git_index_parse(index, ABX__OID_SIZE, &objects, &error), &error))
    require(objects.len / sizeof(abx__packed) * (ABX__OID_SIZE + 8) <= index.left);
  abx__buf_free(&objects);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
  abx__cur input = abx__cur_of(data, len);
  abx__buf unpacked = {.max = MAX_UNPACKED};
  abx__error error;
  check_kernel(input);
  check_module(input);
  if (worked(abx__kernel_decompress(input, &unpacked, &error), &error))
    check_module(view(&unpacked));
  abx__buf_free(&unpacked);
  /* Packing is slow, so an input has to ask for it. */
  if (len > 5 && memcmp(data, "pack", 4) == 0)
    check_compression(input, (packing)(PACK_GZIP + data[4] % PACK_LZ4));
  check_bundle(input);
  check_pack_index(input);
  return 0;
}
