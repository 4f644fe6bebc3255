/* Runs the host's APT tools for the code that downloads packages. */
#include "image/apt.h"

#include "core/text.h"
#include "loop/environment.h"

int abx__apt_run(abx__job *job, const char *const *argv, const char *folder, uint64_t timeout_ms,
                 abx__buf *out, abx__error *error) {
  static const char *const passed[] = {
      "http_proxy=", "https_proxy=", "no_proxy=", "APT_CONFIG=", "TMPDIR="};
  const char *env[ABX__COUNT(passed) + 3] = {"LC_ALL=C", ABX__SYSTEM_PATH};
  size_t count = 2;
  abx__variables variables;
  int rc = abx__host_variables(&variables, false, error);
  for (const char *const *entry = variables.list; rc == 0 && *entry; entry++)
    for (size_t i = 0; i < ABX__COUNT(passed); i++)
      if (count + 1 < ABX__COUNT(env) && abx__starts_with(*entry, passed[i])) env[count++] = *entry;
  abx__child_spec spec = {.argv = argv, .env = env, .cwd = folder};
  if (rc == 0) rc = abx__child_run(job, &spec, timeout_ms, out, error);
  abx__variables_free(&variables);
  return rc;
}
