#include "support/precision.h"

#include <algorithm>
#include <array>

#include "support/error.h"

namespace kiln {
namespace {

constexpr std::array<std::string_view, 3> kPrecisionNames{"highest", "high", "medium"};

}  // namespace

std::string_view nameOf(Precision precision) {
  const auto position = static_cast<size_t>(precision);
  return position < kPrecisionNames.size() ? kPrecisionNames[position] : "unknown";
}

Precision precisionNamed(std::string_view name) {
  const auto* found = std::ranges::find(kPrecisionNames, name);
  if (found == kPrecisionNames.end())
    throw InputError(R"(the precision must be "highest", "high" or "medium", not {})", quote(name));
  return static_cast<Precision>(found - kPrecisionNames.begin());
}

Precision precisionOf(DType dtype) {
  return dtype == DType::BF16  ? Precision::Medium
         : dtype == DType::F16 ? Precision::High
                               : Precision::Highest;
}

DType floatAsAccurateAs(Precision precision) {
  return precision == Precision::Medium ? DType::BF16
         : precision == Precision::High ? DType::F16
                                        : DType::F32;
}

}  // namespace kiln
