#pragma once

#include "schedule/anchor.h"
#include "schedule/cpu/kernel_writer.h"
#include "schedule/cpu/tile.h"

// Brings a contraction's factors into the forms that tiles read.

namespace kiln::schedule::cpu {

/// Whether the factor's guards say just that its indices are inside its tensor.
bool guardsAreBounds(const Factor& factor);

/// Copies the left factor first if it has to be widened, if its channels are not contiguous, or if it has
/// too few of them to pay for testing its borders at every tap.
void stageLeft(Plan& plan, Contraction& contraction, const std::string& origin);

/// The right factor as panels in the order of `depth`, if it is a constant.
std::optional<Weights> packRight(const Contraction& contraction, const sym::Exprs& depth, TileShape shape);

/// `count` zeros for a tap outside the input to read.
loop::Value addZeros(KernelWriter& writer, DType dtype, int64_t count);

}  // namespace kiln::schedule::cpu
