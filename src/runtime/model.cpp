#include "runtime/model.h"

#include <algorithm>
#include <cstdlib>

#include "format/artifact.h"
#include "runtime/cpu_count.h"
#include "runtime/executor.h"
#include "runtime/kernel_library.h"
#include "runtime/lock.h"
#include "runtime/weights.h"
#include "support/error.h"

namespace kiln::runtime {
namespace {

Parallelism chooseParallelism(int threads) {
  if (threads < 0 || threads > kMaxThreads) {
    throw InputError("the number of threads must be between 1 and {}, not {}", kMaxThreads, threads);
  }
  const int cpus = availableCpus();
  return {threads == 0 ? std::min(cpus, kMaxThreads) : threads, cpus};
}

bool poisonRequested() {
  const char* value = std::getenv("KILN_POISON");
  return value != nullptr && std::string_view(value) == "1";
}

std::vector<format::KernelFunction> findKernels(const KernelLibrary& library,
                                                const format::ProgramT& program) {
  std::vector<format::KernelFunction> kernels;
  for (const auto& kernel : program.kernels) kernels.push_back(library.find(kernel->symbol));
  return kernels;
}

}  // namespace

class Model::State {
 public:
  State(const format::Artifact& source, Parallelism parallelism)
      : artifact(source),
        signature(source.program()),
        library_(source),
        kernels_(findKernels(library_, source.program())),
        main_(source.program().main, kernels_),
        weights_(mapWeights(artifact)),
        prepared_(static_cast<int64_t>(source.program().prepared_bytes)),
        // Room for one run's blocks, and for those of the last run's outputs that the caller lets go.
        blocks_(std::make_shared<BlockCache>(2 * main_.allocationCount() + signature.inputs.size())),
        environment_{&artifact.program(), weights_.get(), prepared_.data(),
                     blocks_.get(),       parallelism,    poisonRequested()} {
    prepare();
  }

  int threads() const { return environment_.parallelism.threads; }

  /// An executor whose run fails is dropped, and with it whatever the run held.
  std::vector<Tensor> run(std::span<const Tensor> inputs, Profile* profile) {
    signature.check(inputs);
    std::unique_ptr<Executor> executor = takeIdleExecutor();
    if (!executor) executor = std::make_unique<Executor>(environment_, main_, artifact.program().arena_bytes);
    std::vector<Tensor> outputs = executor->run(inputs, profile);
    const auto lock = lockFreeLists();
    idleExecutors_.push_back(std::move(executor));
    return outputs;
  }

  const format::Artifact artifact;
  const Signature signature;

 private:
  void prepare() {
    if (environment_.poison) prepared_.poison();
    const Routine routine(artifact.program().prepare, kernels_);
    const auto shortLivedBlocks = std::make_shared<BlockCache>(routine.allocationCount());
    Environment environment = environment_;
    environment.blocks = shortLivedBlocks.get();
    Executor(environment, routine, 0).prepare();
  }

  std::unique_ptr<Executor> takeIdleExecutor() {
    const auto lock = lockFreeLists();
    if (idleExecutors_.empty()) return nullptr;
    std::unique_ptr<Executor> executor = std::move(idleExecutors_.back());
    idleExecutors_.pop_back();
    return executor;
  }

  const KernelLibrary library_;
  const std::vector<format::KernelFunction> kernels_;
  const Routine main_;
  const std::shared_ptr<const std::byte> weights_;
  const Memory prepared_;
  const std::shared_ptr<BlockCache> blocks_;
  const Environment environment_;
  std::vector<std::unique_ptr<Executor>> idleExecutors_;
};

Model::Model(const format::Artifact& artifact, const Options& options)
    : state_(std::make_unique<State>(artifact, chooseParallelism(options.threads))) {}

Model::Model(Model&&) noexcept = default;
Model& Model::operator=(Model&&) noexcept = default;
Model::~Model() = default;

Model Model::load(const std::string& path, const Options& options) {
  return Model(format::Artifact::open(path), options);
}

const format::Artifact& Model::artifact() const { return state_->artifact; }
const Signature& Model::signature() const { return state_->signature; }
int Model::threads() const { return state_->threads(); }

std::vector<Tensor> Model::run(std::span<const Tensor> inputs, Profile* profile) const {
  return state_->run(inputs, profile);
}

std::vector<Tensor> Model::run(const std::map<std::string, Tensor>& inputs, Profile* profile) const {
  return state_->run(signature().arrange(inputs), profile);
}

}  // namespace kiln::runtime
