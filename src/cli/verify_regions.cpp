#include "cli/verify_regions.h"

#include <unordered_set>

#include "eval/rounding.h"
#include "eval/widening.h"
#include "frontend/text_import.h"
#include "ir/content_hash.h"
#include "passes/cleanup/cleanup_passes.h"
#include "runtime/backends/constants.h"

namespace kiln::cli {

RegionVerifier::RegionVerifier(const format::Artifact& artifact, std::optional<double> tolerance)
    : artifact_(artifact), tolerance_(tolerance) {}

void RegionVerifier::learnConstants(const ir::Module& model) {
  if (artifact_.program().regions.empty()) return;
  for (const auto& region : artifact_.program().regions) {
    for (const auto& stored : region->constants) {
      const Tensor constant = runtime::restoreConstant(artifact_, *stored);
      constants_.emplace(ir::contentHash(constant), constant);
    }
  }
  std::unordered_set<ir::Value> seen;
  for (const ir::Module& form : {model, passes::foldConstants(model)}) {
    forEachNode(form, [&](const ir::Node& node) {
      for (const ir::Value& input : node.inputs) {
        if (input->constant && seen.insert(input).second)
          constants_.emplace(ir::contentHash(*input->constant), *input->constant);
      }
    });
  }
}

std::vector<eval::Estimate> RegionVerifier::evaluate(const format::RegionT& region,
                                                     const std::vector<Tensor>& inputs) const {
  const ir::Module reference = frontend::importText(region.reference);
  const ir::Values& parameters = reference.inputs();
  if (parameters.size() != inputs.size() + region.reference_constants.size())
    throw ArtifactError("its description does not fit its inputs");
  std::map<std::string, Tensor> named;
  for (size_t i = 0; i < inputs.size(); ++i) named[parameters[i]->name] = inputs[i];
  for (size_t i = inputs.size(); i < parameters.size(); ++i) {
    const ir::Type& type = parameters[i]->type;
    const auto found = constants_.find(region.reference_constants[i - inputs.size()]);
    const std::optional<Tensor::Dims> shape = type.staticShape();
    if (!shape || found == constants_.end() ||
        found->second.byteCount() != type.elementCount().offset() * byteSize(type.dtype))
      throw ModelError("its constant {} is in neither the artifact nor the model", type.toString());
    const Tensor dense = found->second.contiguous();
    named[parameters[i]->name] = Tensor(type.dtype, *shape, dense.data(), dense.owner());
  }
  return eval::estimate(passes::expandComposites(eval::widenStatistics(reference)), named);
}

void RegionVerifier::check(size_t index, const std::vector<Tensor>& inputs,
                           const std::vector<Tensor>& outputs) {
  const format::RegionT& region = *artifact_.program().regions[index];
  const auto [position, isNew] = positions_.try_emplace(index, results_.size());
  if (isNew) results_.push_back({region.name, region.backend});
  RegionResult& result = results_[position->second];
  if (result.differs()) return;
  std::vector<eval::Estimate> expected;
  try {
    expected = evaluate(region, inputs);
  } catch (const Error& error) {
    result.explanation = error.what();
    return;
  }
  for (size_t i = 0; i < outputs.size() && !result.differs(); ++i) {
    eval::Comparison comparison = eval::compare(outputs[i], expected.at(i).value, tolerance_);
    if (!comparison.matches && !tolerance_ && outputs[i].shape() == expected[i].value.shape()) {
      comparison = eval::compare(outputs[i], expected[i], eval::measure(outputs[i], expected[i]),
                                 eval::defaultTolerance(outputs[i].dtype()));
    }
    if (result.comparison && comparison.matches && comparison.error <= result.comparison->error) continue;
    result.comparison = comparison;
    result.explanation = fmt::format("output {}: {}", i, comparison.explanation);
  }
  if (result.differs() && !firstDifferent_) firstDifferent_ = position->second;
}

}  // namespace kiln::cli
