#pragma once

#include "ir/builder.h"

// Functions of single elements. Operands broadcast as in NumPy. An operator without a builder function has
// no attributes: `builder.add(ops::kExp, {x})`.

namespace kiln::ops {

extern const ir::Op kNeg, kAbs, kNot, kFloor, kCeil, kRound, kSqrt, kExp, kExpm1, kLog, kLog1p, kTanh, kErf;
extern const ir::Op kFastExp, kFastTanh, kFastErf, kSin, kCos, kTan, kAsin, kAcos, kAtan, kSinh, kCosh;
extern const ir::Op kAsinh, kAcosh, kAtanh, kAdd, kSub, kMul, kDiv, kRem, kPow, kAnd, kOr, kXor, kShiftLeft;
extern const ir::Op kShiftRight, kEqual, kLess, kLessEqual, kMin, kMax, kSelect, kCast, kBitcast, kFloorMod;
extern const ir::Op kIntegerPow, kSign, kIsNan, kIsInf;

ir::Value add(ir::Builder& builder, const ir::Value& a, const ir::Value& b);
ir::Value sub(ir::Builder& builder, const ir::Value& a, const ir::Value& b);
ir::Value mul(ir::Builder& builder, const ir::Value& a, const ir::Value& b);
ir::Value div(ir::Builder& builder, const ir::Value& a, const ir::Value& b);
ir::Value minimum(ir::Builder& builder, const ir::Value& a, const ir::Value& b);
ir::Value maximum(ir::Builder& builder, const ir::Value& a, const ir::Value& b);
ir::Value equal(ir::Builder& builder, const ir::Value& a, const ir::Value& b);
ir::Value less(ir::Builder& builder, const ir::Value& a, const ir::Value& b);
ir::Value lessEqual(ir::Builder& builder, const ir::Value& a, const ir::Value& b);
ir::Value greater(ir::Builder& builder, const ir::Value& a, const ir::Value& b);
ir::Value greaterEqual(ir::Builder& builder, const ir::Value& a, const ir::Value& b);
ir::Value select(ir::Builder& builder, const ir::Value& condition, const ir::Value& then,
                 const ir::Value& otherwise);

/// These two add nothing if the dtype is already right.
ir::Value cast(ir::Builder& builder, const ir::Value& x, DType dtype);
ir::Value bitcast(ir::Builder& builder, const ir::Value& x, DType dtype);
/// Whether the node is a cast of float32 to 16 bits with the attribute "optional". Such a cast only gives a
/// result its type, so its users may take the float32, as they do from any other operator. See
/// eval/widening.h.
bool isOptionalRounding(const ir::Node& node);

/// The dtype in which sums and formulas of several steps are worked out: f32 for the 16-bit floats.
constexpr DType workingType(DType dtype) {
  return dtype == DType::F16 || dtype == DType::BF16 ? DType::F32 : dtype;
}

}  // namespace kiln::ops
