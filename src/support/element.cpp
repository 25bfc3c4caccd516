#include "support/element.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace kiln {
namespace {

template <typename T>
T read(const std::byte* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

template <typename T>
void write(std::byte* at, T value) {
  std::memcpy(at, &value, sizeof value);
}

constexpr int kFractionBits = 52;
constexpr int kExponentBias = 1023;

/// As ldexp and ilogb give them, but without a call. `magnitude` is not negative.
double powerOfTwo(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + kExponentBias) << kFractionBits);
}
int exponentOf(double magnitude) {
  return static_cast<int>(std::bit_cast<uint64_t>(magnitude) >> kFractionBits) - kExponentBias;
}

/// Rounds once, straight from the double; going through float would round twice.
double roundToFormat(double value, int digits, int lowestExponent, double largest) {
  if (!std::isfinite(value) || value == 0) return value;
  const double magnitude = std::abs(value);
  if (magnitude / 2 > largest) return std::copysign(INFINITY, value);
  // Adding a power of two whose last place is the format's rounds away all that lies below.
  const int step = std::max(exponentOf(magnitude), lowestExponent) - (digits - 1);
  const double shift = powerOfTwo(step + kFractionBits);
  const double rounded = magnitude + shift - shift;
  return std::copysign(rounded > largest ? INFINITY : rounded, value);
}

double decodeHalf(uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  double magnitude = exponent == 0 ? fraction * 0x1p-24 : (fraction + 1024) * powerOfTwo(exponent - 25);
  if (exponent == 31) magnitude = fraction == 0 ? INFINITY : NAN;
  // A branch on the sign would be mispredicted half of the time.
  return std::bit_cast<double>(std::bit_cast<uint64_t>(magnitude) | uint64_t{bits & 0x8000U} << 48);
}

/// `value` is already a float16 value.
uint16_t encodeHalf(double value) {
  const int sign = std::signbit(value) ? 0x8000 : 0;
  const double magnitude = std::abs(value);
  if (std::isnan(value)) return sign | 0x7e00;
  if (std::isinf(value)) return sign | 0x7c00;
  if (magnitude < 0x1p-14) return sign | static_cast<int>(magnitude * 0x1p24);
  const int exponent = exponentOf(magnitude);
  return sign | (exponent + 15) << 10 | (static_cast<int>(magnitude * powerOfTwo(10 - exponent)) - 1024);
}

}  // namespace

double readFloat(DType type, const std::byte* at) {
  switch (type) {
    case DType::F32: return read<float>(at);
    case DType::F64: return read<double>(at);
    case DType::F16: return decodeHalf(read<uint16_t>(at));
    case DType::BF16: return std::bit_cast<float>(uint32_t{read<uint16_t>(at)} << 16);
    case DType::U64: return static_cast<double>(read<uint64_t>(at));
    default: return static_cast<double>(readInteger(type, at));
  }
}

int64_t readInteger(DType type, const std::byte* at) {
  switch (type) {
    case DType::Bool: return read<uint8_t>(at) != 0 ? 1 : 0;
    case DType::I8: return read<int8_t>(at);
    case DType::I16: return read<int16_t>(at);
    case DType::I32: return read<int32_t>(at);
    case DType::U8: return read<uint8_t>(at);
    case DType::U16: return read<uint16_t>(at);
    case DType::U32: return read<uint32_t>(at);
    case DType::I64:
    case DType::U64: return read<int64_t>(at);
    default: return saturateTo(DType::I64, readFloat(type, at));
  }
}

void writeFloat(DType type, std::byte* at, double value) {
  switch (type) {
    case DType::F32: write(at, static_cast<float>(value)); break;
    case DType::F64: write(at, value); break;
    case DType::F16: write(at, encodeHalf(roundTo(type, value))); break;
    case DType::BF16:
      write<uint16_t>(at, std::bit_cast<uint32_t>(static_cast<float>(roundTo(type, value))) >> 16);
      break;
    default: writeInteger(type, at, saturateTo(type, value));
  }
}

void writeInteger(DType type, std::byte* at, int64_t value) {
  if (type == DType::F32) {
    write(at, static_cast<float>(value));
  } else if (isFloat(type)) {
    writeFloat(type, at, static_cast<double>(value));
  } else {
    static_assert(std::endian::native == std::endian::little);
    const int64_t wrapped = wrapTo(type, value);
    std::memcpy(at, &wrapped, byteSize(type));
  }
}

double roundTo(DType type, double value) {
  switch (type) {
    case DType::F32: return static_cast<float>(value);
    case DType::F16: return roundToFormat(value, 11, -14, 65504.0);
    case DType::BF16: return roundToFormat(value, 8, -126, 0x1.fep127);
    default: return value;
  }
}

int64_t wrapTo(DType type, int64_t value) {
  switch (type) {
    case DType::Bool: return value != 0 ? 1 : 0;
    case DType::I8: return static_cast<int8_t>(value);
    case DType::I16: return static_cast<int16_t>(value);
    case DType::I32: return static_cast<int32_t>(value);
    case DType::U8: return static_cast<uint8_t>(value);
    case DType::U16: return static_cast<uint16_t>(value);
    case DType::U32: return static_cast<uint32_t>(value);
    default: return value;
  }
}

int64_t saturateTo(DType type, double value) {
  if (type == DType::Bool) return value != 0 ? 1 : 0;
  if (std::isnan(value)) return 0;
  const int valueBits = static_cast<int>(byteSize(type) * 8) - (isSigned(type) ? 1 : 0);
  if (value >= powerOfTwo(valueBits)) return highestInteger(type);
  if (value <= static_cast<double>(lowestInteger(type))) return lowestInteger(type);
  return isSigned(type) ? static_cast<int64_t>(value) : static_cast<int64_t>(static_cast<uint64_t>(value));
}

int64_t lowestInteger(DType type) { return isSigned(type) ? -highestInteger(type) - 1 : 0; }

int64_t highestInteger(DType type) {
  if (type == DType::Bool) return 1;
  const int64_t unusedBits = 64 - byteSize(type) * 8 + (isSigned(type) ? 1 : 0);
  return static_cast<int64_t>(std::numeric_limits<uint64_t>::max() >> unusedBits);
}

}  // namespace kiln
