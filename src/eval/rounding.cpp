#include "eval/rounding.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <unordered_set>

#include "eval/compute.h"
#include "eval/interpreter.h"
#include "ir/functions.h"
#include "ir/structure.h"
#include "support/element.h"

namespace kiln::eval {
namespace {

constexpr size_t kVariants = 2;
/// A value counts as near a tie within this much of a step, plus this share of itself. That is several times
/// what a float32 sum is off by.
constexpr double kNearTie = 1e-3;
constexpr double kNearTieShare = 1e-5;

/// One step of a float is at most this share of it, and more than half as much.
double stepShare(DType narrow) { return narrow == DType::BF16 ? 0x1p-7 : 0x1p-10; }

bool isRound(const ir::Scalar& scalar) {
  return scalar->kind == ir::ScalarNode::Kind::Apply && scalar->op == ir::Arithmetic::Round;
}

bool isSumOfFloatProducts(const ir::Scalar& scalar) {
  using enum ir::ScalarNode::Kind;
  if (scalar->kind != Reduce || scalar->op != ir::Arithmetic::Add || !isFloat(scalar.dtype())) return false;
  return scalar->operands[0]->kind == Apply && scalar->operands[0]->op == ir::Arithmetic::Mul;
}

bool mayBeInexact(const ir::Scalar& scalar) {
  using enum ir::Arithmetic;
  using enum ir::ScalarNode::Kind;
  if (!isFloat(scalar.dtype())) return false;
  if (scalar->kind == Cast) return isNarrowFloat(scalar.dtype());
  constexpr std::array kExact{Neg, Abs, Floor, Ceil, Round, Min, Max, Select};
  return (scalar->kind == Apply || scalar->kind == Reduce) && std::ranges::count(kExact, scalar->op) == 0;
}

bool hasPart(const ir::Node& node, bool (*isSought)(const ir::Scalar&)) {
  if (node.op->compute == nullptr) return false;
  bool found = false;
  ir::visit(ir::computeOf(node).body, [&](const ir::Scalar& part) { found = found || isSought(part); });
  return found;
}

/// Runs a node whose near ties all fall to one side: up for a `direction` of 1, and down for -1.
Tensor runLeaning(const ir::Node& node, const Environment& environment, double direction) {
  ir::Compute compute = ir::computeOf(node);
  compute.body = ir::transform(compute.body, [&](const ir::Scalar& part) {
    if (!isRound(part)) return part;
    const ir::Scalar& operand = part->operands[0];
    const bool isFromNarrow = isNarrowFloat(node.inputs.at(0)->type.dtype);
    const double share = isFromNarrow ? stepShare(node.inputs[0]->type.dtype) : kNearTieShare;
    const ir::Scalar margin = ir::apply(ir::Arithmetic::Abs, {operand}) * share + kNearTie;
    // The cap keeps an infinity from meeting its opposite, and a large whole number in its place.
    const ir::Scalar capped = ir::min(margin, ir::constant(operand.dtype(), 0.25));
    return ir::apply(ir::Arithmetic::Round, {operand + capped * direction});
  });
  return materialize(compute, environment);
}

Tensor converted(const Tensor& tensor, DType dtype) {
  return tensor.dtype() == dtype ? tensor : Tensor::fromFloats(dtype, tensor.shape(), tensor.toFloats());
}

class Estimator {
 public:
  Estimator(Coarseness assumed, const Corrector& correct) : assumed_(assumed), correct_(correct) {}

  void follow(const ir::Node& node, const Environment& environment, std::vector<Datum>& outputs) {
    if (!ir::isStructural(*node.op)) {
      if (std::ranges::all_of(node.inputs, [&](const ir::Value& input) { return isFixed(input); })) {
        fixed_.insert(node.outputs.begin(), node.outputs.end());
        return;
      }
      carryVariants(node, environment, outputs);
      const bool isInexact = node.op->compute == nullptr || hasPart(node, mayBeInexact);
      const bool isCoarseProduct = assumed_.ofProducts && hasPart(node, isSumOfFloatProducts);
      for (Datum& output : outputs) {
        if (isInexact) moveOneStep(output, isCoarseProduct ? assumed_.ofProducts : assumed_.everywhere);
      }
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) correct(&node, node.outputs[i], outputs[i]);
  }

  void correct(const ir::Node* node, const ir::Value& value, Datum& datum) {
    if (!correct_ || value->type.function) return;
    const std::optional<Tensor> given = correct_(node, value, {datum.tensor, datum.variants});
    if (!given) return;
    datum = {converted(*given, value->type.dtype)};
    const bool mayBeRoundedNext = assumed_.everywhere && given->dtype() == DType::F32;
    const bool hasBeenRounded =
        given->dtype() != value->type.dtype && given->toFloats() != datum.tensor.toFloats();
    if (mayBeRoundedNext || hasBeenRounded) moveOneStep(datum, assumed_.everywhere);
  }

 private:
  /// The compiler folds what follows from constants with this same evaluator.
  bool isFixed(const ir::Value& value) const { return value->constant || fixed_.contains(value); }

