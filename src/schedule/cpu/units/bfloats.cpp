// bfloat16, summed in float32. The instruction takes a denormal for zero.

#include <bit>

#include "schedule/cpu/units/unit.h"

namespace kiln::schedule::cpu {
namespace {

loop::Value roundToBfloats(loop::Builder& b, loop::Value floats, loop::Value /*factor*/) {
  return b.roundToNormalBfloat(floats);
}

void roundWeightsToBfloats(std::span<const float> floats, std::span<uint16_t> terms) {
  for (size_t i = 0; i < floats.size(); ++i) {
    const auto bits = std::bit_cast<uint32_t>(floats[i]);
    terms[i] = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
}

ir::Scalar decodeBfloat(const ir::Scalar& word) { return bitcast(DType::F32, word); }

}  // namespace

std::optional<ProductUnit> bfloatUnit(const Machine& machine) {
  if (machine.bfloatRate <= 1) return std::nullopt;
  return ProductUnit{.name = "bf16",
                     .term = DType::BF16,
                     .word = DType::I32,
                     .sum = DType::F32,
                     .termsPerWord = 2,
                     .rate = machine.bfloatRate,
                     .encoding = Encoding{.precision = Precision::Medium,
                                          .round = roundToBfloats,
                                          .roundWeights = roundWeightsToBfloats,
                                          .decode = decodeBfloat}};
}

}  // namespace kiln::schedule::cpu
