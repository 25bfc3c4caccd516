#pragma once

#include "format/artifact.h"
#include "runtime/executor.h"
#include "runtime/model.h"
#include "runtime/thread_pool.h"

namespace kiln::runtime {

/// What a Model and its States share: the device with the code and the weights, and the idle executors.
class LoadedModel {
 public:
  LoadedModel(const format::Artifact& source, const Options& options);

  const Device& device() const { return *device_; }

  std::vector<Tensor> run(std::span<const Tensor> inputs, std::span<const Place> places,
                          const std::optional<Stream>& stream, const RunOptions& options);
  /// Has `work` use a queue of the device, and waits for it.
  void withQueue(const std::function<void(Queue&)>& work);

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
  void prepare();

  std::vector<Tensor> execute(const Request& request, std::optional<Stream> stream);
  std::vector<Tensor> executeInCapture(const Request& request, const Stream& stream);
  std::unique_ptr<Executor> createExecutor(std::optional<Stream> stream) const;
  /// An executor whose work fails is not given back, and whatever it held goes with it.
  Idle takeExecutor(std::optional<Stream> stream);
  std::unique_ptr<Executor> takeIdleExecutor(std::optional<uint64_t> stream);
  void giveBack(Idle idle);

  const bool poison_;
  const bool isTrial_;
  const Routine main_;
  const size_t cachedBlocks_;
  const std::unique_ptr<Device> device_;
  const Block prepared_;
  std::vector<std::unique_ptr<Region>> regions_;
  const Environment environment_;
  std::vector<Idle> idle_;
};

}  // namespace kiln::runtime
