#include "ops/table.h"

#include <algorithm>
#include <array>

#include "support/spelling.h"

namespace kiln::ops {

// clang-format off
extern const Family
    kArithmetic, kActivations, kSpecialFunctions, kDeterminants, kMatrixProducts, kSignalSteps,
    kFourierSteps, kLosses, kResizes, kRotations,
    kCompactions, kGathers, kScatters, kSorts, kNormalizations, kJoins,
    kMovements, kPaddings, kViews, kOpaqueNodes, kPackedBlocks, kPackedWeights, kQuantizations,
    kReductions, kScans, kRegionPoolings, kResizeSteps, kSuppressions, kWarps,
    kConvolutions, kTransposedConvolutions, kNeighbourSums, kPoolings, kAttentions,
    kRandomNumbers, kGradientMarks;

std::span<const Family* const> allFamilies() {
  static constexpr std::array kAll{
      &kArithmetic, &kActivations, &kSpecialFunctions, &kDeterminants, &kMatrixProducts, &kSignalSteps,
      &kFourierSteps, &kLosses, &kResizes, &kRotations,
      &kCompactions, &kGathers, &kScatters, &kSorts, &kNormalizations, &kJoins,
      &kMovements, &kPaddings, &kViews, &kOpaqueNodes, &kPackedBlocks, &kPackedWeights, &kQuantizations,
      &kReductions, &kScans, &kRegionPoolings, &kResizeSteps, &kSuppressions, &kWarps,
      &kConvolutions, &kTransposedConvolutions, &kNeighbourSums, &kPoolings, &kAttentions,
      &kRandomNumbers, &kGradientMarks,
  };
  return kAll;
}
// clang-format on

std::span<const ir::Op* const> allOperators() {
  static const auto kAll = [] {
    std::vector<const ir::Op*> all;
    for (const Family* family : allFamilies())
      all.insert(all.end(), family->operators.begin(), family->operators.end());
    return all;
  }();
  return kAll;
}

const ir::Op* findOperator(std::string_view name) {
  const auto found = std::ranges::find(allOperators(), name, &ir::Op::name);
  return found == allOperators().end() ? nullptr : *found;
}

const ir::Op& operatorNamed(std::string_view name) {
  if (const ir::Op* op = findOperator(name)) return *op;
  std::vector<std::string_view> names;
  for (const ir::Op* op : allOperators()) names.push_back(op->name);
  throw InputError("no operator is called {}{}", quote(name), suggestion(name, names));
}

}  // namespace kiln::ops
