#pragma once

#include "ops/layers/attention.h"

namespace kiln::passes {

/// Has the attention read its keys and values from before they were widened, repeated for each head of a
/// group, or scaled down. The queries take the keys' scale, so no sum grows. Each of those would copy a whole
/// cache.
void readKeysAsStored(ir::Builder& builder, ops::Attention& attention);

}  // namespace kiln::passes
