#include "support/dtype.h"

#include <array>

namespace kiln {
namespace {

struct Traits {
  std::string_view shortName;
  std::string_view longName;
  int64_t bytes;
};

constexpr std::array<Traits, 13> kTraits{{
    {"bool", "bool", 1},
    {"i8", "int8", 1},
    {"i16", "int16", 2},
    {"i32", "int32", 4},
    {"i64", "int64", 8},
    {"u8", "uint8", 1},
    {"u16", "uint16", 2},
    {"u32", "uint32", 4},
    {"u64", "uint64", 8},
    {"f16", "float16", 2},
    {"bf16", "bfloat16", 2},
    {"f32", "float32", 4},
    {"f64", "float64", 8},
}};

const Traits& traits(DType type) { return kTraits.at(static_cast<size_t>(type)); }

}  // namespace

int64_t byteSize(DType type) { return traits(type).bytes; }
std::string_view shortName(DType type) { return traits(type).shortName; }
std::string_view longName(DType type) { return traits(type).longName; }

std::optional<DType> parseDType(std::string_view name) {
  for (size_t i = 0; i < kTraits.size(); ++i) {
    if (name == kTraits[i].shortName || name == kTraits[i].longName) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace kiln
