#include "schedule/cpu/siblings.h"

#include "loop/concatenate.h"
#include "schedule/cpu/schedules.h"
#include "schedule/estimate.h"

namespace kiln::schedule::cpu {
namespace {

/// With more rows, threads share out the rows, and do better to keep to their own in each product.
constexpr int64_t kMaxSiblingRows = 256;

/// The input, if the group is a plain product with weights whose epilogue reads only constants.
ir::Value soleInputOf(const Plan& plan, const Group& group) {
  const auto contraction = schemeOf(group, plan.machine).contraction;
  if (!contraction || contraction->depth.size() != 1 || !contraction->left.guards.empty() ||
      countOf(contraction->rows).constant().value_or(0) > kMaxSiblingRows) {
    return nullptr;
  }
  ir::Value input = contraction->left.load->tensor;
  visit(group.body, [&](const ir::Scalar& node) {
    const bool readsOther =
        node->tensor && !node->tensor->constant && node->tensor != contraction->left.load->tensor;
    if (readsOther || node->kind == ir::ScalarNode::Kind::Bind) input = nullptr;
  });
  return input;
}

/// The rate at which one unit would take as long as the two launches' units do.
double jointRate(const Launch& first, const Launch& second) {
  const auto work = [](const Launch& launch) {
    return static_cast<double>(std::max<int64_t>(typical(launch.flops), 1));
  };
  return (work(first) + work(second)) / (work(first) / first.unitRate + work(second) / second.unitRate);
}

}  // namespace

bool areSiblings(const Plan& plan, const Group& earlier, const Group& later) {
  const ir::Value input = soleInputOf(plan, earlier);
  return input && input == soleInputOf(plan, later);
}

void mergeLastLaunches(Plan& plan) {
  Launch second = std::move(plan.launches.back());
  plan.launches.pop_back();
  Launch& first = plan.launches.back();
  first.kernel = concatenate(std::move(first.kernel), std::move(second.kernel));
  first.arguments.insert(first.arguments.end(), second.arguments.begin(), second.arguments.end());
  first.origins.insert(first.origins.end(), second.origins.begin(), second.origins.end());
  first.scratchBytes = sym::max(first.scratchBytes, second.scratchBytes);
  first.description += " beside " + second.description;
  first.unitRate = jointRate(first, second);
  first.flops += second.flops;
  first.bytes += second.bytes;
}

}  // namespace kiln::schedule::cpu
