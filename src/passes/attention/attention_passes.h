#pragma once

#include "ir/module.h"

namespace kiln::passes {

/// Makes an attention node of a product, a softmax of its rows and a second product, as exporters spell them
/// out. In those and in the attention nodes that were there, it turns masks that follow from positions into
/// windows, and repeated heads into groups. It changes only rounding: what it cannot prove, it leaves.
///
///   %s = matmul(%q, transpose(%k))
///   %m = select(less_equal(iota, unsqueeze(iota)), 0, -inf)      =>      attention(%q, %k, %v) {causal}
///   matmul(softmax(add(mul(%s, 0.125), %m)), %v)
ir::Module findAttention(const ir::Module& module);

}  // namespace kiln::passes
