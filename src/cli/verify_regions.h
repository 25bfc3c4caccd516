#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "eval/compare.h"
#include "format/artifact.h"
#include "ir/module.h"

namespace kiln::cli {

struct RegionResult {
  std::string name;
  std::string backend;
  /// The first output that differs, or else the one with the largest error. Nothing if it cannot be
  /// evaluated.
  std::optional<eval::Comparison> comparison;
  std::string explanation;

  bool differs() const { return comparison && !comparison->matches; }
};

/// Holds each run of a region against the reference evaluator, on the inputs that the region really got. So
/// a region is not blamed for what went wrong before it.
class RegionVerifier {
 public:
  RegionVerifier(const format::Artifact& artifact, std::optional<double> tolerance);

  /// Comes first. A constant that a back end has stored in another form can be found only in the model.
  void learnConstants(const ir::Module& model);
  void check(size_t region, const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs);

  /// In the order in which the regions first ran.
  const std::vector<RegionResult>& results() const { return results_; }
  const RegionResult* firstDifferent() const {
    return firstDifferent_ ? &results_[*firstDifferent_] : nullptr;
  }

 private:
  std::vector<eval::Estimate> evaluate(const format::RegionT& region,
                                       const std::vector<Tensor>& inputs) const;

  const format::Artifact& artifact_;
  std::optional<double> tolerance_;
  /// By their hash.
  std::map<uint64_t, Tensor> constants_;
  std::vector<RegionResult> results_;
  std::map<size_t, size_t> positions_;
  std::optional<size_t> firstDifferent_;
};

}  // namespace kiln::cli
