#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/model_files.h"
#include "cli/report.h"
#include "cli/shapes.h"
#include "cli/verify_nodes.h"
#include "cli/verify_regions.h"
#include "eval/compare.h"
#include "eval/evaluate.h"
#include "format/artifact.h"
#include "ir/attachments.h"
#include "runtime/model.h"

namespace kiln::cli {
namespace {

struct Comparison : eval::Comparison {
  std::string output;
};

struct Findings {
  std::vector<Comparison> outputs;
  std::optional<WrongNode> node;
  /// The outputs differ, but only by what rounding has grown to.
  bool isByLaunches = false;
  /// The artifact is quantised and the model is not, so no node or region is to blame for a difference.
  bool isAgainstFloats = false;
};

/// The quantiser's entry in the metadata: "int4" or "int8" if it can be repeated from the model alone.
constexpr const char* kQuantizedKey = "tensorkiln.quantized";

/// Empty if it was not.
std::string howQuantized(const format::ProgramT& program) {
  const auto found =
      std::ranges::find_if(program.metadata, [](const auto& entry) { return entry->name == kQuantizedKey; });
  return found == program.metadata.end() ? "" : (*found)->value;
}

bool canRepeat(const std::string& quantization, const VerifyArguments& arguments) {
  return (quantization == "int4" || quantization == "int8") && arguments.python != nullptr;
}

/// The artifact may have been compiled for other shapes than the model's, so the model gets the inputs'.
/// The quantiser must see the sizes that it saw before, since fixing one can turn a lookup into a constant.
Shapes shapesFor(const runtime::Signature& signature, const std::map<std::string, Tensor>& inputs,
                 bool keepsOpenSizes) {
  Shapes shapes;
  for (const runtime::Port& port : signature.inputs) {
    if (!inputs.contains(port.name)) continue;
    const auto& sizes = inputs.at(port.name).shape();
    auto& shape = shapes[port.name];
    shape.assign(sizes.begin(), sizes.end());
    for (size_t axis = 0; keepsOpenSizes && axis < shape.size(); ++axis) {
      if (port.shape[axis] == runtime::kVariableSize)
        shape[axis] = fmt::format("{}_{}", port.dimensionNames[axis], sizes[axis]);
    }
  }
  return shapes;
}

ir::Module withStateOf(const format::ProgramT& program, const ir::Module& module, const std::string& path) {
  ir::Attachments attachments = attachmentsOf(module);
  for (const auto& piece : program.state)
    attachments.state[program.inputs[piece->input]->name] = program.outputs[piece->output]->name;
  ir::Module stateful = withAttachments(module, std::move(attachments));
  if (const auto fault = findAttachmentFault(stateful))
    throw Error("{} cannot have the artifact's state: {}", quote(path), *fault);
  return stateful;
}

/// The quantiser narrows a cache only if that was state already.
bool hasNarrowedState(const format::ProgramT& program) {
  return std::ranges::any_of(program.state, [&](const auto& piece) {
    return static_cast<DType>(program.inputs[piece->input]->dtype) == DType::F16;
  });
}

/// The model, with the artifact's shapes and state, and if possible quantised as that was.
ir::Module importFor(const VerifyArguments& arguments, const format::ProgramT& program,
                     const std::map<std::string, Tensor>& inputs) {
  const std::string quantization = howQuantized(program);
  const bool isRepeatable = canRepeat(quantization, arguments);
  frontend::ImportOptions options;
  if (!isOfTransformers(arguments.reference))
    options.shapes = shapesFor(runtime::Signature(program), inputs, isRepeatable);
  ir::Module module = importModel(arguments.reference, options, arguments.python);
  if (isRepeatable && !attachmentsOf(module).metadata.contains(kQuantizedKey)) {
    printNote(fmt::format("the artifact has {} weights, so those of {} are quantised in the same way",
                          quantization, quote(arguments.reference)));
    if (hasNarrowedState(program)) module = withStateOf(program, module, arguments.reference);
    module = arguments.python->quantizeWeights(module, quantization);
  }
  return withStateOf(program, module, arguments.reference);
}

std::map<std::string, Tensor> inputsFor(const runtime::Model& model, const VerifyArguments& arguments) {
  const runtime::Signature& signature = model.signature();
  const tune::ChosenInputs chosen = chooseInputs(
      signature, readInputs(signature, arguments.inputs, arguments.shapes, arguments.seed.value_or(0)),
      tune::Aim::Smallest, [&](const auto& inputs) { model.run(inputs, {.seed = arguments.seed}); });
  if (!arguments.inputs.empty()) noteChoices(chosen, signature);
  std::map<std::string, Tensor> named;
  for (size_t i = 0; i < chosen.tensors.size(); ++i) {
    if (!runtime::isLeftOut(chosen.tensors[i])) named[signature.inputs[i].name] = chosen.tensors[i];
  }
  return named;
}

Findings compareWithModel(const format::Artifact& artifact, const VerifyArguments& arguments,
                          RegionVerifier& regions) {
  runtime::Options options = runtimeOptionsOf(arguments);
  bool isChecking = false;
  options.watchRegions = [&](const auto&... run) {
    if (isChecking) regions.check(run...);
  };
  const runtime::Model model(artifact, options);
  const std::map<std::string, Tensor> named = inputsFor(model, arguments);
  const ir::Module module = importFor(arguments, artifact.program(), named);
  regions.learnConstants(module);
  const bool isAgainstFloats =
      !howQuantized(artifact.program()).empty() && !attachmentsOf(module).metadata.contains(kQuantizedKey);
  isChecking = !isAgainstFloats;
  const int64_t seed = arguments.seed.value_or(0);
  const auto actual = runWithState(model, artifact.program(), named, seed);
  const std::vector<Tensor> expected = eval::evaluate(module, withSeed(module, named, seed));
  if (actual.size() != expected.size()) {
    throw Error("{} has {} outputs, but {} has {}", artifact.label(), actual.size(),
                quote(arguments.reference), expected.size());
  }
  std::vector<Comparison> comparisons;
  const std::vector<bool> isFromProducts = eval::followFromProducts(module);
  const std::vector<size_t> shown = shownOutputs(module);
  for (size_t i = 0; i < actual.size(); ++i) {
    const auto& [name, output] = actual[i];
    const Precision precision =
        isFromProducts[shown[i]] ? precisionAllowed(artifact, module) : Precision::Highest;
    const double tolerance = arguments.tolerance.value_or(eval::toleranceAt(precision, output.dtype()));
    const bool isNarrowed =
        isAgainstFloats && output.dtype() == DType::F16 && expected[i].dtype() == DType::F32;
    const Tensor widened =
        isNarrowed ? Tensor::fromFloats(DType::F32, output.shape(), output.toFloats()) : output;
    comparisons.push_back({eval::compare(widened, expected[i], tolerance), name});
  }
  if (isAgainstFloats) return {.outputs = comparisons, .isAgainstFloats = true};
  if (std::ranges::all_of(comparisons, &Comparison::matches) || regions.firstDifferent() != nullptr)
    return {comparisons};

  const LaunchFindings launches =
      verifyLaunches(artifact, runtimeOptionsOf(arguments), module, named, seed, arguments.tolerance);
  // A tolerance that is given is a limit for the outputs.
  if (!launches.roundsCoarsely || !launches.allMatch || arguments.tolerance)
    return {comparisons, launches.firstWrong};
  for (Comparison& comparison : comparisons) {
    if (std::exchange(comparison.matches, true)) continue;
    comparison.explanation =
        fmt::format("relative error {:.2g}, all from rounding: each launch is right", comparison.error);
  }
  return {comparisons, std::nullopt, true};
}

Json describe(const RegionResult& region) {
  Json described{{"name", region.name}, {"backend", region.backend}, {"matches", nullptr}};
  if (region.comparison) {
    described["matches"] = region.comparison->matches;
    described["relative_error"] = region.comparison->error;
  }
  return described;
}

Json describe(const WrongNode& node) {
  return {{"name", node.name},
          {"relative_error", node.comparison.error},
          {"kernel", node.kernel},
          {"fused_nodes", node.fusedNodes}};
}

std::string explain(const WrongNode& node) {
  std::string text =
      fmt::format("the first node whose value differs is {} ({})\n  kernel: {}, {}", quote(node.name),
                  node.comparison.explanation, printable(node.kernel), printable(node.description));
  if (node.fusedNodes.empty()) return text;
  std::vector<std::string> names;
  for (const std::string& name : node.fusedNodes) names.push_back(quote(name));
  return text + fmt::format(
                    "\n  the cause may also be in what is fused into it: {}"
                    "\n  hint: compile with --disable-passes fuse_ops to tell these apart",
                    fmt::join(names, ", "));
}

const char* verdictOn(const RegionResult& region) {
  if (!region.comparison) return "not compared";
  return region.differs() ? "DIFFERS" : "matches";
}

}  // namespace

void verify(const VerifyArguments& arguments) {
  if (arguments.tolerance && !std::isfinite(*arguments.tolerance))
    throw UsageError("--tolerance must be finite");
  const format::Artifact artifact = format::Artifact::open(arguments.model).atLevel(arguments.level);
  RegionVerifier regions(artifact, arguments.tolerance);
  const auto [comparisons, node, isByLaunches, isAgainstFloats] =
      arguments.reference.empty() ? Findings() : compareWithModel(artifact, arguments, regions);
  const RegionResult* culprit = regions.firstDifferent();
  const bool allMatch = culprit == nullptr && std::ranges::all_of(comparisons, &Comparison::matches);

  if (arguments.json) {
    Json outputs = Json::array();
    for (const Comparison& comparison : comparisons) {
      outputs.push_back({{"name", comparison.output},
                         {"matches", comparison.matches},
                         {"relative_error", comparison.error}});
    }
    Json report{{"ok", allMatch}, {"outputs", outputs}};
    for (const RegionResult& region : regions.results()) report["regions"].push_back(describe(region));
    if (culprit != nullptr) report["first_different_region"] = culprit->name;
    if (isByLaunches) report["checked_by_launches"] = true;
    if (isAgainstFloats) report["only_artifact_is_quantized"] = true;
    if (node) report["first_different_node"] = describe(*node);
    printJson(report);
  } else {
    fmt::print("the checksums of the code, the program and the weights are right\n");
    if (arguments.reference.empty())
      fmt::print("to check the results too, give the model after the artifact\n");
    for (const RegionResult& region : regions.results()) {
      fmt::print("region {} of {}: {} ({})\n", printable(region.name), printable(region.backend),
                 verdictOn(region), region.explanation);
    }
    for (const Comparison& comparison : comparisons) {
      fmt::print("{}: {} ({})\n", printable(comparison.output), comparison.matches ? "matches" : "DIFFERS",
                 comparison.explanation);
    }
  }
  if (culprit != nullptr) {
    throw Error("{} does not match {}: the first region that differs is {}, of back end {}", artifact.label(),
                quote(arguments.reference), quote(culprit->name), quote(culprit->backend));
  }
  if (node)
    throw Error("{} does not match {}: {}", artifact.label(), quote(arguments.reference), explain(*node));
  if (!allMatch && isAgainstFloats) {
    throw Error(
        "{} is quantised and {} is not, so their outputs differ even if both are right\n"
        "  hint: give the model that `kiln quantize` writes, or a --tolerance for what quantising may cost",
        artifact.label(), quote(arguments.reference));
  }
  if (!allMatch) throw Error("{} does not match {}", artifact.label(), quote(arguments.reference));
}

}  // namespace kiln::cli
