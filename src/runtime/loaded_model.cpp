#include "runtime/loaded_model.h"

#include <algorithm>
#include <random>

#include "runtime/cuda/capture.h"
#include "runtime/cuda/device.h"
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

/// Not from a generator, whose state a forked process would share.
int64_t freshSeed() {
  thread_local std::random_device entropy;
  return std::uniform_int_distribution<int64_t>(INT64_MIN)(entropy);
}

}  // namespace

LoadedModel::LoadedModel(const format::Artifact& source, const Options& options)
    : artifact(source),
      signature(source.program()),
      parallelism(chooseParallelism(options.threads)),
      poison_(environmentSays("KILN_POISON", "1")),
      isTrial_(options.isTrial),
      main_(source.program().main),
      // Room for one run's blocks, and for those of the last run's outputs that the caller lets go.
      cachedBlocks_(2 * main_.allocationCount(source.program()) + source.program().inputs.size()),
      device_(openDevice(artifact, options.device, parallelism)),
      prepared_(device_->allocate(preparedBytes()), preparedBytes()),
      environment_{&artifact.program(), &signature, device_.get(),
                   &prepared_,          &regions_,  options.watchSteps} {
  for (size_t i = 0; i < artifact.program().regions.size(); ++i)
    regions_.push_back(std::make_unique<Region>(artifact, i, *device_, options.watchRegions, options.python));
  prepare();
}

void LoadedModel::prepare() {
  if (artifact.program().prepare.empty() && (!poison_ || prepared_.size == 0)) return;
  if (device_->facts().kind == DeviceKind::Cpu) populate(prepared_, parallelism);
  const Routine routine(artifact.program().prepare);
  const size_t blocks = routine.allocationCount(artifact.program());
  Executor(environment_, routine, {true, blocks, scratchBytes(routine), poison_}).prepare();
}

std::vector<Tensor> LoadedModel::run(std::span<const Tensor> inputs, std::span<const Place> places,
                                     const std::optional<Stream>& stream, const RunOptions& options) {
  signature.check(inputs);
  checkDestinations(signature, options.destinations);
  Request request{inputs, places, {}, options.seed.value_or(0), options.profile, options.lastCheck};
  request.destinations = options.destinations;
  if (artifact.program().seed >= 0 && !options.seed && !isTrial_) request.seed = freshSeed();
  if (options.state != nullptr) {
    if (options.state->model_.get() != this) throw InputError("this state belongs to another model");
    const State::Use use(*options.state);
    request.pieces = use.pieces;
    return execute(request, stream);
  }
  if (!signature.state.empty() && !isTrial_) {
    throw InputError(
        "the model keeps {} between runs, so a run needs a state\n"
        "  hint: make one with model.new_state(), or in C with kiln_state_create",
        quote(signature.state[0].name));
  }
  std::vector<Piece> dropped(signature.state.size());
  request.pieces = dropped;
  return execute(request, stream);
}

std::vector<Tensor> LoadedModel::execute(const Request& request, std::optional<Stream> stream) {
  if (stream && stream->capture) return executeInCapture(request, *stream);
  Idle taken = takeExecutor(stream);
  std::vector<Tensor> outputs = taken.executor->run(request);
  giveBack(std::move(taken));
  return outputs;
}

/// The graph keeps even an executor that fails, since it may hold launches of that.
std::vector<Tensor> LoadedModel::executeInCapture(const Request& request, const Stream& stream) {
  const cuda::Capture::User user{this, stream.handle};
  auto* executor = static_cast<Executor*>(stream.capture->takeIdle(user));
  if (executor == nullptr) {
    const std::shared_ptr<Executor> created = createExecutor(stream);
    stream.capture->keep(created);
    executor = created.get();
  }
  std::vector<Tensor> outputs = executor->run(request);
  stream.capture->giveBack(user, executor);
  return outputs;
}

std::unique_ptr<Executor> LoadedModel::createExecutor(std::optional<Stream> stream) const {
  const QueueOptions options{false, cachedBlocks_, scratchBytes(main_), poison_, std::move(stream)};
  return std::make_unique<Executor>(environment_, main_, options);
}

void LoadedModel::withQueue(const std::function<void(Queue&)>& work) {
  Idle taken = takeExecutor(std::nullopt);
  taken.executor->lendQueue(work);
  giveBack(std::move(taken));
}

LoadedModel::Idle LoadedModel::takeExecutor(std::optional<Stream> stream) {
  const std::optional<uint64_t> identity = stream ? std::optional(stream->identity) : std::nullopt;
  if (std::unique_ptr<Executor> executor = takeIdleExecutor(identity)) return {identity, std::move(executor)};
  return {identity, createExecutor(std::move(stream))};
}

std::unique_ptr<Executor> LoadedModel::takeIdleExecutor(std::optional<uint64_t> stream) {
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

void LoadedModel::giveBack(Idle idle) {
  const auto lock = lockAgainstFork();
  idle_.push_back(std::move(idle));
}

}  // namespace kiln::runtime
