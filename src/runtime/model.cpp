#include "runtime/model.h"

#include "format/artifact.h"
#include "runtime/cuda/capture.h"
#include "runtime/cuda/device.h"
#include "runtime/loaded_model.h"
#include "runtime/loading.h"
#include "support/error.h"

namespace kiln::runtime {
namespace {

/// Refuses what a replay would silently get wrong. The queue refuses what cannot be done at all.
void checkCapturable(const LoadedModel& model, std::span<const Tensor> inputs, std::span<const Place> places,
                     const RunOptions& options) {
  const format::ProgramT& program = model.artifact.program();
  const Signature& signature = model.signature;
  if (!program.state.empty()) cuda::refuseCapture("the model keeps state, which a replay would not carry on");
  if (program.seed >= 0 && !options.seed)
    cuda::refuseCapture(
        "every replay would draw the same random numbers\n  hint: give a seed if that will do");
  for (const auto& region : program.regions) {
    if (region->backend != "cublas" && region->backend != "cudnn")
      cuda::refuseCapture(fmt::format("the model has a region of the back end {}", quote(region->backend)));
  }
  // A scalar is captured by value, as in PyTorch.
  for (size_t i = 0; i < std::min(inputs.size(), signature.inputs.size()); ++i) {
    if (places[i] == Place::Host && !isLeftOut(inputs[i]) && !inputs[i].shape().empty())
      cuda::refuseCapture(fmt::format("input {} is on the host", quote(signature.inputs[i].name)));
  }
  for (size_t i = 0; i < std::min(options.destinations.size(), signature.outputs.size()); ++i) {
    if (options.destinations[i] && options.destinations[i]->place == Place::Host)
      cuda::refuseCapture(
          fmt::format("the tensor for output {} is on the host", quote(signature.outputs[i].name)));
  }
}

}  // namespace

Model::Model(const format::Artifact& artifact, const Options& options)
    : loaded_(std::make_shared<LoadedModel>(format::Artifact(artifact).atLevel(options.level), options)) {}

Model::Model(Model&&) noexcept = default;
Model& Model::operator=(Model&&) noexcept = default;
Model::~Model() = default;

Model Model::load(const std::string& path, const Options& options) {
  const format::Artifact artifact = openArtifact(path, options.shareWeights, options.threads, options.level);
  Model model(artifact, options);
  // A GPU has its own copy by now, and nobody is left who could save this one.
  if (model.device().kind != DeviceKind::Cpu && artifact.program().regions.empty()) artifact.discardWeights();
  return model;
}

const Signature& Model::signature() const { return loaded_->signature; }
int Model::threads() const { return loaded_->parallelism.threads; }
const std::string& Model::level() const { return loaded_->artifact.program().level; }
const DeviceFacts& Model::device() const { return loaded_->device().facts(); }

std::vector<std::pair<std::string_view, std::string_view>> Model::metadata() const {
  std::vector<std::pair<std::string_view, std::string_view>> entries;
  for (const auto& entry : loaded_->artifact.program().metadata)
    entries.emplace_back(entry->name, entry->value);
  return entries;
}

State Model::newState() const { return State(loaded_); }

std::vector<Tensor> Model::run(std::span<const Tensor> inputs, Profile* profile) const {
  return run(inputs, RunOptions{.profile = profile});
}

std::vector<Tensor> Model::run(std::span<const Tensor> inputs, const RunOptions& options) const {
  return loaded_->run(inputs, {}, std::nullopt, options);
}

std::vector<Tensor> Model::run(const std::map<std::string, Tensor>& inputs, Profile* profile) const {
  return run(signature().arrange(inputs), profile);
}

std::vector<cuda::DeviceTensor> Model::runOnStream(std::span<const Tensor> inputs,
                                                   std::span<const Place> places, void* stream,
                                                   const RunOptions& options) const {
  if (device().kind != DeviceKind::Cuda) throw InputError("only a model compiled for CUDA runs on a stream");
  ensure(places.size() == inputs.size(), "an input has no place");
  const cuda::Context::Scope scope(cuda::Context::of(device().index));
  const Stream identified = cuda::identifyStream(device().index, stream);
  if (identified.capture) {
    checkCapturable(*loaded_, inputs, places, options);
    identified.capture->keep(loaded_);
  }
  std::vector<Tensor> views = loaded_->run(inputs, places, identified, options);
  const auto written = cuda::DeviceTensor::Mark::after(device().index, identified);
  std::vector<cuda::DeviceTensor> outputs;
  for (Tensor& view : views) outputs.emplace_back(std::move(view), device().index, written);
  return outputs;
}

}  // namespace kiln::runtime
