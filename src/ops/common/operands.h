#pragma once

#include "ir/op.h"

// Checks that the definitions share. Each throws ModelError.

namespace kiln::ops {

inline bool isByte(DType dtype) { return dtype == DType::I8 || dtype == DType::U8; }

void checkFloat(const ir::Value& value);
void checkBytes(const ir::Value& value);
void checkSameDType(const ir::Value& a, const ir::Value& b);
/// `role` says what the value is to the operator: "weights".
void checkRank(const ir::Value& value, int64_t rank, std::string_view role);
void checkLeastRank(const ir::Value& value, int64_t rank, std::string_view role);

/// The attribute `name`, which has one entry for each axis of `x`.
const sym::Exprs& perAxis(const ir::Attributes& attributes, std::string_view name, const ir::Value& x);

/// Requires that no size is negative.
void requireSizes(ir::Call& call, const ir::Shape& shape);

}  // namespace kiln::ops
