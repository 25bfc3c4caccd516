#include "ops/quantization/packed_weights.h"

#include <algorithm>

#include "ops/algebra/matmul.h"
#include "ops/common/operands.h"
#include "ops/indexing/gather.h"
#include "ops/table.h"

namespace kiln::ops {

using namespace ir;
using sym::Expr;
using sym::Exprs;

namespace {

/// Larger sizes could overflow the layout's arithmetic.
constexpr int64_t kMostPackedSide = int64_t{1} << 28;

std::vector<std::string_view> namesOfZeros() { return {"middle", "bytes", "floats", "steps"}; }

std::vector<Parameter> layoutParameters() {
  return {{"columns", Takes::Integer},
          {"depth", Takes::Integer},
          {"bits", Takes::Integer},
          {"group", Takes::Integer},
          {"block", Takes::Integer},
          {"scales", Takes::DType},
          Parameter::oneOf("zeros", namesOfZeros())};
}

std::vector<Parameter> packedProductParameters() {
  std::vector<Parameter> parameters = layoutParameters();
  parameters.emplace_back("rounds", Takes::Flag, false);
  return parameters;
}

PackedLayout checkedLayout(Call& call, const Value& words) {
  const PackedLayout layout = PackedLayout::of(call.attributes);
  if (words->type.dtype != DType::I32 || words->type.rank() != 1)
    throw ModelError("needs a vector of i32, not {}", words->type.toString());
  call.requireEqual(words->type.shape[0], layout.panels() * layout.panelBytes() / PackedLayout::kWordBytes,
                    "has {} words instead of {}");
  return layout;
}

Scalar packedWeight(const PackedLayout& layout, const Value& words, const Expr& column, const Expr& k) {
  constexpr int64_t kWidth = PackedLayout::kPanelColumns;
  constexpr int64_t kBytes = PackedLayout::kWordBytes;
  const Expr start = (sym::floorDiv(column, kWidth) * layout.groups() + sym::floorDiv(k, layout.group)) *
                     layout.groupBytes();
  const Expr lane = sym::mod(column, kWidth);
  const Expr term = sym::mod(k, layout.group);
  const auto wordAt = [&](const Expr& byte) { return load(words, {sym::floorDiv(start + byte, kBytes)}); };
  const auto bitsAt = [&](const Expr& byte, const Expr& first, int64_t count) {
    const Scalar shift = ir::cast(DType::I32, indexValue(sym::mod(byte, kBytes) * 8 + first));
    return ir::apply(Arithmetic::And, {ir::apply(Arithmetic::ShiftRight, {wordAt(byte), shift}),
                                       integerConstant(DType::I32, (1 << count) - 1)});
  };
  const auto real = [](const Scalar& x) { return ir::cast(DType::F32, x); };

  const auto codeOf = [&] {
    const Expr line = sym::floorDiv(term, PackedLayout::kLineTerms);
    const Expr quad = sym::floorDiv(term, kBytes);
    const auto inWord = [&](const Expr& word) {
      return layout.codesAt() + (word * kWidth + lane) * kBytes + sym::mod(term, kBytes);
    };
    if (layout.bits == 8) return bitsAt(inWord(quad), 0, 8);
    if (layout.bits == 4) return bitsAt(inWord(line), sym::mod(quad, 2) * 4, 4);
    const Expr pair = sym::floorDiv(line, 2);
    return bitsAt(inWord(line + pair), sym::mod(quad, 2) * 4, 4) +
           bitsAt(inWord(3 * pair + 2), sym::mod(quad, 4) * 2, 2) * 16;
  };
  // A GPU converts integers slowly. These bits are those of 2^23 more than the number.
  const auto raised = [](const Scalar& x) {
    return ir::bitcast(DType::F32, ir::apply(Arithmetic::Or, {x, integerConstant(DType::I32, 0x4B000000)}));
  };
  const Scalar code = raised(codeOf());
  const Scalar scale = layout.scales == DType::F32
                           ? ir::bitcast(DType::F32, wordAt(lane * kBytes))
                           : real(ir::bitcast(layout.scales, ir::cast(DType::U16, bitsAt(lane * 2, 0, 16))));
  switch (layout.zeros) {
    case PackedLayout::Zeros::Middle:
      return (code - (0x1p23 + static_cast<double>(layout.middleCode()))) * scale;
    case PackedLayout::Zeros::Bytes: return (code - raised(bitsAt(layout.zerosAt() + lane, 0, 8))) * scale;
    case PackedLayout::Zeros::Floats:
      return (code - 0x1p23 - ir::bitcast(DType::F32, wordAt(layout.zerosAt() + lane * kBytes))) * scale;
    default: {
      const Expr pair = layout.zerosAt() + sym::floorDiv(term, layout.block) * kWidth + lane;
      return (code - raised(bitsAt(pair, 0, 4))) * (real(bitsAt(pair, 4, 4)) + 1) * scale;
    }
  }
}

Compute definePackedMatMul(Call& call) {
  const Value& x = call[0];
  const PackedLayout layout = checkedLayout(call, call[1]);
  checkLeastRank(x, 1, "data");
  if (workingType(x->type.dtype) != DType::F32)
    throw ModelError("needs data of f32, f16 or bf16, not {}", x->type.toString());
  call.requireEqual(x->type.shape.back(), layout.depth, "cannot multiply {} columns by {} rows");
  Exprs at = makeAxes(x->type.shape);
  Exprs axes = at;
  at.back() = sym::index("k", layout.depth);
  axes.back() = sym::index("column", layout.columns);
  const Scalar term =
      ir::cast(DType::F32, load(x, at)) * packedWeight(layout, call[1], axes.back(), at.back());
  return {axes, ir::reduce(Arithmetic::Add, {at.back()}, term)};
}

Compute definePackedGather(Call& call) {
  const PackedLayout layout = checkedLayout(call, call[0]);
  Exprs axes = makeAxes(call[1]->type.shape);
  const Scalar chosen = wrapIndex(load(call[1], axes), layout.columns);
  const Expr column = sym::index("at", layout.columns);
  axes.push_back(sym::index("k", layout.depth));
  return {axes, ir::bind(column, chosen, packedWeight(layout, call[0], column, axes.back()))};
}

Values expandQuantizedMatMul(Builder& builder, Call& call) { return {matmul(builder, call[0], call[1])}; }

}  // namespace

PackedLayout PackedLayout::of(const Attributes& attributes) {
  const auto number = [&](std::string_view name) { return attributes.get<int64_t>(name); };
  const auto names = namesOfZeros();
  const auto kind = std::ranges::find(names, attributes.get<std::string>("zeros")) - names.begin();
  const PackedLayout layout{number("columns"), number("depth"), number("bits"),
                            number("group"),   number("block"), attributes.get<DType>("scales"),
                            Zeros(kind)};
  const auto isUpTo = [](int64_t value, int64_t most) { return value > 0 && value <= most; };
  const bool fitsBlocks = layout.bits == 4 && isUpTo(layout.block, kMostBlockTerms) &&
                          layout.block % kLineTerms == 0 && layout.group % layout.block == 0;
  if (!isUpTo(layout.columns, kMostPackedSide) || !isUpTo(layout.depth, kMostPackedSide) ||
      !isUpTo(layout.group, kMostGroupTerms) ||
      (layout.bits != 4 && layout.bits != 8 && (layout.bits != 6 || layout.lines() % 2 != 0)) ||
      !(layout.hasSteps() ? fitsBlocks : layout.block == 0) || !isFloat(layout.scales) ||
      layout.scales == DType::F64) {
    throw ModelError("describes no layout of packed weights");
  }
  return layout;
}

Attributes PackedLayout::attributes() const {
  return {{"columns", columns},
          {"depth", depth},
          {"bits", bits},
          {"group", group},
          {"block", block},
          {"scales", scales},
          {"zeros", std::string(namesOfZeros()[static_cast<size_t>(zeros)])}};
}

int64_t PackedLayout::codesAt() const {
  const int64_t perColumn = zeros == Zeros::Middle ? 0 : zeros == Zeros::Floats ? kWordBytes : blocks();
  return zerosAt() + perColumn * kPanelColumns;
}

const Op kQuantizedMatMul{
    .name = "quantized_matmul",
    .doc =
        "matmul, where `b` is dequantised weights and the rows of `a` may be rounded to "
        "bytes, with a scale for each stretch of up to 256 elements.",
    .operands = {"a", "b"},
    .traits = Trait::Product | Trait::Internal,
    .expand = expandQuantizedMatMul};
const Op kPackedMatMul{
    .name = "packed_matmul",
    .doc = "x times weights that the compiler has packed, in float32. With `rounds`, as quantized_matmul.",
    .operands = {"x", {"words", kOwnDType}},
    .attributes = packedProductParameters(),
    .traits = Trait::Internal,
    .compute = definePackedMatMul};
const Op kPackedGather{.name = "packed_gather",
                       .doc = "The columns `indices` of weights that the compiler has packed, as rows.",
                       .operands = {"words", {"indices", kOwnDType}},
                       .attributes = layoutParameters(),
                       .traits = Trait::Internal,
                       .compute = definePackedGather};

extern const Family kPackedWeights{"Quantisation", {&kQuantizedMatMul, &kPackedMatMul, &kPackedGather}};

}  // namespace kiln::ops
