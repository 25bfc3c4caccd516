#pragma once

#include "ir/module.h"

namespace kiln::passes {

/// Turns convolutions and matrix products of dequantised bytes into integer ones that sum in i32, and keeps
/// the pools, views and concatenations between them in 8 bits. A product whose sum could overflow stays.
/// Rounding changes, so a quantised value near a tie may move by one step.
ir::Module fakeQuantizationToInteger(const ir::Module& module);

}  // namespace kiln::passes
