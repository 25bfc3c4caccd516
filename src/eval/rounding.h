#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/module.h"

// Two right ways to compute a model may differ by far more than float32's rounding: a 16-bit float may be
// rounded or kept wide, and a value near a tie may be quantised either way. How far that carries depends on
// the model and its inputs, so it is measured. Beside each value the evaluator computes two variants, in
// which every 16-bit result is one step off and every near tie falls up in one and down in the other.

namespace kiln::eval {

struct Estimate {
  Tensor value;
  /// None if no coarse rounding has touched it.
  std::vector<Tensor> variants;
};

/// Shown the inputs, with no node, and then each value that depends on them, each time that it is computed.
/// If it gives a tensor, the evaluation goes on from that one, and the variants start afresh. It has the
/// value's shape, and its dtype unless both are floats.
using Corrector =
    std::function<std::optional<Tensor>(const ir::Node* node, const ir::Value& value, const Estimate&)>;

/// Float32 results that are to vary as if they had a 16-bit dtype.
struct Coarseness {
  std::optional<DType> everywhere;
  std::optional<DType> ofProducts;
};

/// Like `evaluate`. Roundings inside an operator that is defined by others are seen only once it is expanded.
std::vector<Estimate> estimate(const ir::Module& module, const std::map<std::string, Tensor>& inputs,
                               Coarseness assumed = {}, const Corrector& correct = {});

constexpr bool isNarrowFloat(DType type) { return type == DType::F16 || type == DType::BF16; }

/// The dtype with the fewest digits among the module's 16-bit results, if it has any.
std::optional<DType> narrowestFloat(const ir::Module& module);
/// For each output, whether a sum of products of floats may lead to it.
std::vector<bool> followFromProducts(const ir::Module& module);
/// Whether it has 16-bit floats, or rounds to whole numbers.
bool roundsCoarsely(const ir::Module& module);

}  // namespace kiln::eval
