#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace kiln {

/// Element types. Artifacts store these numbers, so new types go at the end, and into the ranges below.
enum class DType : uint8_t { Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64 };

constexpr bool isFloat(DType type) { return type >= DType::F16 && type <= DType::F64; }
constexpr bool isSigned(DType type) { return type >= DType::I8 && type <= DType::I64; }
constexpr bool isUnsigned(DType type) { return type >= DType::U8 && type <= DType::U64; }
constexpr bool isInteger(DType type) { return isSigned(type) || isUnsigned(type); }

/// Bytes per element. A bool is one byte; any value but 0 reads as true.
int64_t byteSize(DType type);

/// The short name used in the IR and in messages: "f32".
std::string_view shortName(DType type);

/// NumPy's name: "float32".
std::string_view longName(DType type);

/// Accepts both names.
std::optional<DType> parseDType(std::string_view name);

}  // namespace kiln