  /// Runs the node again for each variant, unless that could change nothing.
  static void carryVariants(const ir::Node& node, const Environment& environment,
                            std::vector<Datum>& outputs) {
    const bool leans = hasPart(node, isRound);
    const auto varies = [&](const ir::Value& input) { return !environment.datum(input).variants.empty(); };
    if (!leans && std::ranges::none_of(node.inputs, varies)) return;
    for (size_t variant = 0; variant < kVariants; ++variant) {
      Environment varied = environment.symbolsOnly();
      for (const ir::Value& input : node.inputs) {
        const Datum datum = environment.datum(input);
        varied.bind(input, datum.variants.empty() ? datum.tensor : datum.variants[variant]);
      }
      std::vector<Tensor> results;
      try {
        results =
            leans ? std::vector{runLeaning(node, varied, variant == 0 ? 1 : -1)} : runNode(node, varied);
      } catch (const InputError&) {
        results.clear();  // An index has left its range in this variant alone.
      }
      for (size_t i = 0; i < outputs.size(); ++i) {
        const bool fits = i < results.size() && results[i].shape() == outputs[i].tensor.shape();
        outputs[i].variants.push_back(fits ? results[i] : outputs[i].tensor);
      }
    }
  }

  /// Each element goes up in one variant and down in the other, at random.
  void moveOneStep(Datum& datum, std::optional<DType> assumed) {
    const DType dtype = datum.tensor.dtype();
    if (!isNarrowFloat(dtype) && !(dtype == DType::F32 && assumed)) return;
    const DType narrow = isNarrowFloat(dtype) ? dtype : *assumed;
    const double share = stepShare(narrow);
    const double smallestStep = narrow == DType::F16 ? 0x1p-24 : 0;
    datum.variants.resize(kVariants, datum.tensor);
    const uint64_t seed = seeds_++;
    for (size_t variant = 0; variant < kVariants; ++variant) {
      std::mt19937_64 random(seed);
      std::vector<double> values = datum.variants[variant].toFloats();
      uint64_t signs = 0;
      for (size_t i = 0; i < values.size(); ++i, signs >>= 1) {
        if (i % 64 == 0) signs = random();
        if (values[i] == 0) continue;
        const double step = std::max(std::abs(values[i]) * share, smallestStep);
        const double moved = roundTo(dtype, (signs & 1) == variant ? values[i] + step : values[i] - step);
        if (std::isfinite(moved)) values[i] = moved;
      }
      datum.variants[variant] = Tensor::fromFloats(dtype, datum.tensor.shape(), values);
    }
  }

  Coarseness assumed_;
  const Corrector& correct_;
  std::unordered_set<ir::Value> fixed_;
  uint64_t seeds_ = 0;
};

}  // namespace

std::vector<Estimate> estimate(const ir::Module& module, const std::map<std::string, Tensor>& inputs,
                               Coarseness assumed, const Corrector& correct) {
  requireTensorPorts(module);
  Environment environment = bindInputs(module, inputs);
  Estimator estimator(assumed, correct);
  for (const ir::Value& input : module.inputs()) {
    Datum datum = environment.datum(input);
    estimator.correct(nullptr, input, datum);
    environment.bind(input, std::move(datum));
  }
  std::vector<Estimate> outputs;
  for (Datum& result :
       runBlock(module.main, environment, module, std::bind_front(&Estimator::follow, &estimator)))
    outputs.push_back({std::move(result.tensor), std::move(result.variants)});
  return outputs;
}

std::optional<DType> narrowestFloat(const ir::Module& module) {
  std::optional<DType> narrowest;
  forEachNode(module, [&](const ir::Node& node) {
    for (const ir::Value& output : node.outputs) {
      const bool isWeights = std::ranges::all_of(
          node.inputs, [](const ir::Value& input) { return input->constant.has_value(); });
      if (!isWeights && isNarrowFloat(output->type.dtype) && narrowest != DType::BF16)
        narrowest = output->type.dtype;
    }
  });
  return narrowest;
}

std::vector<bool> followFromProducts(const ir::Module& module) {
  std::unordered_set<ir::Value> following;
  for (const ir::Node& node : module.main.nodes) {
    // Blocks, functions and expansions are not looked into.
    bool follows =
        ir::isStructural(*node.op) || node.op->expand != nullptr || hasPart(node, isSumOfFloatProducts);
    for (const ir::Value& input : node.inputs) follows = follows || following.contains(input);
    if (follows) following.insert(node.outputs.begin(), node.outputs.end());
  }
  std::vector<bool> outputs;
  for (const ir::Value& result : module.main.results) outputs.push_back(following.contains(result));
  return outputs;
}

bool roundsCoarsely(const ir::Module& module) {
  bool rounds = narrowestFloat(module).has_value();
  forEachNode(module, [&](const ir::Node& node) { rounds = rounds || hasPart(node, isRound); });
  return rounds;
}

}  // namespace kiln::eval
