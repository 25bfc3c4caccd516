#pragma once

#include "ir/builder.h"
#include "ops/windows/window.h"

// Sums over windows that are neither convolutions nor poolings.

namespace kiln::ops {

/// Adds up `patches` [batch, channels * taps, positions] where a `kernel` that moves over an image of spatial
/// `sizes` would have taken them from.
extern const ir::Op kFoldPatches;
ir::Value foldPatches(ir::Builder& builder, const ir::Value& patches, ir::Shape sizes, ir::Shape kernel,
                      const Window& window);

/// x / (bias + alpha * m) ^ beta, where m is the mean square of the `size` channels around an element.
extern const ir::Op kLocalResponseNorm;
ir::Value localResponseNorm(ir::Builder& builder, const ir::Value& x, int64_t size, double alpha, double beta,
                            double bias);

/// How often each row of `grams` occurs in each row of `tokens`, its items 1 to `maxStep` apart, evenly.
/// The result is i64[rows of tokens, rows of grams].
extern const ir::Op kCountGrams;
ir::Value countGrams(ir::Builder& builder, const ir::Value& tokens, const ir::Value& grams,
                     const sym::Expr& maxStep);

}  // namespace kiln::ops
