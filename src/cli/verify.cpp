#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/report.h"
#include "eval/evaluate.h"
#include "format/artifact.h"
#include "frontend/onnx_import.h"
#include "runtime/model.h"

namespace kiln::cli {
namespace {

struct Comparison {
  std::string output;
  bool matches = false;
  /// max |actual - expected| / max |expected|
  double error = INFINITY;
  std::string explanation;
};

double defaultTolerance(DType dtype) {
  if (dtype == DType::BF16) return 5e-2;
  return dtype == DType::F16 ? 1e-2 : 1e-4;
}

/// Infinite if a NaN or an infinity is in only one of them.
double relativeError(const std::vector<double>& actual, const std::vector<double>& expected) {
  double error = 0;
  double scale = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::isfinite(actual[i]) && std::isfinite(expected[i])) {
      error = std::max(error, std::abs(actual[i] - expected[i]));
      scale = std::max(scale, std::abs(expected[i]));
    } else if (actual[i] != expected[i] && !(std::isnan(actual[i]) && std::isnan(expected[i]))) {
      return INFINITY;
    }
  }
  return error == 0 ? 0 : error / scale;
}

Comparison compare(const std::string& name, const Tensor& actual, const Tensor& expected,
                   std::optional<double> tolerance) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    return {name, false, INFINITY, fmt::format("{} against {}", actual.typeString(), expected.typeString())};
  }
  const double error = relativeError(actual.toFloats(), expected.toFloats());
  if (!isFloat(actual.dtype())) {
    return {name, actual.toIntegers() == expected.toIntegers(), error, "compared exactly"};
  }
  const double limit = tolerance.value_or(defaultTolerance(actual.dtype()));
  return {name, error <= limit, error, fmt::format("relative error {:.2g}, limit {:.2g}", error, limit)};
}

/// The artifact may have been compiled for other shapes than the model's, so the model gets the inputs'.
std::vector<Tensor> evaluateModel(const std::string& path, const runtime::Signature& signature,
                                  const std::vector<Tensor>& inputs) {
  frontend::ImportOptions options;
  std::map<std::string, Tensor> named;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string& name = signature.inputs[i].name;
    options.shapes[name].assign(inputs[i].shape().begin(), inputs[i].shape().end());
    named[name] = inputs[i];
  }
  return eval::evaluate(frontend::importOnnxFile(path, options), named);
}

std::vector<Comparison> compareWithModel(const format::Artifact& artifact, const VerifyArguments& arguments) {
  const runtime::Model model(artifact, {arguments.threads});
  const std::vector<Tensor> inputs = gatherInputs(model.signature(), arguments);
  const std::vector<Tensor> actual = model.run(inputs);
  const std::vector<Tensor> expected = evaluateModel(arguments.model, model.signature(), inputs);
  if (actual.size() != expected.size()) {
    throw Error("{} has {} outputs, but {} has {}", artifact.label(), actual.size(), quote(arguments.model),
                expected.size());
  }
  std::vector<Comparison> comparisons;
  for (size_t i = 0; i < actual.size(); ++i) {
    comparisons.push_back(
        compare(model.signature().outputs[i].name, actual[i], expected[i], arguments.tolerance));
  }
  return comparisons;
}

}  // namespace

void verify(const VerifyArguments& arguments) {
  const format::Artifact artifact = format::Artifact::open(arguments.artifact);
  artifact.checkWeights();
  std::vector<Comparison> comparisons;
  if (!arguments.model.empty()) comparisons = compareWithModel(artifact, arguments);
  const bool allMatch = std::ranges::all_of(comparisons, &Comparison::matches);

  if (arguments.json) {
    Json outputs = Json::array();
    for (const Comparison& comparison : comparisons) {
      outputs.push_back({{"name", comparison.output},
                         {"matches", comparison.matches},
                         {"relative_error", comparison.error}});
    }
    printJson({{"ok", allMatch}, {"outputs", outputs}});
  } else {
    fmt::print("the checksums of the code, the program and the weights are right\n");
    if (arguments.model.empty())
      fmt::print("to check the results too, give the ONNX model after the artifact\n");
    for (const Comparison& comparison : comparisons) {
      fmt::print("{}: {} ({})\n", printable(comparison.output), comparison.matches ? "matches" : "DIFFERS",
                 comparison.explanation);
    }
  }
  if (!allMatch) throw Error("{} does not match {}", artifact.label(), quote(arguments.model));
}

}  // namespace kiln::cli
