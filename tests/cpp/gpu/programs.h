#pragma once

#include "../format/assembler.h"
#include "../testing.h"
#include "format/artifact_writer.h"
#include "format/compression.h"
#include "runtime/model.h"

namespace kiln::test {

using Values = std::vector<int64_t>;

/// The mock CUDA driver has the same kernels.
constexpr const char* kSource = R"(
#define BUFFER(name) __global char* name, ulong name##_offset
#define ITEM(name, index) ((__global long*)(name + name##_offset))[index]
#define TAIL long first, __global int* fault, int base

__kernel void add(BUFFER(sum), BUFFER(a), BUFFER(b), TAIL) {
  const long task = first + get_group_id(0);
  ITEM(sum, task) = ITEM(a, task) + ITEM(b, task);
}

__kernel void look_up(BUFFER(found), BUFFER(table), BUFFER(indices), long size, TAIL) {
  const long task = first + get_group_id(0);
  const long index = ITEM(indices, task);
  if (index >= 0 && index < size) ITEM(found, task) = ITEM(table, index);
  else atomic_min(fault, base + (index < 0 ? 0 : 1));
}
)";

/// As much of each as the mock driver reads.
constexpr const char* kCubin = "cubin, release 12.4, .target sm_90";
constexpr const char* kPtx = "// Cuda compilation tools, release 12.4, V12.4.131\n.target sm_90";

inline Tensor vectorOf(const Values& values) {
  return Tensor::fromIntegers(DType::I64, {std::ssize(values)}, values);
}

/// A program for a GPU with one input, an int64 vector of any length.
struct GpuAssembler : Assembler {
  explicit GpuAssembler(Device device) {
    program.target->device = device;
    program.target->compute_capability = 90;
    program.device_code.push_back(std::make_unique<DeviceCodeT>(
        DeviceCodeT{{}, compress(kCubin), compress(device == Device::Cuda ? kPtx : kSource)}));
  }

  LaunchT& launchOnGpu(const std::string& symbol, std::vector<Address> buffers, std::vector<uint32_t> sizes,
                       uint32_t tasks) {
    LaunchT& added = launch(symbol, std::move(buffers), std::move(sizes), tasks);
    program.kernels.back()->threads = 1;
    program.kernels.back()->overlaps = true;
    return added;
  }

  uint32_t add(uint32_t a, uint32_t b) {
    const uint32_t sum = allocate(bytes);
    launchOnGpu("add", {{sum, 0}, {a, 0}, {b, 0}}, {}, n.size);
    return sum;
  }

  Artifact link(const Values& weights = {}) const {
    ArtifactWriter writer(program, {}, "");
    writer.writeWeights(0, std::as_bytes(std::span(weights)));
    return writer.finish();
  }

  Artifact returning(uint32_t buffer, const Values& weights = {}) {
    output("y", DType::I64, {n}, buffer);
    return link(weights);
  }

  const Axis n{size(), "n"};
  const uint32_t x = input("x", DType::I64, {n});
  const uint32_t bytes = compute(SizeOp::Multiply, n.size, size(8));
};

/// y = 8x, in three launches.
inline Artifact timesEight(Device device) {
  GpuAssembler assembler(device);
  const uint32_t twice = assembler.add(assembler.x, assembler.x);
  const uint32_t fourTimes = assembler.add(twice, twice);
  return assembler.returning(assembler.add(fourTimes, fourTimes));
}

inline Values run(const runtime::Model& model, const Values& x) {
  return model.run(std::vector{vectorOf(x)})[0].toIntegers();
}

}  // namespace kiln::test
