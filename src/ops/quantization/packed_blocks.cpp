#include "ops/quantization/packed_blocks.h"

#include <algorithm>
#include <array>
#include <cmath>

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

/// The float32 that an i32 of four bits picks.
template <typename Level>
Scalar levelOf(const Scalar& code, const std::array<Level, 16>& levels) {
  Scalar value = constant(DType::F32, levels[0]);
  for (int64_t i = 1; i < std::ssize(levels); ++i)
    value =
        ir::select(ir::equal(code, integerConstant(DType::I32, i)), constant(DType::F32, levels[i]), value);
  return value;
}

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
  Scalar level(int64_t at, const Levels& levels) const { return levelOf(fourBits(at), levels); }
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

Scalar hasCode(const Scalar& code, int64_t value) {
  return ir::equal(code, integerConstant(DType::I32, value));
}
Scalar nanIf(const Scalar& condition, const Scalar& x) {
  return ir::select(condition, constant(DType::F32, NAN), x);
}

Scalar unsignedCode(const Scalar& code) { return ir::cast(DType::U8, code); }

template <int64_t Bits>
Scalar signedCode(const Scalar& code) {
  return ir::cast(DType::I8, code - shiftedLeft(bitsOf(code, Bits - 1, 1), Bits));
}

/// A sign, an exponent and a fraction, as if every code were a number.
Scalar smallFloat(const Scalar& code, int64_t exponentBits, int64_t fractionBits, int64_t bias) {
  const Scalar exponent = bitsOf(code, fractionBits, exponentBits);
  const Scalar fraction = single(bitsOf(code, 0, fractionBits));
  const Scalar steps = ir::select(isZero(exponent), fraction * 2, fraction + (1 << fractionBits));
  const Scalar power = single(
      ir::apply(Arithmetic::ShiftLeft, {integerConstant(DType::I64, 1), ir::cast(DType::I64, exponent)}));
  const Scalar size = steps * power * std::exp2(-bias - fractionBits);
  return ir::select(isZero(bitsOf(code, exponentBits + fractionBits, 1)), size, size * -1);
}

Scalar floatE5M2(const Scalar& code) {
  const Scalar x = smallFloat(code, 5, 2, 15);
  const Scalar special = nanIf(negation(isZero(bitsOf(code, 0, 2))), x * INFINITY);
  return ir::select(hasCode(bitsOf(code, 2, 5), 31), special, x);
}

/// The two sets of levels of bitsandbytes: its own floats, and quantiles of the normal distribution.
constexpr std::array<float, 16> kBnbFloats{0,    1 / 192.F,  2 / 3.F,  1,  1 / 3.F,  0.5F,  1 / 6.F,  0.25F,
                                           -0.F, -1 / 192.F, -2 / 3.F, -1, -1 / 3.F, -0.5F, -1 / 6.F, -0.25F};
constexpr std::array<float, 16> kBnbQuantiles{
    -1,         -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F, -0.091050036F, 0,
    0.0795803F, 0.1609302F,  0.2461123F,   0.33791524F, 0.44070983F,  0.562617F,    0.72295684F,   1};

struct ElementFormat {
  std::string_view name;
  int64_t bits;
  /// Takes the bits as an i32.
  Scalar (*decode)(const Scalar&);
  bool startsAtHighBits = false;
};

constexpr std::array<ElementFormat, 11> kElementFormats{{
    {"uint2", 2, unsignedCode},
    {"int2", 2, signedCode<2>},
    {"uint4", 4, unsignedCode},
    {"int4", 4, signedCode<4>},
    {"float4e2m1", 4, [](const Scalar& c) { return smallFloat(c, 2, 1, 1); }},
    {"float8e4m3fn", 8,
     [](const Scalar& c) { return nanIf(hasCode(bitsOf(c, 0, 7), 127), smallFloat(c, 4, 3, 7)); }},
    {"float8e4m3fnuz", 8, [](const Scalar& c) { return nanIf(hasCode(c, 128), smallFloat(c, 4, 3, 8)); }},
    {"float8e5m2", 8, floatE5M2},
    {"float8e5m2fnuz", 8, [](const Scalar& c) { return nanIf(hasCode(c, 128), smallFloat(c, 5, 2, 16)); }},
    {"bnb:fp4", 4, [](const Scalar& c) { return levelOf(c, kBnbFloats); }, true},
    {"bnb:nf4", 4, [](const Scalar& c) { return levelOf(c, kBnbQuantiles); }, true},
}};

Compute defineUnpack(Call& call) {
  const Value& bytes = call[0];
  if (bytes->type.dtype != DType::U8 || bytes->type.rank() != 1)
    throw ModelError("needs a vector of u8, not {}", bytes->type.toString());
  const auto& name = call.attributes.get<std::string>("format");
  const auto* const format = std::ranges::find(kElementFormats, name, &ElementFormat::name);
  if (format == kElementFormats.end()) throw ModelError("has the unknown format {}", quote(name));
  const auto& shape = call.attributes.get<Exprs>("shape");
  requireSizes(call, shape);
  const int64_t perByte = 8 / format->bits;
  call.requireEqual(bytes->type.shape[0], sym::ceilDiv(sym::product(shape), perByte),
                    "has {} bytes instead of {}");

  const Exprs axes = makeAxes(shape);
  const Expr position = sym::flatten(axes, shape);
  const Expr place = sym::mod(position, perByte);
  const Scalar byte = ir::cast(DType::I32, load(bytes, {sym::floorDiv(position, perByte)}));
  const Expr first = (format->startsAtHighBits ? perByte - 1 - place : place) * format->bits;
  return {axes, format->decode(bitsOf(byte, first, format->bits))};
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

const Op kUnpack{.name = "unpack",
                 .doc =
                     "Widens the elements that a uint8 vector holds to int8, uint8 or float32. The format is "
                     "one of ONNX's "
                     "narrow element types, such as int4 or float8e4m3fn, or bnb:fp4 or bnb:nf4.",
                 .operands = {"bytes"},
                 .attributes = {{"format", Takes::Text}, {"shape", Takes::Sizes}},
                 .traits = Trait::Internal,
                 .compute = defineUnpack};

extern const Family kPackedBlocks{"Quantisation", {&kDecodeBlocks, &kUnpack}};

std::optional<int64_t> packedBits(std::string_view format) {
  const auto* const found = std::ranges::find(kElementFormats, format, &ElementFormat::name);
  return found == kElementFormats.end() ? std::nullopt : std::optional(found->bits);
}

Value unpack(Builder& builder, const Value& bytes, std::string_view format, Shape shape) {
  return builder.add(kUnpack, {bytes}, {{"format", std::string(format)}, {"shape", std::move(shape)}});
}

Value decodeBlocks(Builder& builder, const Value& bytes, std::string_view format, Shape shape) {
  return builder.add(kDecodeBlocks, {bytes}, {{"format", std::string(format)}, {"shape", std::move(shape)}});
}

}  // namespace kiln::ops
