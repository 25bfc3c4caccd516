#pragma once

#include "schedule/anchor.h"
#include "schedule/cpu/tile.h"
#include "schedule/kernel_writer.h"

namespace kiln::schedule::cpu {

/// The right factor as [batch..., depth..., column], if it is a constant that is read at fixed strides.
std::optional<Tensor> viewRight(const Contraction& contraction, const sym::Exprs& depth);

/// The same for a constant of 16- or 32-bit floats, also if it is widened first.
std::optional<Tensor> viewWeights(const Plan& plan, Contraction contraction, const sym::Exprs& depth);

bool canPackAhead(const Plan& plan, const Contraction& contraction, const sym::Exprs& depth);

/// If the right factor is the same in every run, a pointer to it as panels in the order of `depth`.
/// See Weights for the layout.
loop::Value packRight(KernelWriter& writer, const Contraction& contraction, const sym::Exprs& depth,
                      TileShape shape, const std::string& origin);

/// An element of panels that have one axis for their rows.
ir::Scalar loadFromPanels(Plan& plan, const Weights& panels, const sym::Expr& batch, const sym::Expr& row,
                          const sym::Expr& column);

/// Reads matrices that a contraction has packed from their panels, so that they are stored only once.
ir::Scalar readFromPanels(Plan& plan, const ir::Scalar& body);

/// `count` zeros for a tap outside the input to read.
loop::Value addZeros(KernelWriter& writer, DType dtype, int64_t count);

/// Swaps the rows and lanes of as many vectors as each has lanes.
std::vector<loop::Value> transposeVectors(KernelWriter& writer, std::vector<loop::Value> vectors);

}  // namespace kiln::schedule::cpu
