#pragma once

#include <vector>

#include "loop/builder.h"

// Winograd's F(m, 3) for m = 2 and m = 4: an m by m block of a 3x3 convolution from (m + 2)² products.
// Each function maps one square of vectors, in row-major order, to another.

namespace kiln::schedule::cpu {

using Square = std::vector<loop::Value>;

/// 3 by 3 to (m + 2)², worked out in float64.
Square transformWeights(loop::Builder& builder, int m, const Square& weights);
/// (m + 2)² to (m + 2)²
Square transformInput(loop::Builder& builder, int m, const Square& input);
/// (m + 2)² to m²
Square transformOutput(loop::Builder& builder, int m, const Square& products);

}  // namespace kiln::schedule::cpu
