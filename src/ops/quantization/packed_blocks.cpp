#include "ops/quantization/packed_blocks.h"

#include <algorithm>
#include <array>

#include "ops/common/formulas.h"
#include "ops/common/operands.h"
#include "ops/table.h"

namespace kiln::ops {

using namespace ir;
using sym::Expr;
using sym::Exprs;

namespace {

constexpr int64_t kBlockElements = 32;

using Levels = std::array<int8_t, 16>;
constexpr Levels kUnevenLevels{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
/// Twice the values of the 4-bit floats.
constexpr Levels kFloatLevels{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

Scalar shiftedLeft(const Scalar& x, int64_t bits) {
  return ir::apply(Arithmetic::ShiftLeft, {x, integerConstant(x.dtype(), bits)});
}

/// `count` bits of `x`, from bit `first` up.
Scalar bitsOf(const Scalar& x, const Expr& first, int64_t count) {
  const Scalar shifted = ir::apply(Arithmetic::ShiftRight, {x, indexAs(x.dtype(), first)});
  return ir::apply(Arithmetic::And, {shifted, integerConstant(x.dtype(), (1 << count) - 1)});
}

Scalar single(const Scalar& x) { return ir::cast(DType::F32, x); }

/// The fields of a block as one of its elements sees them, by the byte at which they start.
struct Fields {
  Value bytes;
  Expr start;
  Expr element;

  Scalar byte(const Expr& at) const { return ir::cast(DType::I32, load(bytes, {start + at})); }
  Scalar half(int64_t at) const {
    return single(ir::bitcast(DType::F16, ir::cast(DType::U16, byte(at) + shiftedLeft(byte(at + 1), 8))));
  }
  Scalar eightBits(int64_t at) const { return single(ir::cast(DType::I8, byte(at + element))); }
  /// The low halves of 16 bytes come first, and then the high ones.
  Scalar fourBits(int64_t at) const {
    return bitsOf(byte(at + sym::mod(element, 16)), sym::floorDiv(element, 16) * 4, 4);
  }
  /// Four bytes of top bits, and then the others.
  Scalar fiveBits(int64_t at) const {
    const Scalar top = bitsOf(byte(at + sym::floorDiv(element, 8)), sym::mod(element, 8), 1);
    return single(shiftedLeft(top, 4) + fourBits(at + 4));
  }
  Scalar level(int64_t at, const Levels& levels) const {
    const Scalar code = fourBits(at);
    Scalar value = constant(DType::F32, levels[0]);
    for (int64_t i = 1; i < std::ssize(levels); ++i) {
      value =
          ir::select(ir::equal(code, integerConstant(DType::I32, i)), constant(DType::F32, levels[i]), value);
    }
    return value;
  }
  /// 2 ^ (byte - 128), as two factors that are normal floats.
  Scalar power(int64_t at) const {
    const auto halfPower = [](const Scalar& exponent) {
      return ir::bitcast(DType::F32, shiftedLeft(exponent + 63, 23));
    };
    return halfPower(byte(at) / 2) * halfPower((byte(at) + 1) / 2);
  }
};

struct Format {
  std::string_view name;
  int64_t blockBytes;
  Scalar (*decode)(const Fields&);
};

constexpr std::array<Format, 8> kFormats{{
    {"gguf:q4_0", 18, [](const Fields& f) { return f.half(0) * (single(f.fourBits(2)) - 8); }},
    {"gguf:q4_1", 20, [](const Fields& f) { return f.half(0) * single(f.fourBits(4)) + f.half(2); }},
    {"gguf:q5_0", 22, [](const Fields& f) { return f.half(0) * (f.fiveBits(2) - 16); }},
    {"gguf:q5_1", 24, [](const Fields& f) { return f.half(0) * f.fiveBits(4) + f.half(2); }},
    {"gguf:q8_0", 34, [](const Fields& f) { return f.half(0) * f.eightBits(2); }},
    {"gguf:q8_1", 36, [](const Fields& f) { return f.half(0) * f.eightBits(4); }},
    {"gguf:iq4_nl", 18, [](const Fields& f) { return f.half(0) * f.level(2, kUnevenLevels); }},
    {"gguf:mxfp4", 17, [](const Fields& f) { return f.power(0) * f.level(1, kFloatLevels); }},
}};

Compute defineDecodeBlocks(Call& call) {
  const Value& bytes = call[0];
  if (bytes->type.dtype != DType::U8 || bytes->type.rank() != 1)
    throw ModelError("needs a vector of u8, not {}", bytes->type.toString());
  const auto& name = call.attributes.get<std::string>("format");
  const auto* const format = std::ranges::find(kFormats, name, &Format::name);
  if (format == kFormats.end()) {
    throw ModelError("has the format {}, and only GGUF formats with blocks of 32 are supported", quote(name));
  }
  const auto& shape = call.attributes.get<Exprs>("shape");
  if (shape.empty()) throw ModelError("needs a shape of rank 1 or more");
  requireSizes(call, shape);
  call.requireNonNegative(-sym::mod(shape.back(), kBlockElements),
                          "has rows of {}, which are not whole blocks", {shape.back()});
  const Expr blocks = sym::floorDiv(sym::product(shape), kBlockElements);
  call.requireEqual(bytes->type.shape[0], blocks * format->blockBytes, "has {} bytes instead of {}");

  const Exprs axes = makeAxes(shape);
  const Expr position = sym::flatten(axes, shape);
  return {axes, format->decode({bytes, sym::floorDiv(position, kBlockElements) * format->blockBytes,
                                sym::mod(position, kBlockElements)})};
}

}  // namespace

const Op kDecodeBlocks{
    .name = "decode_blocks",
    .doc =
        "Decodes a uint8 vector of quantised blocks into float32 whose rows are whole blocks. The format is "
        "one of ONNX's names for the GGUF layouts with blocks of 32, such as gguf:q4_0.",
    .operands = {"bytes"},
    .attributes = {{"format", Takes::Text}, {"shape", Takes::Sizes}},
    .traits = Trait::Internal,
    .compute = defineDecodeBlocks};

extern const Family kPackedBlocks{"Quantisation", {&kDecodeBlocks}};

Value decodeBlocks(Builder& builder, const Value& bytes, std::string_view format, Shape shape) {
  return builder.add(kDecodeBlocks, {bytes}, {{"format", std::string(format)}, {"shape", std::move(shape)}});
}

}  // namespace kiln::ops
