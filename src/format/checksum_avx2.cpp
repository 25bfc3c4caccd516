// Compiled for AVX2, so it includes nothing whose inline functions other files could come to share.

#ifdef __x86_64__

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace kiln::format {

// NOLINTNEXTLINE(misc-use-internal-linkage): checksum.cpp declares it.
void addToHashWithAvx2(void* state, const void* bytes, size_t size) {
  XXH3_64bits_update(static_cast<XXH3_state_t*>(state), bytes, size);
}

}  // namespace kiln::format

#endif
