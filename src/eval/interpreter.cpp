#include "eval/interpreter.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "eval/closure.h"
#include "eval/compute.h"
#include "eval/routine.h"
#include "ir/functions.h"
#include "ir/structure.h"
#include "ops/opaque.h"
#include "support/progress.h"

namespace kiln::eval {
namespace {

using Tensors = std::vector<Tensor>;
using Data = std::vector<Datum>;

bool isTrue(const Tensor& condition) { return condition.toIntegers().at(0) != 0; }
bool defines(const ir::Node& node, const sym::Expr& size) {
  return std::ranges::count(node.defines, size) > 0;
}

/// Gives each dimension that the node defines the size that its tensor has.
void bindSizes(const ir::Node& node, const ir::Values& values, const Data& data, Environment& environment) {
  for (size_t i = 0; i < values.size(); ++i) {
    const ir::Shape& shape = values[i]->type.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (defines(node, shape[axis])) environment.bind(shape[axis], data.at(i).tensor.shape().at(axis));
    }
  }
}

void require(const ir::Node& node, const Environment& environment) {
  ir::Requirement requirement = ir::requirementOf(node);
  if (environment.valueOf(requirement.slack) >= 0) return;
  for (sym::Expr& detail : requirement.details) detail = environment.valueOf(detail);
  throw InputError("node {} {}", quote(node.origin), ir::describe(requirement));
}

void readSizes(const ir::Node& node, Environment& environment) {
  const std::vector<int64_t> values = environment.tensor(node.inputs[0]).toIntegers();
  for (size_t i = 0; i < values.size(); ++i) {
    const auto [lowest, highest] = node.defines[i].asAtom()->range;
    if (values[i] < lowest || values[i] > highest) {
      throw InputError("node {} is given {} where it needs a value from {} to {}", quote(node.origin),
                       values[i], lowest, highest);
    }
    environment.bind(node.defines[i], values[i]);
  }
}

Tensor stack(const ir::Node& loop, const ir::Type& type, const Tensors& slices,
             const Environment& environment) {
  Tensor::Dims shape{std::ssize(slices)};
  for (size_t axis = 1; axis < type.shape.size(); ++axis) {
    if (!slices.empty()) {
      shape.push_back(slices.front().shape().at(axis - 1));
    } else {
      shape.push_back(defines(loop, type.shape[axis]) ? 0 : environment.valueOf(type.shape[axis]));
    }
  }
  Tensor stacked = Tensor::allocate(type.dtype, shape);
  for (size_t i = 0; i < slices.size(); ++i) {
    if (slices[i].shape() != slices.front().shape()) {
      throw InputError("node {} stacks results that change shape between trips: {} and {}",
                       quote(loop.origin), slices.front().typeString(), slices[i].typeString());
    }
    slices[i].copyTo(stacked.mutableData() + i * slices[i].byteCount());
  }
  return stacked;
}

/// A slice without variants stands for them itself.
Datum stackWithVariants(const ir::Node& loop, const ir::Type& type, const Data& slices,
                        const Environment& environment) {
  const auto stackOf = [&](size_t variant) {
    Tensors tensors;
    for (const Datum& slice : slices)
      tensors.push_back(variant < slice.variants.size() ? slice.variants[variant] : slice.tensor);
    return stack(loop, type, tensors, environment);
  };
  Datum stacked{stackOf(SIZE_MAX)};
  for (const Datum& slice : slices) {
    while (stacked.variants.size() < slice.variants.size())
      stacked.variants.push_back(stackOf(stacked.variants.size()));
  }
  return stacked;
}

Tensors runComposite(const ir::Node& node, Environment& environment) {
  ir::Builder builder;
  builder.setOrigin(node.origin);
  ir::Call call{node.inputs, node.attributes};
  ir::Values results = node.op->expand(builder, call);
  Tensors tensors;
  for (Datum& result : runBlock(builder.finish({}, std::move(results)), environment))
    tensors.push_back(std::move(result.tensor));
  return tensors;
}

/// For each node, the block's own values that nothing after it needs. One more entry holds the rest.
std::vector<ir::Values> deadAfter(const ir::Block& block) {
  std::unordered_map<ir::Value, size_t> lastUse;
  const auto use = [&](const ir::Value& value, size_t position) {
    if (const auto found = lastUse.find(value); found != lastUse.end()) found->second = position;
  };
  for (const ir::Value& parameter : block.parameters) lastUse[parameter] = 0;
  for (size_t i = 0; i < block.nodes.size(); ++i) {
    ir::forEachUse(block.nodes[i], [&](const ir::Value& value) { use(value, i); });
    for (const ir::Value& output : block.nodes[i].outputs) lastUse[output] = i;
  }
  for (const ir::Value& result : block.results) use(result, block.nodes.size());
  std::vector<ir::Values> dead(block.nodes.size() + 1);
  for (const auto& [value, position] : lastUse) dead[position].push_back(value);
  return dead;
}

Data dataOf(const ir::Values& values, const Environment& environment) {
  Data data;
  for (const ir::Value& value : values) data.push_back(environment.datum(value));
  return data;
}

/// Runs blocks on a stack of its own, so that deep calls need no deep native stack.
class Interpreter {
 public:
  Interpreter(const ir::Module& module, const Guide& guide) : module_(module), guide_(guide) {}

