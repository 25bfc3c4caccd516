#pragma once

#include "schedule/cpu/encoding.h"

namespace kiln::schedule::cpu {

/// Weights of [batch..., depth..., column] as [batch, row of a panel, column] of i32. Absent if the unit
/// cannot hold them, because one is huge or not finite, or all are tiny.
std::optional<Tensor> encodeWeights(Plan& plan, const EncodedLayout& layout, const Tensor& weights);

/// The weight that those panels hold at a flat position of the depth.
ir::Scalar decodeWeight(Plan& plan, const EncodedLayout& layout, const Weights& panels,
                        const sym::Expr& batch, const sym::Expr& position, const sym::Expr& column);

}  // namespace kiln::schedule::cpu
