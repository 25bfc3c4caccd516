#pragma once

#include "../format/assembler.h"
#include "../testing.h"
#include "format/artifact_writer.h"
#include "runtime/model.h"

namespace kiln::test {

using Values = std::vector<int64_t>;

inline Tensor vectorOf(const Values& values) {
  return Tensor::fromIntegers(DType::I64, {std::ssize(values)}, values);
}

/// Joins a program to the kernels of kernels.c.
inline Artifact link(const Assembler& assembler, const Values& weights = {},
                     const char* kernels = KERNELS_1) {
  ArtifactWriter writer(assembler.program, FileBytes::read(kernels)->bytes(), "");
  writer.writeWeights(0, std::as_bytes(std::span(weights)));
  return writer.finish();
}

/// sum = a + b, for int64 vectors of any length n.
inline Artifact addition() {
  Assembler assembler;
  const Assembler::Axis n{assembler.size(), "n"};
  const uint32_t a = assembler.input("a", DType::I64, {n});
  const uint32_t b = assembler.input("b", DType::I64, {n});
  const uint32_t bytes = assembler.compute(SizeOp::Multiply, n.size, assembler.size(8));
  const uint32_t sum = assembler.allocate(bytes);
  LaunchT& launch = assembler.launch("add", {{sum, 0}, {a, 0}, {b, 0}}, {}, n.size);
  launch.scratch_bytes = assembler.size(8);
  launch.nodes = {"the sum"};
  launch.flops = n.size;
  launch.bytes = bytes;
  assembler.output("sum", DType::I64, {n}, sum);
  return link(assembler);
}

}  // namespace kiln::test