  Data run(const ir::Block& block, Environment& environment) {
    enter(block, environment);
    while (true) {
      Frame& frame = frames_.back();
      if (frame.position < frame.block->nodes.size()) {
        start(frame);
        continue;
      }
      Data results = dataOf(frame.block->results, *frame.environment);
      for (const ir::Value& value : frame.dead->back()) frame.environment->release(value);
      frames_.pop_back();
      if (frames_.empty()) return results;
      resume(frames_.back(), std::move(results));
    }
  }

 private:
  /// A block that is being run. Its current node may be waiting for the block above it.
  struct Frame {
    const ir::Block* block;
    Environment* environment;
    const std::vector<ir::Values>* dead;
    size_t position = 0;
    /// While the current node is a loop.
    int64_t trip = 0;
    std::vector<Data> slices;

    const ir::Node& node() const { return block->nodes[position]; }
  };

  void enter(const ir::Block& block, Environment& environment, Data arguments = {}) {
    for (size_t i = 0; i < arguments.size(); ++i)
      environment.bind(block.parameters[i], std::move(arguments[i]));
    std::vector<ir::Values>& dead = dead_[&block];
    if (dead.empty()) dead = deadAfter(block);
    frames_.push_back({&block, &environment, &dead});
  }

  void start(Frame& frame) {
    const ir::Node& node = frame.node();
    Environment& environment = *frame.environment;
    if (node.is(ir::kIf)) {
      enter(node.blocks[isTrue(environment.tensor(node.inputs[0])) ? 0 : 1], environment);
    } else if (node.is(ir::kRegion)) {
      enter(node.blocks[0], environment, dataOf(node.inputs, environment));
    } else if (node.is(ir::kLoop)) {
      frame.trip = 0;
      frame.slices.assign(node.outputs.size() - node.inputs.size(), {});
      continueLoop(frame, dataOf(node.inputs, environment));
    } else if (node.is(ir::kCall) || node.is(ir::kApply)) {
      checkDepth(node, std::ssize(calls_) + 1);
      Closure& callee = calls_.emplace_back(closureOf(node, environment, module_));
      enter(*callee.body, callee.environment);
    } else {
      finish(frame, runAtOnce(node, environment));
    }
  }

