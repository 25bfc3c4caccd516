#include "codegen/llvm_arithmetic.h"

#include <llvm/IR/Module.h>
#include <llvm/IR/PatternMatch.h>

#include <cmath>

#include "codegen/llvm_halves.h"
#include "support/error.h"

namespace kiln::codegen {
namespace {

using ir::Arithmetic;
using Builder = llvm::IRBuilder<>;
using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

Value* callLibrary(Builder& b, std::string_view name, llvm::ArrayRef<Value*> operands) {
  llvm::Type* type = operands[0]->getType();
  if (auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(type)) {
    Value* result = llvm::PoisonValue::get(type);
    for (unsigned lane = 0; lane < vector->getNumElements(); ++lane) {
      llvm::SmallVector<Value*, 2> scalars;
      for (Value* operand : operands) scalars.push_back(b.CreateExtractElement(operand, lane));
      result = b.CreateInsertElement(result, callLibrary(b, name, scalars), lane);
    }
    return result;
  }
  const llvm::SmallVector<llvm::Type*, 2> parameters(operands.size(), type);
  const auto callee = b.GetInsertBlock()->getModule()->getOrInsertFunction(
      std::string(name) + (type->isFloatTy() ? "f" : ""), llvm::FunctionType::get(type, parameters, false));
  llvm::CallInst* call = b.CreateCall(callee, operands);
  call->addFnAttr(llvm::Attribute::NoBuiltin);
  call->setDoesNotAccessMemory();
  return call;
}

/// Keeps `x` unless `y` beats it, which passes on a NaN in `x` and is one instruction on x86.
Value* floatExtreme(Builder& b, bool largest, Value* x, Value* y) {
  using llvm::PatternMatch::m_NonNaN;
  using llvm::PatternMatch::match;
  if (match(x, m_NonNaN())) std::swap(x, y);
  Value* result = b.CreateSelect(largest ? b.CreateFCmpOGT(y, x) : b.CreateFCmpOLT(y, x), y, x);
  return match(y, m_NonNaN()) ? result : b.CreateSelect(b.CreateFCmpUNO(y, y), y, result);
}

Value* applyToFloats(Builder& b, Arithmetic op, llvm::ArrayRef<Value*> operands) {
  Value* x = operands.front();
  Value* y = operands.back();
  switch (op) {
    case Arithmetic::Neg: return b.CreateFNeg(x);
    case Arithmetic::Abs: return b.CreateUnaryIntrinsic(intrinsic::fabs, x);
    case Arithmetic::Floor: return b.CreateUnaryIntrinsic(intrinsic::floor, x);
    case Arithmetic::Ceil: return b.CreateUnaryIntrinsic(intrinsic::ceil, x);
    case Arithmetic::Round: return b.CreateUnaryIntrinsic(intrinsic::nearbyint, x);
    case Arithmetic::Sqrt: return b.CreateUnaryIntrinsic(intrinsic::sqrt, x);
    case Arithmetic::Add: return b.CreateFAdd(x, y);
    case Arithmetic::Sub: return b.CreateFSub(x, y);
    case Arithmetic::Mul: return b.CreateFMul(x, y);
    case Arithmetic::Div: return b.CreateFDiv(x, y);
    case Arithmetic::Rem: return callLibrary(b, "fmod", operands);
    case Arithmetic::Min: return floatExtreme(b, false, x, y);
    case Arithmetic::Max: return floatExtreme(b, true, x, y);
    case Arithmetic::Equal: return b.CreateFCmpOEQ(x, y);
    case Arithmetic::Less: return b.CreateFCmpOLT(x, y);
    case Arithmetic::LessEqual: return b.CreateFCmpOLE(x, y);
    default:
      ensure(isTranscendental(op), "not a function of floats");
      return callLibrary(b, nameOf(op), operands);
  }
}

Value* divideIntegers(Builder& b, bool remainder, bool hasSign, Value* x, Value* y) {
  llvm::Type* type = x->getType();
  Value* zero = llvm::Constant::getNullValue(type);
  Value* byZero = b.CreateICmpEQ(y, zero);
  Value* byMinusOne = hasSign ? b.CreateICmpEQ(y, llvm::Constant::getAllOnesValue(type)) : byZero;
  Value* divisor = b.CreateSelect(b.CreateOr(byZero, byMinusOne), llvm::ConstantInt::get(type, 1), y);
  if (remainder) return hasSign ? b.CreateSRem(x, divisor) : b.CreateURem(x, divisor);
  Value* quotient = hasSign ? b.CreateSelect(byMinusOne, b.CreateNeg(x), b.CreateSDiv(x, divisor))
                            : b.CreateUDiv(x, divisor);
  return b.CreateSelect(byZero, zero, quotient);
}

Value* shift(Builder& b, bool left, bool hasSign, Value* x, Value* amount) {
  llvm::Type* type = x->getType();
  Value* last = llvm::ConstantInt::get(type, type->getScalarSizeInBits() - 1);
  Value* tooFar = b.CreateICmpUGT(amount, last);
  Value* safe = b.CreateSelect(tooFar, last, amount);
  if (!left && hasSign) return b.CreateAShr(x, safe);
  return b.CreateSelect(tooFar, llvm::Constant::getNullValue(type),
                        left ? b.CreateShl(x, safe) : b.CreateLShr(x, safe));
}

Value* applyToIntegers(Builder& b, Arithmetic op, bool hasSign, Value* x, Value* y) {
  switch (op) {
    case Arithmetic::Neg: return b.CreateNeg(x);
    case Arithmetic::Abs: return hasSign ? b.CreateBinaryIntrinsic(intrinsic::abs, x, b.getFalse()) : x;
    case Arithmetic::Not: return b.CreateNot(x);
    case Arithmetic::Add: return b.CreateAdd(x, y);
    case Arithmetic::Sub: return b.CreateSub(x, y);
    case Arithmetic::Mul: return b.CreateMul(x, y);
    case Arithmetic::Div:
    case Arithmetic::Rem: return divideIntegers(b, op == Arithmetic::Rem, hasSign, x, y);
    case Arithmetic::Min: return b.CreateBinaryIntrinsic(hasSign ? intrinsic::smin : intrinsic::umin, x, y);
    case Arithmetic::Max: return b.CreateBinaryIntrinsic(hasSign ? intrinsic::smax : intrinsic::umax, x, y);
    case Arithmetic::And: return b.CreateAnd(x, y);
    case Arithmetic::Or: return b.CreateOr(x, y);
    case Arithmetic::Xor: return b.CreateXor(x, y);
    case Arithmetic::ShiftLeft:
    case Arithmetic::ShiftRight: return shift(b, op == Arithmetic::ShiftLeft, hasSign, x, y);
    case Arithmetic::Equal: return b.CreateICmpEQ(x, y);
    case Arithmetic::Less: return hasSign ? b.CreateICmpSLT(x, y) : b.CreateICmpULT(x, y);
    case Arithmetic::LessEqual: return hasSign ? b.CreateICmpSLE(x, y) : b.CreateICmpULE(x, y);
    default: internalError("not a function of integers");
  }
}

/// The largest integer is no float, so the result is chosen after the conversion.
Value* saturateWide(Builder& b, Value* value, bool hasSign, llvm::Type* type) {
  const unsigned bits = type->getScalarSizeInBits();
  const double limit = std::ldexp(1, static_cast<int>(hasSign ? bits - 1 : bits));
  const auto real = [&](double number) { return llvm::ConstantFP::get(value->getType(), number); };
  const llvm::APInt lowest = hasSign ? llvm::APInt::getSignedMinValue(bits) : llvm::APInt::getZero(bits);
  Value* result = hasSign ? b.CreateFPToSI(value, type) : b.CreateFPToUI(value, type);
  result = b.CreateSelect(b.CreateFCmpOLT(value, real(limit)), result, llvm::ConstantInt::get(type, ~lowest));
  result = b.CreateSelect(b.CreateFCmpOGT(value, real(hasSign ? -limit : 0)), result,
                          llvm::ConstantInt::get(type, lowest));
  return b.CreateSelect(b.CreateFCmpUNO(value, value), llvm::Constant::getNullValue(type), result);
}

/// LLVM's own saturating conversion goes lane by lane on x86. Narrow types fit a clamp instead.
Value* saturate(Builder& b, Value* value, DType to, llvm::Type* type) {
  llvm::Type* from = value->getType();
  if (byteSize(to) > 2) return saturateWide(b, value, isSigned(to), type);
  const double span = byteSize(to) == 1 ? 256 : 65536;
  const double lowest = isSigned(to) ? -span / 2 : 0;
  Value* zero = llvm::ConstantFP::get(from, 0);
  if (isSigned(to)) {
    value = b.CreateSelect(b.CreateFCmpUNO(value, value), zero, value);
    value = floatExtreme(b, true, value, llvm::ConstantFP::get(from, lowest));
  } else {
    value = b.CreateSelect(b.CreateFCmpOGT(value, zero), value, zero);  // One maximum clears NaN too.
  }
  value = floatExtreme(b, false, value, llvm::ConstantFP::get(from, lowest + span - 1));
  return b.CreateTrunc(b.CreateFPToSI(value, type->getWithNewBitWidth(32)), type);
}

}  // namespace

llvm::Type* registerType(llvm::LLVMContext& context, loop::Type type) {
  if (type.isPointer) return llvm::PointerType::get(context, 0);
  llvm::Type* element =
      llvm::IntegerType::get(context, type.dtype == DType::Bool ? 1 : 8 * byteSize(type.dtype));
  if (type.dtype == DType::F32) element = llvm::Type::getFloatTy(context);
  if (type.dtype == DType::F64) element = llvm::Type::getDoubleTy(context);
  return type.lanes == 1 ? element : llvm::FixedVectorType::get(element, type.lanes);
}

Value* emitApply(Builder& builder, Arithmetic op, DType dtype, llvm::ArrayRef<Value*> operands) {
  if (op == Arithmetic::Select) return builder.CreateSelect(operands[0], operands[1], operands[2]);
  if (isFloat(dtype)) return applyToFloats(builder, op, operands);
  return applyToIntegers(builder, op, isSigned(dtype), operands.front(), operands.back());
}

Value* emitCast(Builder& builder, const Target& target, Value* value, DType from, loop::Type to) {
  llvm::Type* type = registerType(builder.getContext(), to);
  if (from == DType::F16) return emitFromHalf(builder, target, value);
  if (to.dtype == DType::F16) return emitToHalf(builder, target, value);
  if (to.dtype == DType::BF16)
    return builder.CreateBitCast(builder.CreateFPTrunc(value, type->getWithNewType(builder.getBFloatTy())),
                                 type);
  if (to.dtype == DType::Bool) {
    Value* zero = llvm::Constant::getNullValue(value->getType());
    return isFloat(from) ? builder.CreateFCmpUNE(value, zero) : builder.CreateICmpNE(value, zero);
  }
  if (isFloat(from))
    return isFloat(to.dtype) ? builder.CreateFPCast(value, type) : saturate(builder, value, to.dtype, type);
  if (!isFloat(to.dtype)) return builder.CreateIntCast(value, type, isSigned(from));
  return isSigned(from) ? builder.CreateSIToFP(value, type) : builder.CreateUIToFP(value, type);
}

}  // namespace kiln::codegen
