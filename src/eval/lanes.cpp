#include "eval/lanes.h"

#include <cstring>

#include "support/element.h"

namespace kiln::eval {
namespace {

/// Rounds once, which going through a double would not.
template <typename Integer>
double integerToFloat(DType dtype, Integer value) {
  return dtype == DType::F32 ? static_cast<float>(value) : roundTo(dtype, static_cast<double>(value));
}

}  // namespace

Lanes Lanes::zeros(DType dtype, size_t count) {
  return {dtype, std::vector<double>(isFloat(dtype) ? count : 0), Integers(isFloat(dtype) ? 0 : count)};
}

void Lanes::normalize() {
  if (dtype == DType::F32) {
    for (double& value : reals) value = static_cast<float>(value);
  } else if (byteSize(dtype) < 8) {
    for (double& value : reals) value = roundTo(dtype, static_cast<float>(value));
    for (int64_t& value : integers) value = wrapTo(dtype, value);
  }
}

Lanes loadLanes(DType dtype, const std::byte* data, const Integers& offsets) {
  Lanes lanes = Lanes::zeros(dtype, offsets.size());
  const int64_t bytes = byteSize(dtype);
  if (dtype == DType::F32) {
    for (size_t i = 0; i < offsets.size(); ++i) {
      float value = 0;
      std::memcpy(&value, data + offsets[i] * bytes, sizeof value);
      lanes.reals[i] = value;
    }
    return lanes;
  }
  for (size_t i = 0; i < lanes.reals.size(); ++i)
    lanes.reals[i] = readFloat(dtype, data + offsets[i] * bytes);
  for (size_t i = 0; i < lanes.integers.size(); ++i) {
    lanes.integers[i] = readInteger(dtype, data + offsets[i] * bytes);
  }
  return lanes;
}

void storeLanes(const Lanes& lanes, std::byte* data) {
  const int64_t bytes = byteSize(lanes.dtype);
  for (const double real : lanes.reals) {
    if (lanes.dtype == DType::F32) {
      const auto value = static_cast<float>(real);
      std::memcpy(data, &value, sizeof value);
    } else {
      writeFloat(lanes.dtype, data, real);
    }
    data += bytes;
  }
  for (const int64_t integer : lanes.integers) {
    writeInteger(lanes.dtype, data, integer);
    data += bytes;
  }
}

Lanes castLanes(DType dtype, const Lanes& lanes) {
  Lanes result = Lanes::zeros(dtype, lanes.size());
  for (size_t i = 0; i < result.reals.size(); ++i) {
    if (isFloat(lanes.dtype)) {
      result.reals[i] = roundTo(dtype, lanes.reals[i]);
    } else if (lanes.dtype == DType::U64) {
      result.reals[i] = integerToFloat(dtype, static_cast<uint64_t>(lanes.integers[i]));
    } else {
      result.reals[i] = integerToFloat(dtype, lanes.integers[i]);
    }
  }
  for (size_t i = 0; i < result.integers.size(); ++i) {
    result.integers[i] =
        isFloat(lanes.dtype) ? saturateTo(dtype, lanes.reals[i]) : wrapTo(dtype, lanes.integers[i]);
  }
  return result;
}

Lanes bitcastLanes(DType dtype, const Lanes& lanes) {
  std::vector<std::byte> bytes(lanes.size() * byteSize(dtype));
  storeLanes(lanes, bytes.data());
  Integers offsets;
  while (offsets.size() < lanes.size()) offsets.push_back(std::ssize(offsets));
  return loadLanes(dtype, bytes.data(), offsets);
}

}  // namespace kiln::eval
