#pragma once

#include <map>

#include "ops/layers/attention.h"

namespace kiln::passes {

/// A constant matrix that is true, or 0, where column - row is within `leads`, and one other value elsewhere.
struct ConstantBand {
  sym::Range leads;
  double outside = 0;
};
/// All the layers of a model tend to share one mask, which can be large.
using KnownBands = std::map<std::pair<ir::Value, double>, std::optional<ConstantBand>>;

/// Gives the attention its mask in the cheapest form: a window for what follows from positions, and the rest
/// without its broadcasts. Of `addends`, which take the place of its bias, one that only chooses between 0
/// and a constant becomes part of the mask. It fails if the others would need a sum larger than any of them.
bool placeMasks(ir::Builder& builder, ops::Attention& attention, const ir::Values& addends,
                KnownBands& known);

}  // namespace kiln::passes
