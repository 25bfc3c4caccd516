#pragma once

#include <memory>
#include <string>
#include <vector>

#include "format/cpu_features.h"
#include "format/program_generated.h"
#include "support/dtype.h"

namespace kiln::test {

using namespace kiln::format;

constexpr auto kWeights = static_cast<uint32_t>(FixedBuffer::Weights);
constexpr auto kPrepared = static_cast<uint32_t>(FixedBuffer::Prepared);
constexpr auto kArena = static_cast<uint32_t>(FixedBuffer::Arena);

/// Writes register programs by hand.
class Assembler {
 public:
  /// A size register, and the name that makes it a variable dimension.
  struct Axis {
    uint32_t size;
    std::string name = {};
  };

  Assembler() {
    program.target = std::make_unique<TargetT>();
    program.target->architecture = hostArchitecture();
    program.buffer_count = kArena + 1;
    size(0);
  }

  uint32_t size(int64_t value = 0) {
    program.sizes.push_back(value);
    return program.sizes.size() - 1;
  }

  uint32_t buffer() { return program.buffer_count++; }

  uint32_t input(const std::string& name, DType dtype, const std::vector<Axis>& shape) {
    program.inputs.push_back(port(name, dtype, shape, buffer()));
    return program.inputs.back()->buffer;
  }

  void output(const std::string& name, DType dtype, const std::vector<Axis>& shape, uint32_t buffer) {
    program.outputs.push_back(port(name, dtype, shape, buffer));
  }

  /// Returns the action, so that its fields can be set.
  template <typename Action>
  Action& emit(Action action) {
    code->push_back(std::make_unique<InstructionT>());
    code->back()->action.Set(std::move(action));
    return *static_cast<Action*>(code->back()->action.value);
  }

  uint32_t compute(SizeOp op, uint32_t left, uint32_t right) {
    return emit(ComputeSizeT{{}, op, size(), left, right}).result;
  }

  uint32_t allocate(uint32_t bytes) { return emit(AllocateT{{}, buffer(), bytes}).buffer; }

  uint32_t readSize(Address source) {
    ReadSizeT& action = emit(ReadSizeT{});
    action.source = std::make_unique<Address>(source);
    return action.result = size();
  }

  uint32_t share(Address source) {
    ShareT& action = emit(ShareT{});
    action.source = std::make_unique<Address>(source);
    return action.buffer = buffer();
  }

  void copy(Address destination, Address source, uint32_t bytes) {
    CopyT& action = emit(CopyT{});
    action.destination = std::make_unique<Address>(destination);
    action.source = std::make_unique<Address>(source);
    action.bytes = bytes;
  }

  void append(uint32_t buffer, uint32_t position, Address source, uint32_t bytes) {
    AppendT& action = emit(AppendT{});
    action.buffer = buffer;
    action.position = position;
    action.source = std::make_unique<Address>(source);
    action.bytes = bytes;
  }

  LaunchT& launch(const std::string& symbol, std::vector<Address> buffers, std::vector<uint32_t> sizes,
                  uint32_t tasks) {
    program.kernels.push_back(std::make_unique<KernelT>(KernelT{{}, symbol, "the kernel " + symbol}));
    const auto kernel = static_cast<uint32_t>(program.kernels.size() - 1);
    return emit(LaunchT{{}, kernel, std::move(buffers), std::move(sizes), tasks});
  }

  ProgramT program;
  /// The list that emit() adds to.
  std::vector<std::unique_ptr<InstructionT>>* code = &program.main;

 private:
  static std::unique_ptr<PortT> port(const std::string& name, DType dtype, const std::vector<Axis>& shape,
                                     uint32_t buffer) {
    auto port = std::make_unique<PortT>();
    port->name = name;
    port->dtype = static_cast<uint8_t>(dtype);
    port->buffer = buffer;
    for (const Axis& axis : shape) {
      port->shape.push_back(std::make_unique<DimensionT>(DimensionT{{}, axis.size, axis.name}));
    }
    return port;
  }
};

}  // namespace kiln::test
