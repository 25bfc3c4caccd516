#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "runtime/memory.h"
#include "runtime/profile.h"
#include "runtime/routine.h"
#include "runtime/thread_pool.h"
#include "support/tensor.h"

namespace kiln::runtime {

/// What all runs of one model share.
struct Environment {
  const format::ProgramT* program = nullptr;
  const std::byte* weights = nullptr;
  std::byte* prepared = nullptr;
  BlockCache* blocks = nullptr;
  Parallelism parallelism;
  /// Fill memory with garbage before it is used.
  bool poison = false;
};

/// The register machine, with the arena and scratch memory of one run. It serves one run after another.
class Executor {
 public:
  Executor(const Environment& environment, const Routine& routine, int64_t arenaBytes);

  /// Runs a routine that has no inputs or outputs.
  void prepare();

  /// The inputs must have passed Signature::check. Launches are appended to `profile`, if there is one.
  std::vector<Tensor> run(std::span<const Tensor> inputs, Profile* profile);

 private:
  struct BufferRegister {
    std::byte* data = nullptr;
    /// Null for memory that outlives the run.
    std::shared_ptr<Memory> block;

    /// The bytes from `data` to the end of the block.
    int64_t room() const { return block ? block->data() + block->size() - data : 0; }
  };

  void reset();
  void releaseBuffers();
  void bindDimensions(std::span<const Tensor> inputs);
  void bindInput(uint32_t buffer, const Tensor& input);
  void executeRoutine();
  Tensor takeOutput(const format::PortT& port);

  void execute(const BoundLaunch& launch);
  void execute(const format::ComputeSizeT& step);
  void execute(const format::ReadSizeT& step);
  void execute(const format::RequireT& step);
  void execute(const format::AllocateT& step);
  void execute(const format::ShareT& step);
  void execute(const format::ReleaseT& step);
  void execute(const format::CopyT& step);
  void execute(const format::AppendT& step);
  void execute(const format::JumpT& step);
  void execute(const format::JumpUnlessPositiveT& step);

  std::byte* locate(const format::Address& address) const;
  /// The value of a size register that must not be negative.
  int64_t extent(uint32_t sizeRegister) const;
  BufferRegister allocate(int64_t bytes) const;
  void reserveScratch(int64_t bytes);
  int32_t runAndRecord(const Job& job, const format::LaunchT& launch);

  const Environment environment_;
  const Routine& routine_;
  Memory arena_;
  std::unique_ptr<Memory> scratch_;
  int64_t scratchStride_ = 0;

  std::vector<int64_t> sizes_;
  std::vector<BufferRegister> buffers_;
  std::vector<void*> bufferArguments_;
  std::vector<int64_t> sizeArguments_;
  size_t nextStep_ = 0;
  PoolLease* pool_ = nullptr;
  Profile* profile_ = nullptr;
};

}  // namespace kiln::runtime
