#include "ir/control_flow.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/movement.h"
#include "passes/common/clone.h"
#include "passes/gradients/differentiator.h"
#include "sym/bounds.h"

namespace kiln::passes::reverse_mode {
namespace {

using namespace ir;

Value entryOf(Builder& builder, const Value& stack, const sym::Expr& trip) {
  const Shape& shape = stack->type.shape;
  return ops::reshape(builder, ops::sliceAxis(builder, stack, 0, trip, 1), {shape.begin() + 1, shape.end()});
}

Values parametersLike(const Values& values) {
  Values parameters;
  for (const Value& value : values) parameters.push_back(makeValue(value->type));
  return parameters;
}

/// The active values that a loop's body takes from around it.
Values capturedBy(const Node& loop, const Active& active) {
  Values captured = capturesOf(loop.blocks[0]).values;
  std::erase_if(captured, [&](const Value& value) { return !active.contains(value); });
  return captured;
}

/// Runs the loop again, and gives the value that each of its variables had at the start of each trip.
Values recordTrips(Builder& builder, const Module& module, const Node& loop) {
  const Block& original = loop.blocks[0];
  const size_t variables = loop.inputs.size();
  for (size_t i = 0; i < variables; ++i) {
    if (original.parameters[i]->type != loop.inputs[i]->type) {
      refuse(loop, "a value that it carries may change its shape from trip to trip");
    }
  }
  if (variables == 0) return {};
  const sym::Expr trip = sym::index("trip", sym::extentOf(loop.defines[0]));
  const Values parameters = parametersLike(loop.inputs);
  Builder body(&builder);
  Values results = inlineBlock(body, module, original, parameters, {{loop.defines[0], trip}});
  results.resize(variables);
  for (size_t i = 0; i < variables; ++i) results[i] = withShape(body, results[i], parameters[i]->type.shape);
  results.insert(results.end(), parameters.begin(), parameters.end());
  const bool conditional = loop.attributes.get<int64_t>("conditional", 0) != 0;
  const Values outputs = addLoop(builder, trip, loop.inputs, body.finish(parameters, results), conditional);
  return {outputs.begin() + std::ssize(parameters), outputs.end()};
}

/// The loop that goes back through the trips. It carries the gradients of some of the forward loop's
/// variables, and the sums of those of the captured values.
class ReverseLoop {
 public:
  ReverseLoop(Builder& outer, const Node& loop, const Values& history, const Values& seeds,
              std::vector<bool> carries)
      : outer_(outer),
        loop_(loop),
        seeds_(seeds),
        carries_(std::move(carries)),
        body_(&outer),
        index_(sym::index("back", history.empty() ? extentOf(loop.defines[0]) : history[0]->type.shape[0])) {
    for (size_t i = 0; i < history.size(); ++i) {
      state_.push_back(withShape(body_, entryOf(body_, history[i], trip()), loop.inputs[i]->type.shape));
    }
  }

  /// Returns which variables turn out to need a gradient. If those are more than it carries, it is no use.
  std::vector<bool> differentiateTrip(Differentiator& differentiator, const Values& captured) {
    Values seeds(seeds_.size());
    for (size_t i = 0; i < seeds.size(); ++i) {
      if (i >= state_.size()) {
        if (seeds_[i]) seeds[i] = entryOf(body_, seeds_[i], trip());
      } else if (carries_[i]) {
        seeds[i] = parameters_.emplace_back(makeValue(state_[i]->type));
      }
    }
    Builder steps(&body_);
    const Values results =
        inlineBlock(steps, differentiator.module(), loop_.blocks[0], state_, {{loop_.defines[0], trip()}});
    sources_ = state_;
    sources_.insert(sources_.end(), captured.begin(), captured.end());
    gradients_ = differentiator.backpropagate(body_, steps.finish({}, results), seeds, sources_);
    std::vector<bool> needed = carries_;
    for (size_t i = 0; i < needed.size(); ++i) needed[i] = needed[i] || gradients_[i] != nullptr;
    return needed;
  }

  Contributions finish() {
    Values owners;
    Values initial;
    Values results;
    for (size_t i = 0; i < sources_.size(); ++i) {
      const Type& type = sources_[i]->type;
      if (i < state_.size() && carries_[i]) {
        owners.push_back(loop_.inputs[i]);
        initial.push_back(orZeros(outer_, seeds_[i], type));
        results.push_back(orZeros(body_, gradients_[i], type));
      } else if (gradients_[i]) {
        owners.push_back(sources_[i]);
        initial.push_back(orZeros(outer_, nullptr, type));
        results.push_back(ops::add(body_, parameters_.emplace_back(makeValue(type)), gradients_[i]));
      }
    }
    if (owners.empty()) return {};
    return {owners, addLoop(outer_, index_, initial, body_.finish(parameters_, results))};
  }

 private:
  /// The forward loop's index.
  sym::Expr trip() const { return sym::extentOf(index_) - 1 - index_; }

  Builder& outer_;
  const Node& loop_;
  const Values& seeds_;
  std::vector<bool> carries_;
  Builder body_;
  sym::Expr index_;
  Values state_;
  Values parameters_;
  Values sources_;
  Values gradients_;
};

}  // namespace

Contributions throughLoop(Differentiator& differentiator, Builder& builder, const Node& node,
                          const Values& seeds, const Active& active) {
  if (sym::provesAtMost(sym::extentOf(node.defines[0]), 0)) {
    // No trip runs, so there is no history to read, and the variables pass through.
    Values gradients(node.inputs.size());
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (seeds[i]) gradients[i] = withShape(builder, seeds[i], node.inputs[i]->type.shape);
    }
    return {node.inputs, gradients};
  }
  const Values history = recordTrips(builder, differentiator.module(), node);
  std::vector<bool> carries;
  for (size_t i = 0; i < node.inputs.size(); ++i) carries.push_back(seeds[i] != nullptr);
  while (true) {
    ReverseLoop reverse(builder, node, history, seeds, carries);
    std::vector<bool> needed = reverse.differentiateTrip(differentiator, capturedBy(node, active));
    if (needed == carries) return reverse.finish();
    carries = std::move(needed);
  }
}

}  // namespace kiln::passes::reverse_mode
