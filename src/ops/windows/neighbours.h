#pragma once

#include "ir/builder.h"
#include "ops/windows/window.h"

// Sums over windows that are neither convolutions nor poolings.

namespace kiln::ops {

extern const ir::Op kFoldPatches, kLocalResponseNorm, kCountGrams;

ir::Value foldPatches(ir::Builder& builder, const ir::Value& patches, ir::Shape sizes, ir::Shape kernel,
                      const Window& window);
ir::Value localResponseNorm(ir::Builder& builder, const ir::Value& x, int64_t size, double alpha, double beta,
                            double bias);
ir::Value countGrams(ir::Builder& builder, const ir::Value& tokens, const ir::Value& grams,
                     const sym::Expr& maxStep);

}  // namespace kiln::ops
