#include "frontend/onnx/converters/microsoft/forms.h"

#include <algorithm>

#include "ops/elementwise/elementwise.h"
#include "ops/movement/movement.h"

namespace kiln::frontend::onnx::microsoft {

Converter taking(size_t inputs, std::vector<std::string_view> attributes, Converter converter) {
  return [inputs, attributes = std::move(attributes), converter = std::move(converter)](Context& context) {
    for (size_t slot = inputs; slot < context.data().size(); ++slot) {
      if (context.has(slot)) throw UnsupportedForm(fmt::format("input {}", slot));
    }
    for (const auto& [name, value] : context.attributes()) {
      if (std::ranges::count(attributes, name) == 0)
        throw UnsupportedForm(fmt::format("the attribute {}", quote(name)));
    }
    return converter(context);
  };
}

void refuseFlags(const Context& context, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (context.flag(name)) throw UnsupportedForm(fmt::format("{} = {}", name, context.integer(name)));
  }
}

int64_t positive(const Context& context, std::string_view name) {
  const int64_t value = context.integer(name);
  if (value < 1 || value > INT32_MAX)
    throw ModelError("needs a {} between 1 and {}, not {}", name, INT32_MAX, value);
  return value;
}

ir::Value inWorkingType(const Context& context, const ir::Value& x) {
  return x ? ops::cast(context.builder, x, ops::workingType(x->type.dtype)) : x;
}

ir::Value plusInput(const Context& context, const ir::Value& x, size_t slot) {
  if (!context.has(slot)) return x;
  return ops::add(context.builder, x, ops::cast(context.builder, context[slot], x->type.dtype));
}

ir::Value productOfBytes(const Context& context, const ByteFactor& a, const ByteFactor& b) {
  ir::Builder& builder = context.builder;
  const auto scaleOf = [&](const ByteFactor& x) {
    return ops::cast(builder,
                     x.scale->type.elementCount() == 1 ? ops::reshape(builder, x.scale, {}) : x.scale,
                     DType::F32);
  };
  const ir::Value sums =
      ops::cast(builder, context.convertAs("MatMulInteger", {a.data, b.data, a.zero, b.zero})[0], DType::F32);
  return ops::mul(builder, sums, builder.add(ops::kMul, {scaleOf(a), scaleOf(b)}));
}

}  // namespace kiln::frontend::onnx::microsoft