  Data runAtOnce(const ir::Node& node, Environment& environment) const {
    Data outputs;
    if (!isStructural(*node.op)) {
      for (Tensor& tensor : runNode(node, environment)) outputs.push_back({std::move(tensor)});
    } else if (node.is(ir::kClosure) || node.is(ir::kFunction)) {
      outputs.push_back({.function = std::make_shared<const Closure>(closureOf(node, environment, module_))});
      // Freeing a chain of function values recurses, and one this long is too deep to be applied anyway.
      checkDepth(node, outputs[0].function->depth);
    } else if (node.is(ir::kRequire)) {
      require(node, environment);
    } else if (node.is(ir::kReadSizes)) {
      readSizes(node, environment);
    } else {
      ensure(node.is(ir::kKill), "an operator has no meaning");
      for (const ir::Value& input : node.inputs) environment.release(input);
    }
    return outputs;
  }

  static void checkDepth(const ir::Node& node, int64_t depth) {
    if (depth <= ir::kMaxCallDepth) return;
    throw InputError("node {} {}", quote(node.origin), describeDepthLimit(node));
  }

  void resume(Frame& frame, Data results) {
    const ir::Node& node = frame.node();
    if (node.is(ir::kCall) || node.is(ir::kApply)) calls_.pop_back();
    if (!node.is(ir::kLoop)) {
      finish(frame, std::move(results));
      return;
    }
    const size_t carried = node.inputs.size();
    for (size_t i = 0; i < frame.slices.size(); ++i)
      frame.slices[i].push_back(std::move(results[carried + i]));
    results.resize(carried);
    ++frame.trip;
    continueLoop(frame, std::move(results));
  }

  void continueLoop(Frame& frame, Data state) {
    const ir::Node& node = frame.node();
    Environment& environment = *frame.environment;
    bindSizes(node, node.blocks[0].parameters, state, environment);
    const bool conditional = node.attributes.get<int64_t>("conditional", 0) != 0;
    if (frame.trip < environment.valueOf(sym::extentOf(node.defines[0])) &&
        (!conditional || isTrue(state[0].tensor))) {
      environment.bind(node.defines[0], frame.trip);
      enter(node.blocks[0], environment, std::move(state));
      return;
    }
    for (const Data& slices : std::exchange(frame.slices, {})) {
      state.push_back(stackWithVariants(node, node.outputs[state.size()]->type, slices, environment));
    }
    finish(frame, std::move(state));
  }

  void finish(Frame& frame, Data outputs) const {
    checkpoint();
    const ir::Node& node = frame.node();
    Environment& environment = *frame.environment;
    bindSizes(node, node.outputs, outputs, environment);
    if (guide_) guide_(node, environment, outputs);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const ir::Type& type = node.outputs[i]->type;
      ensure(type.function || outputs.at(i).tensor.shape() == environment.valuesOf(type.shape),
             "a result's shape is not that of its type");
      environment.bind(node.outputs[i], std::move(outputs[i]));
    }
    for (const ir::Value& value : (*frame.dead)[frame.position++]) environment.release(value);
  }

  const ir::Module& module_;
  const Guide& guide_;
  std::deque<Frame> frames_;
  /// The calls that are under way, each with its own environment.
  std::deque<Closure> calls_;
  std::unordered_map<const ir::Block*, std::vector<ir::Values>> dead_;
};

}  // namespace

Tensors runNode(const ir::Node& node, Environment& environment) {
  if (node.op->compute != nullptr) {
    const ir::Compute compute = ir::computeOf(node);
    const std::optional<Tensor> view = viewOf(compute, environment);
    return {view ? *view : materialize(compute, environment)};
  }
  if (node.is(ops::kOpaque)) {
    ops::UnsupportedOperators unsupported;
    unsupported.add(node);
    unsupported.refuse("the evaluator cannot run it; compile it for the onnxruntime back end");
  }
  if (node.op->routine != nullptr) return runRoutine(node, environment);
  ensure(node.op->expand != nullptr, "an operator has no definition");
  return runComposite(node, environment);
}

Data runBlock(const ir::Block& block, Environment& environment, const ir::Module& module,
              const Guide& guide) {
  return Interpreter(module, guide).run(block, environment);
}

}  // namespace kiln::eval
