/* Makes the module allocate memory as the Node process does. Node exports its own libuv, nghttp2,
 * zlib and OpenSSL, so this module is loaded with RTLD_DEEPBIND, and the library gets those that it
 * was built for. That would also give it libc's malloc() where the process has preloaded another,
 * whose blocks strdup() and the like return. These definitions come first in the module's scope,
 * and lead to the process's allocator. */
#include <dlfcn.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>

static void *of_process(void *_Atomic *found, const char *name) {
  if (!*found) *found = dlsym(dlopen(NULL, RTLD_LAZY), name);
  return *found;
}

#define PROCESS(name) ((__typeof__(&(name)))of_process(&found, #name))
#define EXPORTED __attribute__((visibility("default")))

#define FORWARD(type, name, parameters, ...) \
  EXPORTED type name parameters {            \
    static void *_Atomic found;              \
    return PROCESS(name)(__VA_ARGS__);       \
  }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
FORWARD(void *, malloc, (size_t size), size)
FORWARD(void *, calloc, (size_t count, size_t size), count, size)
FORWARD(void *, realloc, (void *block, size_t size), block, size)
FORWARD(void *, aligned_alloc, (size_t alignment, size_t size), alignment, size)
FORWARD(void *, memalign, (size_t alignment, size_t size), alignment, size)
FORWARD(int, posix_memalign, (void **out, size_t alignment, size_t size), out, alignment, size)
FORWARD(size_t, malloc_usable_size, (void *block), block)

EXPORTED void free(void *block) {
  static void *_Atomic found;
  PROCESS(free)(block);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
