#pragma once

#include "../format/program_builder.h"
#include "../testing.h"
#include "format/artifact_writer.h"
#include "runtime/model.h"

namespace kiln::test {

using Values = std::vector<int64_t>;

inline Tensor vectorOf(const Values& values) {
  return Tensor::fromIntegers(DType::I64, {std::ssize(values)}, values);
}

/// Joins a program to the kernels of kernels.c.
inline Artifact link(const ProgramBuilder& builder, const Values& weights = {},
                     const char* kernels = KERNELS_1) {
  ArtifactWriter writer(builder.program, MappedFile::open(kernels)->bytes(), "");
  writer.writeWeights(0, std::as_bytes(std::span(weights)));
  return writer.finish();
}

/// sum = a + b, for int64 vectors of any length n.
inline Artifact addition() {
  ProgramBuilder builder;
  const ProgramBuilder::Axis n{builder.size(), "n"};
  const uint32_t a = builder.input("a", DType::I64, {n});
  const uint32_t b = builder.input("b", DType::I64, {n});
  const uint32_t bytes = builder.compute(SizeOp::Multiply, n.size, builder.size(8));
  const uint32_t sum = builder.allocate(bytes);
  LaunchT& launch = builder.launch("add", {{sum, 0}, {a, 0}, {b, 0}}, {}, n.size);
  launch.scratch_bytes = builder.size(8);
  launch.nodes = {"the sum"};
  launch.flops = n.size;
  launch.bytes = bytes;
  builder.output("sum", DType::I64, {n}, sum);
  return link(builder);
}

}  // namespace kiln::test
