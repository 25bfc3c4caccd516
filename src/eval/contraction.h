#pragma once

#include "eval/environment.h"
#include "ir/op.h"

namespace kiln::eval {

/// The body of `compute`, where a large sum of products of floats or of bytes, as in a convolution or a
/// matrix product, is replaced by a load of its result. Each factor is interpreted once, and plain loops do
/// the multiplying.
ir::Scalar precomputeContractions(const ir::Compute& compute, const Environment& environment);

}  // namespace kiln::eval
