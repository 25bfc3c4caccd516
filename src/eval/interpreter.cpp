#include "eval/interpreter.h"

#include <algorithm>

#include "eval/compute.h"
#include "eval/routine.h"
#include "ir/builder.h"
#include "ir/structure.h"

namespace kiln::eval {
namespace {

using Tensors = std::vector<Tensor>;

bool isTrue(const Tensor& condition) { return condition.toIntegers().at(0) != 0; }
bool defines(const ir::Node& node, const sym::Expr& size) {
  return std::ranges::count(node.defines, size) > 0;
}

/// Gives each dimension that the node defines the size that its tensor has.
void bindSizes(const ir::Node& node, const ir::Values& values, const Tensors& tensors,
               Environment& environment) {
  for (size_t i = 0; i < values.size(); ++i) {
    const ir::Shape& shape = values[i]->type.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (defines(node, shape[axis])) environment.bind(shape[axis], tensors.at(i).shape().at(axis));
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

Tensors runIf(const ir::Node& node, Environment& environment) {
  Tensors results = runBlock(node.blocks[isTrue(environment.tensor(node.inputs[0])) ? 0 : 1], environment);
  bindSizes(node, node.outputs, results, environment);
  return results;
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

Tensors runLoop(const ir::Node& node, Environment& environment) {
  const ir::Block& body = node.blocks[0];
  const bool conditional = node.attributes.get<int64_t>("conditional", 0) != 0;
  const size_t carried = node.inputs.size();
  Tensors state;
  for (const ir::Value& input : node.inputs) state.push_back(environment.tensor(input));
  std::vector<Tensors> slices(node.outputs.size() - carried);

  const int64_t trips = environment.valueOf(sym::extentOf(node.defines[0]));
  for (int64_t trip = 0; trip < trips && (!conditional || isTrue(state[0])); ++trip) {
    environment.bind(node.defines[0], trip);
    bindSizes(node, body.parameters, state, environment);
    for (size_t i = 0; i < carried; ++i) environment.bind(body.parameters[i], std::move(state[i]));
    state = runBlock(body, environment);
    for (size_t i = 0; i < slices.size(); ++i) slices[i].push_back(std::move(state[carried + i]));
    state.resize(carried);
  }
  bindSizes(node, body.parameters, state, environment);
  for (size_t i = 0; i < slices.size(); ++i) {
    state.push_back(stack(node, node.outputs[carried + i]->type, slices[i], environment));
  }
  bindSizes(node, node.outputs, state, environment);
  return state;
}

Tensors runComposite(const ir::Node& node, Environment& environment) {
  ir::Builder builder;
  builder.setOrigin(node.origin);
  ir::Call call{node.inputs, node.attributes};
  ir::Values results = node.op->expand(builder, call);
  return runBlock(builder.finish({}, std::move(results)), environment);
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

}  // namespace

Tensors runNode(const ir::Node& node, Environment& environment) {
  if (node.op->compute != nullptr) {
    const ir::Compute compute = ir::computeOf(node);
    const std::optional<Tensor> view = viewOf(compute, environment);
    return {view ? *view : materialize(compute, environment)};
  }
  if (node.op->routine != nullptr) return runRoutine(node, environment);
  if (node.op->expand != nullptr) return runComposite(node, environment);
  if (node.is(ir::kIf)) return runIf(node, environment);
  if (node.is(ir::kLoop)) return runLoop(node, environment);
  if (node.is(ir::kRequire)) {
    require(node, environment);
  } else {
    ensure(node.is(ir::kReadSizes), "an operator has no meaning");
    readSizes(node, environment);
  }
  return {};
}

Tensors runBlock(const ir::Block& block, Environment& environment) {
  const std::vector<ir::Values> dead = deadAfter(block);
  for (size_t i = 0; i < block.nodes.size(); ++i) {
    const ir::Node& node = block.nodes[i];
    Tensors outputs = runNode(node, environment);
    for (size_t k = 0; k < node.outputs.size(); ++k) {
      ensure(outputs.at(k).shape() == environment.valuesOf(node.outputs[k]->type.shape),
             "a result's shape is not that of its type");
      environment.bind(node.outputs[k], std::move(outputs[k]));
    }
    for (const ir::Value& value : dead[i]) environment.release(value);
  }
  Tensors results;
  for (const ir::Value& result : block.results) results.push_back(environment.tensor(result));
  for (const ir::Value& value : dead.back()) environment.release(value);
  return results;
}

}  // namespace kiln::eval
