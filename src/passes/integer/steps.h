#pragma once

#include <optional>

#include "ops/quantization/centered_products.h"

// The steps of fakeQuantizationToInteger. Each gives a value for the node's output, or null to keep the node.

namespace kiln::passes::integer {

/// The operands of a `dequantize` of bytes.
struct Dequantized : ops::Quantized {
  ir::Value scale;

  bool isPerTensor() const { return scale->type.rank() == 0 && zero->type.rank() == 0; }
  /// The scale, if there is one only and it is a positive constant that is far from overflowing.
  std::optional<double> ordinaryScale() const;
  /// Dequantises other data in the same way.
  ir::Value apply(ir::Builder& builder, const ir::Value& bytes) const;
};

std::optional<Dequantized> asDequantized(const ir::Builder& builder, const ir::Value& value);
std::optional<double> ordinaryScale(const ir::Value& scale);
/// Whether both have one constant scale and zero point, and the same ones.
bool areAlike(const Dequantized& a, const Dequantized& b);

/// The value as a constant, if its node has only constant inputs.
ir::Value folded(const ir::Builder& builder, const ir::Value& value);

/// Convolutions, matrix products and average pools.
ir::Value multiplyIntegers(ir::Builder& builder, const ir::Node& node);
/// Operators that only pick elements, and so can come before a `dequantize`.
ir::Value moveIntegers(ir::Builder& builder, const ir::Node& node);
/// A `quantize` of values that come from integers.
ir::Value requantize(ir::Builder& builder, const ir::Node& node);

}  // namespace kiln::passes::integer
