#include "ir/content_hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace kiln::ir {

uint64_t contentHash(const Tensor& tensor) {
  const Tensor dense = tensor.isRowMajor() ? tensor : tensor.contiguous();
  return XXH3_64bits(dense.data(), dense.byteCount());
}

}  // namespace kiln::ir
