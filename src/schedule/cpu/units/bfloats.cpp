// bfloat16, summed in float32. The instructions, x86's vdpbf16ps and Arm's bfdot, take a denormal for zero.

#include <bit>

#include "schedule/cpu/units/unit.h"

namespace kiln::schedule::cpu {
namespace {

loop::Value roundToBfloats(loop::Builder& b, loop::Value floats, loop::Value /*factor*/) {
  return b.roundToBfloat(floats);
}

loop::Value castToBfloats(loop::Builder& b, loop::Value floats, loop::Value /*factor*/) {
  return b.cast(DType::BF16, floats);
}

void roundWeightsToBfloats(std::span<const float> floats, std::span<uint16_t> terms) {
  for (size_t i = 0; i < floats.size(); ++i) {
    const auto bits = std::bit_cast<uint32_t>(floats[i]);
    terms[i] = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
}

ir::Scalar decodeBfloat(const ir::Scalar& word) { return bitcast(DType::F32, word); }

}  // namespace

Encoding bfloatEncoding(bool isNative) {
  return {.precision = Precision::Medium,
          .round = isNative ? roundToBfloats : castToBfloats,
          .roundWeights = roundWeightsToBfloats,
          .decode = decodeBfloat};
}

std::optional<ProductUnit> bfloatUnit(const Machine& machine) {
  if (machine.bfloatRate <= 1) return std::nullopt;
  return ProductUnit{.name = "bf16",
                     .term = DType::BF16,
                     .word = DType::I32,
                     .sum = DType::F32,
                     .termsPerWord = 2,
                     .rate = machine.bfloatRate,
                     .encoding = bfloatEncoding(true)};
}

}  // namespace kiln::schedule::cpu
