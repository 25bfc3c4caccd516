#include "schedule/gpu/product.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "schedule/derived.h"
#include "schedule/estimate.h"

namespace kiln::schedule::gpu {
namespace {

/// From here on a float32 would round to bfloat16's infinity. The factor takes it back under that.
constexpr float kBfloatOverflow = 0x1.ffp127F;
constexpr float kOneStepLess = 0x1.fep-1F;

/// What asStaged does, to a constant of float32.
Tensor roundedToBfloats(const Tensor& weights) {
  const Tensor dense = weights.contiguous();
  Tensor rounded = Tensor::allocate(DType::BF16, dense.shape());
  const int64_t count = dense.elementCount();
  for (int64_t i = 0; i < count; ++i) {
    float x = 0;
    std::memcpy(&x, dense.data() + i * sizeof(x), sizeof(x));
    const auto bits = std::bit_cast<uint32_t>(std::abs(x) < kBfloatOverflow ? x : x * kOneStepLess);
    const uint16_t term = std::isnan(x) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    std::memcpy(rounded.mutableData() + i * sizeof(term), &term, sizeof(term));
  }
  return rounded;
}

/// Products that share weights share their rounded copy.
ir::Value roundedWeights(Plan& plan, const Tensor& view) {
  Tensor::Dims form = view.shape();
  form.insert(form.end(), view.strides().begin(), view.strides().end());
  ir::Value& rounded = plan.words[{view.data(), std::move(form)}];
  if (!rounded) rounded = ir::makeConstant(roundedToBfloats(view));
  return rounded;
}

/// The elements that a load reads from a constant, as a tensor over the axes.
std::optional<Tensor> viewOver(const ir::Scalar& load, const sym::Exprs& axes) {
  const Tensor& tensor = *load->tensor->constant;
  sym::Expr offset;
  for (size_t i = 0; i < load->indices.size(); ++i) offset += load->indices[i] * tensor.strides()[i];
  offset = sym::recombine(offset);
  Tensor::Dims sizes;
  Tensor::Dims strides;
  for (const sym::Expr& axis : axes) {
    const auto stride = sym::strideOf(offset, axis);
    if (!stride || !stride->isConstant()) return std::nullopt;
    sizes.push_back(sym::extentOf(axis).offset());
    strides.push_back(stride->offset());
    offset = offset - axis * *stride;
  }
  return offset.isConstant() ? std::optional(tensor.view(sizes, strides, offset.offset())) : std::nullopt;
}

/// A load from a copy of fixed weights that is row-major over the axes, or else the load as it is. The
/// copy of float32 weights is rounded if they are staged as bfloat16.
ir::Scalar reorderWeights(Plan& plan, const ir::Scalar& load, const sym::Exprs& axes, DType staged,
                          const std::string& origin) {
  const auto isAxis = [&](const sym::Expr& symbol) { return std::ranges::count(axes, symbol) > 0; };
  if (!isFixed(plan, load->tensor) || !std::ranges::all_of(sym::extentsOf(axes), &sym::Expr::isConstant) ||
      countOf(axes).offset() > load->tensor->type.elementCount().offset() ||
      !std::ranges::all_of(freeSymbols(load), isAxis)) {
    return load;
  }
  const bool rounds = load.dtype() == DType::F32 && staged == DType::BF16;
  if (const auto view = load->tensor->constant ? viewOver(load, axes) : std::nullopt)
    return ir::load(rounds ? roundedWeights(plan, *view) : ir::makeConstant(*view), axes);
  const ir::Scalar element = inlineDerived(plan, rounds ? asStaged(staged, load) : load);
  const ir::Value copy = ir::makeValue({element.dtype(), sym::extentsOf(axes)});
  plan.derived.emplace(copy, Plan::Derived{{copy, axes, axes, element, std::nullopt, {origin}}});
  return ir::load(copy, axes);
}

bool isContiguous(const Layouts& layouts, const Factor& factor, const sym::Exprs& depth, DType staged) {
  const int64_t lanes = loop::kWideAccessBytes / byteSize(staged);
  const DType stored = factor.load.dtype() == DType::I8 ? DType::U8 : factor.load.dtype();
  if (stored != staged || sym::mod(countOf(depth), lanes) != 0) return false;
  // Each vector of the depth must start aligned, run on in memory, and lie on one side of every border.
  const sym::Expr lane = sym::index("lane", lanes);
  const sym::Expr vector = sym::index("vector", sym::floorDiv(countOf(depth), lanes));
  const sym::Exprs digits = sym::unflatten(vector * lanes + lane, sym::extentsOf(depth));
  sym::Substitution values;
  for (size_t i = 0; i < depth.size(); ++i) values[depth[i]] = digits[i];
  const sym::Expr start =
      sym::recombine(sym::substitute(layouts[factor.load->tensor].offsetOf(factor.load->indices), values)) -
      lane;
  return !dependsOn(start, lane) && sym::mod(start, lanes) == 0 &&
         !usesAxis(sym::substitute(factor.guards, values), lane);
}

/// The type in which tensor cores take the factors, if they keep the machine's precision.
std::optional<DType> typeForTensorCores(const Contraction& contraction, const Machine& machine) {
  if (machine.gpu->tensorRate == 0) return std::nullopt;
  const DType sum = contraction.left.whole.dtype();
  const DType left = contraction.left.load.dtype();
  const DType right = contraction.right.load.dtype();
  if (sum == DType::I32 && left == DType::U8 && right == DType::I8) return left;
  if (sum != DType::F32) return std::nullopt;
  if (left == right && (left == DType::F16 || left == DType::BF16)) return left;
  if (machine.precision == Precision::Medium && isFloat(left) && isFloat(right)) return DType::BF16;
  if (left == right && left == DType::F32 && machine.gpu->tf32) return left;
  return std::nullopt;
}

/// Weights whose scales have the 16 bits of the data are that model's own 16-bit weights. bfloat16 is finer
/// than the bytes to which the data may be rounded.
std::optional<DType> typeForTensorCores(const PackedProduct& packed, DType data, const Machine& machine) {
  if (machine.gpu->tensorRate == 0) return std::nullopt;
  if (data != DType::F32 && data == packed.layout.scales) return data;
  if (packed.rounds || machine.precision == Precision::Medium) return DType::BF16;
  return machine.gpu->tf32 ? std::optional(DType::F32) : std::nullopt;
}

}  // namespace

ir::Scalar asStaged(DType staged, const ir::Scalar& load) {
  if (staged != DType::BF16 || byteSize(load.dtype()) <= byteSize(staged)) return cast(staged, load);
  const ir::Scalar x = cast(DType::F32, load);
  const ir::Scalar fits =
      less(ir::apply(ir::Arithmetic::Abs, {x}), ir::constant(DType::F32, kBfloatOverflow));
  return cast(staged, select(fits, x, x * kOneStepLess));
}

Product Product::of(Plan& plan, const Group& group, const Contraction& contraction) {
  Product product{.group = group,
                  .batch = contraction.batch,
                  .left = {contraction.left, contraction.rows},
                  .right = {contraction.right, {contraction.column}}};
  product.group.axes = product.batch;
  product.group.axes.insert(product.group.axes.end(), contraction.rows.begin(), contraction.rows.end());
  product.group.axes.push_back(contraction.column);
  product.group.position = sym::substitute(group.position, contraction.split);
  product.group.body = substitute(group.body, contraction.split);
  product.reduction = soleReduction(product.group.body);
  product.depth = sortByStride(contraction.depth, probe(contraction.left.load, plan.layouts));
  const std::optional<DType> narrow = typeForTensorCores(contraction, plan.machine);
  product.tensorCores = narrow.has_value();
  product.staged = narrow.value_or(product.reduction.dtype());

  sym::Exprs stored = product.batch;
  stored.push_back(contraction.column);
  stored.insert(stored.end(), product.depth.begin(), product.depth.end());
  Factor& weights = product.right.factor;
  weights.load = reorderWeights(plan, weights.load, stored, product.staged, group.origins.front());
  weights.whole = cast(weights.whole.dtype(), weights.load);
  for (Operand* operand : {&product.left, &product.right})
    operand->contiguous = isContiguous(plan.layouts, operand->factor, product.depth, product.staged);
  return product;
}

Product Product::of(Plan& plan, const PackedProduct& packed) {
  const sym::Expr term = sym::index("term", roundUp(packed.layout.depth, ops::PackedLayout::kLineTerms));
  const auto padded = [&](size_t factor) {
    const ir::Scalar& whole = packed.reduction->operands[0]->operands[factor];
    return when({packed.layout.depth - 1 - term}, substitute(whole, {{packed.reduction->indices[0], term}}),
                ir::constant(DType::F32, 0));
  };
  const Factor data = *matchFactor(padded(0));
  const ir::Scalar words = load(packed.group.anchor->inputs[1], sym::Exprs{0});
  const std::optional<DType> narrow = typeForTensorCores(packed, data.load.dtype(), plan.machine);
  Product product{.group = packed.group,
                  .reduction = packed.reduction,
                  .depth = {term},
                  .left = {data, packed.rowAxes()},
                  .right = {.factor = {words, words}, .lines = {packed.column()}, .formula = padded(1)},
                  .staged = narrow.value_or(DType::F32),
                  .tensorCores = narrow.has_value(),
                  .packedBits = packed.layout.bits};
  product.left.contiguous = isContiguous(plan.layouts, data, product.depth, product.staged);
  return product;
}

Problem Product::problem() const {
  return {.batches = typical(countOf(batch)),
          .rows = typical(countOf(left.lines)),
          .columns = typical(countOf(right.lines)),
          .depth = typical(countOf(depth)),
          .depthIsFixed = countOf(depth).isConstant(),
          .isFixed = countOf(group.axes).isConstant(),
          .staged = staged,
          .tensorCores = tensorCores,
          .guarded = !left.factor.guards.empty(),
          .gathersLeft = !left.contiguous,
          .gathersRight = !right.contiguous};
}

std::string Product::describe() const {
  const std::string_view type = tensorCores && staged == DType::F32 ? "tf32" : shortName(staged);
  return fmt::format("{} {}", type, describeSizes());
}

std::string Product::describeSizes() const {
  const std::string batches = countOf(batch) == 1 ? "" : fmt::format("{} of ", countOf(batch));
  return fmt::format("{}{}x{}x{}{}", batches, countOf(left.lines), countOf(right.lines), countOf(depth),
                     packedBits == 0 ? "" : fmt::format(" packed i{}", packedBits));
}

Group withReduction(const Product& product, const ir::Scalar& value) {
  Group group = product.group;
  group.anchorOrder.reset();
  group.body = transform(group.body, [&](const ir::Scalar& node) {
    return node.get() == product.reduction.get() ? value : node;
  });
  return group;
}

}  // namespace kiln::schedule::gpu
