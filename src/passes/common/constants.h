#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/value.h"

// What the passes that rewrite float constants share.

namespace kiln::passes {

using Reals = std::vector<double>;

/// Whether the value is a constant that varies along no axis but the given one, counted from the last.
bool isPerChannel(const ir::Value& value, int64_t axisFromEnd);
/// One number for each channel, if the value isPerChannel.
std::optional<Reals> perChannel(const ir::Value& value, int64_t axisFromEnd, size_t channels);
ir::Value channelConstant(DType dtype, const Reals& values, int64_t axisFromEnd);

/// Whether all the numbers are finite in that dtype.
bool areFinite(DType dtype, const Reals& values);
double smallestNormal(DType dtype);

/// Whether a rewritten copy of a constant with so many uses can be made without the model growing by much.
bool mayRewrite(const ir::Value& constant, int64_t uses);

/// The elements in row-major order times `factors`, each of which serves `run` elements in a row, over and
/// over. Null if that overflows `dtype`, or leaves even the largest element too small to keep its precision.
ir::Value scaledConstant(const Tensor& tensor, DType dtype, const Reals& factors, int64_t run);

}  // namespace kiln::passes
