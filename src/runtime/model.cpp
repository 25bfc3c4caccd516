#include "runtime/model.h"

#include <algorithm>

#include "format/artifact.h"
#include "runtime/cuda/device.h"
#include "runtime/executor.h"
#include "runtime/host_device.h"
#include "runtime/loading.h"
#include "runtime/lock.h"
#include "runtime/opencl/device.h"
#include "runtime/switches.h"
#include "support/error.h"

namespace kiln::runtime {
namespace {

/// Each stream has executors of its own, with their memory. Those of streams long unused are dropped.
constexpr size_t kMostIdleExecutorsOnOtherStreams = 16;

std::unique_ptr<Device> openDevice(const format::Artifact& artifact, int index, Parallelism parallelism) {
  if (index < 0) throw InputError("the device must be 0 or more, not {}", index);
  switch (artifact.program().target->device) {
    case format::Device::Cuda: return cuda::openDevice(artifact, index);
    case format::Device::OpenCl: return opencl::openDevice(artifact, index);
    case format::Device::Cpu: break;
  }
  if (index > 0)
    throw InputError("{} is for the CPU, so it cannot run on device {}", artifact.label(), index);
  return openHost(artifact, parallelism);
}

}  // namespace

class Model::State {
 public:
  State(const format::Artifact& source, const Options& options)
      : artifact(source),
        signature(source.program()),
        parallelism(chooseParallelism(options.threads)),
        main_(source.program().main),
        // Room for one run's blocks, and for those of the last run's outputs that the caller lets go.
        cachedBlocks_(2 * main_.allocationCount(source.program()) + signature.inputs.size()),
        device_(openDevice(artifact, options.device, parallelism)),
        prepared_(device_->allocate(preparedBytes()), preparedBytes()),
        environment_{&artifact.program(), device_.get(), &prepared_, &regions_, options.watchSteps} {
    for (size_t i = 0; i < artifact.program().regions.size(); ++i)
      regions_.push_back(
          std::make_unique<Region>(artifact, i, *device_, options.watchRegions, options.python));
    prepare();
  }

  const DeviceFacts& device() const { return device_->facts(); }

  /// An executor whose run fails is dropped, and with it whatever the run held.
  std::vector<Tensor> run(std::span<const Tensor> inputs, std::span<const Place> places,
                          std::optional<Stream> stream, Profile* profile) {
    signature.check(inputs);
    const std::optional<uint64_t> identity = stream ? std::optional(stream->identity) : std::nullopt;
    std::unique_ptr<Executor> executor = takeIdleExecutor(identity);
    if (!executor) {
      const QueueOptions options{false, cachedBlocks_, scratchBytes(main_), poison_, stream};
      executor = std::make_unique<Executor>(environment_, main_, options);
    }
    std::vector<Tensor> outputs = executor->run(inputs, places, profile);
    const auto lock = lockAgainstFork();
    idle_.push_back({identity, std::move(executor)});
    return outputs;
  }

  const format::Artifact artifact;
  const Signature signature;
  const Parallelism parallelism;

 private:
  struct Idle {
    std::optional<uint64_t> stream;
    std::unique_ptr<Executor> executor;
  };

  int64_t preparedBytes() const { return static_cast<int64_t>(artifact.program().prepared_bytes); }
  int64_t scratchBytes(const Routine& routine) const {
    return routine.scratchBytes(artifact.program().sizes);
  }

  void prepare() {
    if (artifact.program().prepare.empty() && (!poison_ || prepared_.size == 0)) return;
    if (device().kind == DeviceKind::Cpu) populate(prepared_, parallelism);
    const Routine routine(artifact.program().prepare);
    const size_t blocks = routine.allocationCount(artifact.program());
    Executor(environment_, routine, {true, blocks, scratchBytes(routine), poison_}).prepare();
  }

  std::unique_ptr<Executor> takeIdleExecutor(std::optional<uint64_t> stream) {
    std::unique_ptr<Executor> freedAfterUnlocking;
    const auto lock = lockAgainstFork();
    const auto found = std::ranges::find(idle_.rbegin(), idle_.rend(), stream, &Idle::stream);
    if (found != idle_.rend()) {
      std::unique_ptr<Executor> executor = std::move(found->executor);
      idle_.erase(std::next(found).base());
      return executor;
    }
    if (idle_.size() >= kMostIdleExecutorsOnOtherStreams) {
      freedAfterUnlocking = std::move(idle_.front().executor);
      idle_.erase(idle_.begin());
    }
    return nullptr;
  }

  const bool poison_ = environmentSays("KILN_POISON", "1");
  const Routine main_;
  const size_t cachedBlocks_;
  const std::unique_ptr<Device> device_;
  const Block prepared_;
  std::vector<std::unique_ptr<Region>> regions_;
  const Environment environment_;
  std::vector<Idle> idle_;
};

Model::Model(const format::Artifact& artifact, const Options& options)
    : state_(std::make_unique<State>(artifact, options)) {}

Model::Model(Model&&) noexcept = default;
Model& Model::operator=(Model&&) noexcept = default;
Model::~Model() = default;

Model Model::load(const std::string& path, const Options& options) {
  const format::Artifact artifact = openArtifact(path, options.shareWeights, options.threads);
  Model model(artifact, options);
  // A GPU has its own copy by now, and nobody is left who could save this one.
  if (model.device().kind != DeviceKind::Cpu && artifact.program().regions.empty()) artifact.discardWeights();
  return model;
}

const Signature& Model::signature() const { return state_->signature; }
int Model::threads() const { return state_->parallelism.threads; }
const DeviceFacts& Model::device() const { return state_->device(); }

std::vector<Tensor> Model::run(std::span<const Tensor> inputs, Profile* profile) const {
  return state_->run(inputs, {}, std::nullopt, profile);
}

std::vector<Tensor> Model::run(const std::map<std::string, Tensor>& inputs, Profile* profile) const {
  return run(signature().arrange(inputs), profile);
}

std::vector<cuda::DeviceTensor> Model::runOnStream(std::span<const Tensor> inputs,
                                                   std::span<const Place> places, void* stream) const {
  if (device().kind != DeviceKind::Cuda) throw InputError("only a model compiled for CUDA runs on a stream");
  ensure(places.size() == inputs.size(), "an input has no place");
  const Stream identified = cuda::identifyStream(device().index, stream);
  std::vector<cuda::DeviceTensor> outputs;
  for (Tensor& output : state_->run(inputs, places, identified, nullptr)) {
    outputs.emplace_back(std::move(output), device().index, identified.handle, identified.identity);
  }
  return outputs;
}

}  // namespace kiln::runtime
