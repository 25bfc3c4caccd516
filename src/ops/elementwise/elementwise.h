#pragma once

#include "ir/builder.h"

// Functions of single elements. Operands broadcast as in NumPy. An operator without a builder function has
// no attributes: `builder.add(ops::kExp, {x})`.

namespace kiln::ops {

/// One for each ir::Arithmetic, with its meaning.
extern const ir::Op kNeg, kAbs, kNot, kFloor, kCeil, kRound, kSqrt, kExp, kExpm1, kLog, kLog1p, kTanh, kErf;
extern const ir::Op kSin, kCos, kTan, kAsin, kAcos, kAtan, kSinh, kCosh, kAsinh, kAcosh, kAtanh;
extern const ir::Op kAdd, kSub, kMul, kDiv, kRem, kMin, kMax, kPow, kAnd, kOr, kXor, kShiftLeft, kShiftRight;
extern const ir::Op kFastExp, kFastTanh, kFastErf, kEqual, kLess, kLessEqual, kSelect;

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

/// As ir::cast and ir::bitcast. The builder functions add nothing if the dtype is already right.
extern const ir::Op kCast, kBitcast;
ir::Value cast(ir::Builder& builder, const ir::Value& x, DType dtype);
ir::Value bitcast(ir::Builder& builder, const ir::Value& x, DType dtype);
/// Whether the node is a cast of float32 to 16 bits with the attribute "optional". Such a cast only gives a
/// result its type, so its users may take the float32, as they do from any other operator. See
/// eval/widening.h.
bool isOptionalRounding(const ir::Node& node);

/// The remainder that takes the divisor's sign, like Python's. For integers x % 0 is 0.
extern const ir::Op kFloorMod;
/// An integer to the power of an integer of any dtype, exact but for wrapping. A negative power is 0 unless
/// the base is 1 or -1.
extern const ir::Op kIntegerPow;
/// -1, 0 or 1, and NaN for NaN.
extern const ir::Op kSign;
/// Both are false for integers.
extern const ir::Op kIsNan, kIsInf;

/// The dtype in which sums and formulas of several steps are worked out: f32 for the 16-bit floats.
constexpr DType workingType(DType dtype) {
  return dtype == DType::F16 || dtype == DType::BF16 ? DType::F32 : dtype;
}

}  // namespace kiln::ops
