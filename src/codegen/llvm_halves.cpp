#include "codegen/llvm_halves.h"

#include <bit>

namespace kiln::codegen {
namespace {

using llvm::Value;

/// The bits of fraction that float32 has beyond float16's.
constexpr uint32_t kExtraBits = 13;
constexpr uint32_t kBiasDifference = (127 - 15) << 23;

constexpr uint32_t kHalfSign = 0x8000;
constexpr uint32_t kHalfInfinity = 0x7c00;
constexpr uint32_t kHalfQuietNan = 0x7e00;
constexpr uint32_t kHalfFraction = 0x3ff;
constexpr uint32_t kFloatInfinity = 0x7f800000;
constexpr uint32_t kFloatQuietNan = 0x7fc00000;

bool convertsHalves(const Target& target) {
  return target.architecture != "x86_64" || target.hasAll({"f16c"});
}

Value* widenByIntegers(llvm::IRBuilderBase& b, Value* bits) {
  llvm::Type* words = bits->getType()->getWithNewBitWidth(32);
  llvm::Type* floats = words->getWithNewType(b.getFloatTy());
  const auto word = [&](uint32_t value) { return llvm::ConstantInt::get(words, value); };
  Value* wide = b.CreateZExt(bits, words);
  Value* magnitude = b.CreateAnd(wide, kHalfSign - 1);
  Value* shifted = b.CreateShl(magnitude, kExtraBits);
  Value* denormal = b.CreateFMul(b.CreateSIToFP(magnitude, floats), llvm::ConstantFP::get(floats, 0x1p-24));

  Value* result = b.CreateBitCast(denormal, words);
  const auto takeAbove = [&](uint32_t limit, Value* value) {
    result = b.CreateSelect(b.CreateICmpSGT(magnitude, word(limit)), value, result);
  };
  takeAbove(kHalfFraction, b.CreateAdd(shifted, word(kBiasDifference)));
  takeAbove(kHalfInfinity - 1, word(kFloatInfinity));
  takeAbove(kHalfInfinity, b.CreateOr(shifted, kFloatQuietNan));
  return b.CreateBitCast(b.CreateOr(result, b.CreateShl(b.CreateAnd(wide, kHalfSign), 16)), floats);
}

Value* narrowByIntegers(llvm::IRBuilderBase& b, Value* value) {
  llvm::Type* floats = value->getType();
  llvm::Type* words = floats->getWithNewType(b.getInt32Ty());
  const auto word = [&](uint32_t number) { return llvm::ConstantInt::get(words, number); };
  Value* bits = b.CreateBitCast(value, words);
  Value* magnitude = b.CreateAnd(bits, INT32_MAX);
  Value* kept = b.CreateLShr(magnitude, kExtraBits);
  // The last place of 0.5 is that of float16's denormals, so the sum does the rounding.
  Value* sum = b.CreateFAdd(b.CreateBitCast(magnitude, floats), llvm::ConstantFP::get(floats, 0.5));
  // Just under half a step, or half a step if the last bit that is kept is odd.
  Value* nudge = b.CreateAdd(b.CreateAnd(kept, 1), word((1U << (kExtraBits - 1)) - 1));
  Value* normal = b.CreateLShr(b.CreateAdd(b.CreateSub(magnitude, word(kBiasDifference)), nudge), kExtraBits);

  Value* result = b.CreateSub(b.CreateBitCast(sum, words), word(std::bit_cast<uint32_t>(0.5F)));
  const auto takeAbove = [&](uint32_t limit, Value* other) {
    result = b.CreateSelect(b.CreateICmpSGT(magnitude, word(limit)), other, result);
  };
  takeAbove(std::bit_cast<uint32_t>(0x1p-14F), normal);
  takeAbove(std::bit_cast<uint32_t>(0x1p16F), word(kHalfInfinity));
  takeAbove(kFloatInfinity, b.CreateOr(b.CreateAnd(kept, kHalfFraction), kHalfQuietNan));
  result = b.CreateOr(result, b.CreateAnd(b.CreateLShr(bits, 16), kHalfSign));
  return b.CreateTrunc(result, words->getWithNewBitWidth(16));
}

}  // namespace

Value* emitFromHalf(llvm::IRBuilderBase& builder, const Target& target, Value* bits) {
  if (!convertsHalves(target)) return widenByIntegers(builder, bits);
  llvm::Type* type = bits->getType();
  return builder.CreateFPExt(builder.CreateBitCast(bits, type->getWithNewType(builder.getHalfTy())),
                             type->getWithNewType(builder.getFloatTy()));
}

Value* emitToHalf(llvm::IRBuilderBase& builder, const Target& target, Value* floats) {
  if (!convertsHalves(target)) return narrowByIntegers(builder, floats);
  llvm::Type* type = floats->getType();
  return builder.CreateBitCast(builder.CreateFPTrunc(floats, type->getWithNewType(builder.getHalfTy())),
                               type->getWithNewType(builder.getInt16Ty()));
}

}  // namespace kiln::codegen
