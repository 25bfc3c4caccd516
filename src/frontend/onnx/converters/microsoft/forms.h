#pragma once

#include "frontend/onnx/operators.h"

// What the converters of com.microsoft share.

namespace kiln::frontend::onnx::microsoft {

/// These operators gain inputs and attributes without a new version. So this refuses a node that has more
/// than `inputs`, or an attribute that is not listed.
Converter taking(size_t inputs, std::vector<std::string_view> attributes, Converter converter);

/// Throws UnsupportedForm if one of these attributes is not 0.
void refuseFlags(const Context& context, std::initializer_list<std::string_view> names);

/// A required attribute.
int64_t positive(const Context& context, std::string_view name);

/// `x` in float32 if it has 16 bits. Null stays null.
ir::Value inWorkingType(const Context& context, const ir::Value& x);

/// `x` plus an input, in the dtype of `x`, or `x` if that is omitted.
ir::Value plusInput(const Context& context, const ir::Value& x, size_t slot);

/// The zero point may be null.
struct ByteFactor {
  ir::Value data;
  ir::Value scale;
  ir::Value zero;
};
/// Their matrix product, in float32.
ir::Value productOfBytes(const Context& context, const ByteFactor& a, const ByteFactor& b);

}  // namespace kiln::frontend::onnx::microsoft
