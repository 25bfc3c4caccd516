#include <algorithm>

#include "ir/functions.h"
#include "ir/structure.h"
#include "passes/common/clone.h"
#include "passes/gradients/differentiator.h"

// The gradient of a function is a function of its parameters and the gradients of its results.

namespace kiln::passes::reverse_mode {

using namespace ir;

Contributions Differentiator::throughCall(Builder& builder, const Node& node, const Values& seeds,
                                          const Active& active) {
  Request request{calleeOf(node), {}, {}};
  auto& [callee, wanted, seeded] = request;
  Values sources;
  for (const Value& input : node.inputs) {
    wanted.push_back(active.contains(input));
    if (wanted.back()) sources.push_back(input);
  }
  Values arguments = node.inputs;
  for (const Value& seed : seeds) {
    seeded.push_back(seed != nullptr);
    if (seed) arguments.push_back(seed);
  }
  if (!declared_.contains(request)) declared_[request] = declareGradient(request);
  const std::string& name = declared_.at(request);
  return {sources,
          addCall(builder, name, module_.functions.at(name).signature, arguments, givenSizesOf(node))};
}

/// The body comes later, since it may call itself.
std::string Differentiator::declareGradient(const Request& request) {
  const auto& [callee, wanted, seeded] = request;
  Function forward = cloneFunction(module_, module_.functions.at(callee));
  const Signature& given = forward.signature;
  Pending pending{unusedFunctionName(module_, "grad_" + callee), std::move(forward.body)};
  Function gradient{.signature = {given.sizes, given.parameters}, .body = {pending.forward.parameters}};
  Signature& signature = gradient.signature;

  sym::Substitution resultSizes;
  for (const sym::Expr& size : given.resultSizes) resultSizes[size] = symbolLike(size);
  for (size_t i = 0; i < seeded.size(); ++i) {
    pending.seeds.push_back(seeded[i] ? makeValue(substitute(given.results[i], resultSizes)) : nullptr);
    if (!seeded[i]) continue;
    gradient.body.parameters.push_back(pending.seeds.back());
    signature.parameters.push_back(pending.seeds.back()->type);
  }
  for (const sym::Expr& size : sizesOf(gradient.body.parameters)) {
    if (std::ranges::count(signature.sizes, size) == 0) signature.sizes.push_back(size);
  }
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (!wanted[i]) continue;
    pending.sources.push_back(pending.forward.parameters[i]);
    signature.results.push_back(given.parameters[i]);
  }
  module_.functions[pending.name] = std::move(gradient);
  return pending_.emplace_back(std::move(pending)).name;
}

void Differentiator::finishFunctions() {
  for (; !pending_.empty(); pending_.pop_front()) {
    const Pending& pending = pending_.front();
    Builder builder;
    Values results = backpropagate(builder, pending.forward, pending.seeds, pending.sources);
    for (size_t i = 0; i < results.size(); ++i) {
      results[i] = orZeros(builder, results[i], pending.sources[i]->type);
    }
    Block& body = module_.functions.at(pending.name).body;
    body = builder.finish(body.parameters, std::move(results));
  }
}

}  // namespace kiln::passes::reverse_mode
