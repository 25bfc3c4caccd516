#pragma once

#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "eval/evaluate.h"
#include "ir/builder.h"
#include "ir/verifier.h"

// For tests that build small graphs and evaluate them.

namespace kiln::test {

using Dims = Tensor::Dims;
using Reals = std::vector<double>;

inline Tensor floats(const Dims& shape, const Reals& values, DType dtype = DType::F32) {
  return Tensor::fromFloats(dtype, shape, values);
}

inline Tensor integers(const Dims& shape, const std::vector<int64_t>& values, DType dtype = DType::I64) {
  return Tensor::fromIntegers(dtype, shape, values);
}

/// first, first + 1, ... in row-major order.
inline Tensor counting(const Dims& shape, double first = 0) {
  Reals values(Tensor(DType::F32, shape, nullptr, nullptr).elementCount());
  for (double& value : values) value = first++;
  return floats(shape, values);
}

/// Multiples of 1/16 in [-1, 1], whose products and short sums are exact.
inline Tensor noise(const Dims& shape, unsigned seed = 1, DType dtype = DType::F32) {
  std::mt19937 random(seed);
  Reals values(Tensor(dtype, shape, nullptr, nullptr).elementCount());
  for (double& value : values) value = static_cast<double>(random() % 33) / 16 - 1;
  return floats(shape, values, dtype);
}

/// Floats match to within `tolerance` times their size, or times 1 if they are smaller. NaN matches NaN.
inline testing::AssertionResult matches(const Tensor& actual, const Tensor& expected,
                                        double tolerance = 1e-6) {
  const auto isClose = [&](double a, double b) {
    if (!std::isfinite(b)) return a == b || (std::isnan(a) && std::isnan(b));
    return std::abs(a - b) <= tolerance * std::max(1.0, std::abs(b));
  };
  if (actual.typeString() == expected.typeString() &&
      (isFloat(actual.dtype()) ? std::ranges::equal(actual.toFloats(), expected.toFloats(), isClose)
                               : actual.toIntegers() == expected.toIntegers())) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << actual.typeString() << testing::PrintToString(actual.toFloats())
                                     << " is not " << expected.typeString()
                                     << testing::PrintToString(expected.toFloats());
}

/// The message of the `Failure` that `action` throws.
template <typename Failure, typename Action>
std::string messageOf(Action action) {
  try {
    action();
  } catch (const Failure& failure) {
    return failure.what();
  }
  return "nothing was thrown";
}

/// A builder that remembers its inputs and what to feed them.
class Graph : public ir::Builder {
 public:
  /// The inputs are named a, b, c and so on.
  ir::Value input(const Tensor& tensor, ir::Shape shape) {
    const std::string name(1, static_cast<char>('a' + inputs_.size()));
    feeds_[name] = tensor;
    return inputs_.emplace_back(ir::makeValue({tensor.dtype(), std::move(shape)}, name));
  }
  ir::Value input(const Tensor& tensor) {
    return input(tensor, {tensor.shape().begin(), tensor.shape().end()});
  }

  /// An input each of whose sizes is a new symbol.
  ir::Value dynamicInput(const Tensor& tensor) {
    ir::Shape shape;
    while (shape.size() < tensor.shape().size()) shape.push_back(sym::size("n"));
    return input(tensor, shape);
  }

  /// A verified module of the nodes so far. More can be added afterwards.
  ir::Module module(const ir::Values& results) {
    ir::Module module{finish(inputs_, results), std::vector<std::string>(results.size(), "out")};
    for (const ir::Node& node : module.main.nodes) append(node);
    ir::verify(module);
    return module;
  }

  Tensor run(const ir::Value& result) { return eval::evaluate(module({result}), feeds_).at(0); }
  const std::map<std::string, Tensor>& feeds() const { return feeds_; }

 private:
  ir::Values inputs_;
  std::map<std::string, Tensor> feeds_;
};

/// A fixture that is a Graph.
class GraphTest : public testing::Test, public Graph {
 protected:
  testing::AssertionResult gives(const ir::Value& result, const Tensor& expected, double tolerance = 1e-6) {
    return matches(run(result), expected, tolerance);
  }
  std::string runError(const ir::Value& result) {
    return messageOf<InputError>([&] { run(result); });
  }
};

}  // namespace kiln::test

#define EXPECT_MODEL_ERROR(call, text) \
  EXPECT_THAT(::kiln::test::messageOf<::kiln::ModelError>([&] { call; }), testing::HasSubstr(text))
