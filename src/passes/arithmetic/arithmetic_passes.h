#pragma once

#include "ir/module.h"

// Rewrites that trade one way of computing for another. What cleanup_passes.h promises holds for them too.

namespace kiln::passes {

constexpr int64_t kDefaultLeastBranches = 3;

/// Each turns `leastBranches` or more like products of one input into one wider product, whose result is
/// sliced. Elementwise steps that follow every branch alike, such as a constant bias and a relu, are combined
/// too. A branch stays if its weights depend on another's result, or would take more room when joined: if
/// they are large and shared, or stored narrow. Throws InputError if `leastBranches` is below 1.
///
/// These are ungrouped convolutions, products with a matrix, and products with a batch of matrices. With
/// `toBatch`, matrices of one width are stacked for a batched product instead.
ir::Module combineParallelConvolutions(const ir::Module& module,
                                       int64_t leastBranches = kDefaultLeastBranches);
ir::Module combineParallelDense(const ir::Module& module, int64_t leastBranches = kDefaultLeastBranches,
                                bool toBatch = false);
ir::Module combineParallelBatchMatmuls(const ir::Module& module,
                                       int64_t leastBranches = kDefaultLeastBranches);

/// Folds constants, and turns a division by a float constant into a multiplication. It stays unless every
/// element's reciprocal is a normal number.
ir::Module divToMul(const ir::Module& module);

/// Uses the fast forms of exp, tanh and erf, also inside softmax, sigmoid and gelu. float64 stays exact.
ir::Module fastMath(const ir::Module& module);

/// Turns space-to-batch, a convolution and batch-to-space, however reshapes and transposes spell them, into
/// one dilated convolution. It takes in the zero padding before them and the cropping after them.
ir::Module flattenAtrousConvolutions(const ir::Module& module);

/// Folds constants, and moves a multiplication or division by a constant per input channel into the constant
/// weights of the convolutions and matrix products after it, if nothing else uses its result. It passes
/// constant shifts, and if it is positive also relu and max_pool.
ir::Module forwardFoldScaleAxis(const ir::Module& module);

/// Folds constants, and moves a multiplication, division, addition or subtraction by a constant per output
/// channel into the constant weights and bias of the convolution or matrix product before it, if nothing else
/// uses that one's result. A scale passes sums of products, and if it is positive also relu and max_pool.
ir::Module backwardFoldScaleAxis(const ir::Module& module);

/// Backward, and then forward.
ir::Module foldScaleAxis(const ir::Module& module);

/// Moves moderate constant factors from the float32 operands of a matrix product to its result, where they
/// cost nothing. Exporters scale attention's queries and keys like that.
ir::Module sinkMatmulScales(const ir::Module& module);

/// Folds constants, and gives float32 convolutions and matrix products operands and results of `dtype`; they
/// still sum in float32. Views, pools and simple arithmetic follow where their operands are already narrow.
/// Everything else stays, as does a node with a constant that `dtype` cannot hold.
/// Throws InputError unless `dtype` is a 16-bit float.
ir::Module toMixedPrecision(const ir::Module& module, DType dtype = DType::F16);

/// Folds an explicit `pad` into the convolution or pooling that reads it, so the padded copy is never made.
/// Its value must be the one that those pad with: zero, or for a maximum the lowest there is.
ir::Module foldExplicitPadding(const ir::Module& module);

}  // namespace kiln::passes
