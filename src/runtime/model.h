#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/cuda/device_tensor.h"
#include "runtime/destination.h"
#include "runtime/device_facts.h"
#include "runtime/profile.h"
#include "runtime/signature.h"
#include "runtime/state.h"
#include "support/tensor.h"

namespace kiln::format {
class Artifact;
}

namespace kiln::runtime {

class LoadedModel;
class PythonHost;

struct Options {
  /// The threads that one run uses, counting the caller. 0 means one for each available core.
  int threads = 0;
  /// Which of the CUDA or OpenCL devices runs a model that was compiled for one.
  int device = 0;
  RegionWatcher watchRegions;
  StepWatcher watchSteps;
  /// For Model::load: the weights stay in the file, which must then not be written to.
  bool shareWeights = false;
  /// Loads the regions of back ends that are written in Python.
  const PythonHost* python = nullptr;
  /// For tools that compare or time runs: one without a state starts from a new one, and the seed defaults to
  /// 0.
  bool isTrial = false;
  /// Forces one of the levels of "cpu:any". See format/levels.h.
  std::string level;
};

struct RunOptions {
  /// A model with state needs one. The run carries it on, or if it fails leaves it as it was.
  State* state = nullptr;
  /// For random operators. Without one, each run has its own.
  std::optional<int64_t> seed;
  /// A record of each launch is appended to it.
  Profile* profile = nullptr;
  /// Called just before the state moves on, which it can still prevent by throwing.
  void (*lastCheck)() = nullptr;
  /// An output that has one is written there, and what the run returns for it is only a view of that. A run
  /// that fails may have written part of it. Only a run on a stream takes one that is on the device.
  Destinations destinations;
};

/// A compiled model, ready to run. Any number of threads may run it at once, and on the CPU also after
/// fork().
class Model {
 public:
  /// Loads the artifact's code and prepares its weights. Throws ArtifactError if this machine's CPU cannot
  /// run it, and DeviceError if its GPU cannot.
  explicit Model(const format::Artifact& artifact, const Options& options = {});
  Model(Model&&) noexcept;
  Model& operator=(Model&&) noexcept;
  ~Model();

  static Model load(const std::string& path, const Options& options = {});

  const Signature& signature() const;
  int threads() const;
  /// The one that runs. Empty unless the model is for "cpu:any".
  const std::string& level() const;
  const DeviceFacts& device() const;
  /// Keys and values, which end in a zero byte and last as long as the model does.
  std::vector<std::pair<std::string_view, std::string_view>> metadata() const;

  /// A model without state gives one that has no pieces.
  State newState() const;

  /// Takes inputs in the signature's order, with any strides and alignment, and throws InputError for a
  /// wrong one. The outputs are row-major and belong to the caller.
  /// It passes checkpoints, and the model stays usable if one throws.
  /// If `profile` is given, a record of each launch is appended to it.
  std::vector<Tensor> run(std::span<const Tensor> inputs, Profile* profile = nullptr) const;
  std::vector<Tensor> run(const std::map<std::string, Tensor>& inputs, Profile* profile = nullptr) const;
  std::vector<Tensor> run(std::span<const Tensor> inputs, const RunOptions& options) const;

  /// For CUDA. Puts the run on the caller's stream, and waits for it only if an input is on the host, the
  /// model has a seed or state, or the program must look at its own results. `places` has an item for each
  /// input. If the stream is being captured, its graph gets the launches and keeps all that they use, but for
  /// the caller's tensors; a run that cannot be captured throws DeviceError and leaves the capture valid.
  std::vector<cuda::DeviceTensor> runOnStream(std::span<const Tensor> inputs, std::span<const Place> places,
                                              void* stream, const RunOptions& options = {}) const;

 private:
  /// Its states keep it alive too.
  std::shared_ptr<LoadedModel> loaded_;
};

}  // namespace kiln::runtime
