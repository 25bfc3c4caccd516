#include "passes/weights/quantized_matrix.h"

#include <algorithm>
#include <tuple>

#include "ops/common/operands.h"
#include "ops/elementwise/elementwise.h"
#include "ops/indexing/gather.h"
#include "ops/quantization/packed_blocks.h"
#include "ops/quantization/quantize.h"
#include "support/element.h"

namespace kiln::passes {
namespace {

/// Writes out the formula of one weight, down to loads of constants and of what is unpacked from them.
class WeightTracer {
 public:
  explicit WeightTracer(const ir::Builder& builder) : builder_(builder) {}

  /// Lets the formula look up one column for each position of `axes`.
  void allowLookup(const sym::Exprs& axes) { lookupAxes_ = axes; }
  const ir::Value& indices() const { return indices_; }
  const sym::Expr& foundColumn() const { return column_; }

  ir::Scalar formulaOf(const ir::Value& value, const sym::Exprs& at) {
    const ir::Node* node = value->constant ? nullptr : builder_.producer(value);
    if (value->constant || (node != nullptr && node->is(ops::kUnpack))) return load(value, at);
    return node == nullptr ? ir::Scalar() : formulaOf(*node, at);
  }

  ir::Scalar formulaOf(const ir::Node& node, const sym::Exprs& at) {
    if (++nodes_ > kMostNodes) return {};
    if (node.is(ops::kGather)) return lookedUp(node, at);
    if (!node.is(ir::Trait::View) && !node.is(ops::kCast) && !node.is(ops::kMul) && !node.is(ops::kSub) &&
        !node.is(ops::kDequantize)) {
      return {};
    }
    // The matcher looks through every cast of a float32 to 16 bits. Only a GPU has optional ones left.
    const bool narrows = node.is(ops::kCast) && node.inputs[0]->type.dtype == DType::F32 &&
                         node.outputs[0]->type.dtype != DType::F32;
    if (narrows && !ops::isOptionalRounding(node)) return {};
    const ir::Compute compute = computeOf(node);
    sym::Substitution values;
    for (size_t i = 0; i < at.size(); ++i) values[compute.axes[i]] = at[i];
    bool isWhole = true;
    const ir::Scalar formula = transform(substitute(compute.body, values), [&](const ir::Scalar& part) {
      if (!part->tensor || !isWhole) return part;
      const ir::Scalar source = formulaOf(part->tensor, part->indices);
      isWhole = static_cast<bool>(source);
      return isWhole ? source : part;
    });
    return isWhole ? formula : ir::Scalar();
  }

 private:
  static constexpr int kMostNodes = 48;

  ir::Scalar lookedUp(const ir::Node& node, const sym::Exprs& at) {
    const ir::Value& table = node.inputs[0];
    const ir::Value& indices = node.inputs[1];
    const auto isInPlace = [](const sym::Expr& index, const sym::Expr& axis) {
      return index == axis || sym::extentOf(axis) == 1;
    };
    if (!lookupAxes_ || node.attributes.get<int64_t>("axis") != 0 || table->type.rank() != 2 ||
        !table->type.staticShape() || indices->type.shape != sym::extentsOf(*lookupAxes_) ||
        !std::ranges::equal(std::span(at).first(at.size() - 1), *lookupAxes_, isInPlace)) {
      return {};
    }
    if (!indices_) {
      indices_ = indices;
      column_ = sym::index("column", table->type.shape[0]);
    }
    if (indices != indices_ || table->type.shape[0] != sym::extentOf(column_)) return {};
    return formulaOf(table, {column_, at.back()});
  }

  const ir::Builder& builder_;
  int nodes_ = 0;
  std::optional<sym::Exprs> lookupAxes_;
  ir::Value indices_;
  sym::Expr column_;
};

/// Takes a formula apart.
class WeightMatcher {
 public:
  WeightMatcher(const ir::Builder& builder, sym::Expr column, sym::Expr k)
      : builder_(builder), column_(std::move(column)), k_(std::move(k)) {}

  std::optional<QuantizedMatrix> match(const ir::Scalar& formula) {
    matrix_ = {.columns = sym::extentOf(column_).offset(), .depth = sym::extentOf(k_).offset()};
    if (ops::workingType(formula.dtype()) != DType::F32 || !addFactors(formula) ||
        matrix_.codes.data == nullptr || scales_.size() > 2) {
      return std::nullopt;
    }
    std::ranges::stable_sort(scales_, {},
                             [](const WeightField& f) { return f.span == 0 ? INT64_MAX : f.span; });
    if (!scales_.empty()) matrix_.scales = scales_.back();
    if (scales_.size() == 2) matrix_.steps = scales_.front();
    return matrix_;
  }

 private:
  using Kind = ir::ScalarNode::Kind;

  /// Whether a dtype holds every byte, and every difference of two.
  static bool isRoomy(DType dtype) { return dtype == DType::F32 || (isSigned(dtype) && byteSize(dtype) > 1); }

  static ir::Scalar withoutWidening(ir::Scalar x) {
    while (x->kind == Kind::Cast) {
      const DType from = x->operands[0].dtype();
      const bool keeps = ops::isByte(from)
                             ? isRoomy(x.dtype()) || isFloat(x.dtype())
                             : from == DType::F32 || (x.dtype() == DType::F32 && from != DType::F64);
      if (!keeps) break;
      x = ir::Scalar(x->operands[0]);
    }
    return x;
  }

  bool addFactors(const ir::Scalar& whole) {
    const ir::Scalar x = withoutWidening(whole);
    const auto is = [&](ir::Arithmetic op) { return x->kind == Kind::Apply && x->op == op; };
    if (is(ir::Arithmetic::Mul))
      return x.dtype() == DType::F32 && addFactors(x->operands[0]) && addFactors(x->operands[1]);
    const bool subtracts = is(ir::Arithmetic::Sub) && isRoomy(x.dtype());
    const auto field = fieldOf(subtracts ? withoutWidening(x->operands[0]) : x);
    if (!field) return false;
    if (field->span != 1) {
      scales_.push_back(*field);
      return !subtracts;
    }
    if (!ops::isByte(field->dtype) || field->columnStride == 0 || matrix_.codes.data != nullptr) return false;
    matrix_.codes = *field;
    const auto zeros = subtracts ? fieldOf(withoutWidening(x->operands[1])) : WeightField();
    if (zeros) matrix_.zeros = *zeros;
    return zeros &&
           (!subtracts || x.dtype() == DType::F32 || zeros->data == nullptr || ops::isByte(zeros->dtype));
  }

  std::optional<WeightField> fieldOf(const ir::Scalar& x) const {
    if (x->kind != Kind::Load || x.dtype() == DType::Bool || !x->tensor->type.staticShape())
      return std::nullopt;
    WeightField field{.dtype = x.dtype()};
    Tensor tensor;
    sym::Expr offset;
    if (x->tensor->constant) {
      tensor = *x->tensor->constant;
      for (size_t i = 0; i < x->indices.size(); ++i) offset += x->indices[i] * tensor.strides()[i];
    } else {
      const ir::Node& unpack = *builder_.producer(x->tensor);
      const auto bytes = constantBehindViews(unpack.inputs[0]);
      if (!bytes || !ops::isByte(field.dtype)) return std::nullopt;
      tensor = *bytes;
      field.packedBits = *ops::packedBits(unpack.attributes.get<std::string>("format"));
      offset = sym::flatten(x->indices, x->tensor->type.shape);
    }
    field.data = tensor.data();
    field.owner = tensor.owner();
    if (!findStrides(sym::recombine(offset), field)) return std::nullopt;
    if (field.columnStride == 0 && field.span == 0) return WeightField{.uniform = field.at(0, 0)};
    return field;
  }

  /// The bytes of a vector, if they are a constant's and lie side by side.
  std::optional<Tensor> constantBehindViews(const ir::Value& bytes) const {
    if (!bytes->type.staticShape()) return std::nullopt;
    const sym::Expr position = sym::index("position", bytes->type.shape[0]);
    const ir::Scalar byte = WeightTracer(builder_).formulaOf(bytes, {position});
    if (!byte || byte->kind != Kind::Load || !byte->tensor->constant) return std::nullopt;
    const Tensor& tensor = *byte->tensor->constant;
    sym::Expr offset;
    for (size_t i = 0; i < byte->indices.size(); ++i) offset += byte->indices[i] * tensor.strides()[i];
    const auto first = (sym::recombine(offset) - position).constant();
    return first ? std::optional(tensor.view({bytes->type.shape[0].offset()}, {1}, *first)) : std::nullopt;
  }

  bool findStrides(const sym::Expr& offset, WeightField& field) const {
    field.first = offset.offset();
    for (const sym::Term& term : offset.terms()) {
      if (term.factors.size() != 1) return false;
      const sym::Expr index(term.factors[0]);
      const sym::Atom& atom = *term.factors[0];
      const bool isBlock =
          atom.kind == sym::Atom::Kind::FloorDiv && atom.left == k_ && atom.right.isConstant();
      if (index == column_) {
        field.columnStride = term.coefficient;
      } else if (field.span == 0 && (isBlock || index == k_)) {
        field.stride = term.coefficient;
        field.span = isBlock ? atom.right.offset() : 1;
      } else {
        return false;
      }
    }
    return true;
  }

  const ir::Builder& builder_;
  sym::Expr column_;
  sym::Expr k_;
  QuantizedMatrix matrix_;
  std::vector<WeightField> scales_;
};

template <int kBits>
void readBits(const WeightField& field, int64_t position, int64_t count, int16_t* to) {
  constexpr uint64_t kPerByte = 8 / kBits;
  const int sign = field.dtype == DType::I8 ? 1 << (kBits - 1) : 0;
  const auto* bytes = reinterpret_cast<const uint8_t*>(field.data);
  const int64_t stride = field.stride;
  for (int64_t i = 0; i < count; ++i, position += stride) {
    const auto place = static_cast<uint64_t>(position);
    const int code = kBits == 8
                         ? bytes[position]
                         : (bytes[place / kPerByte] >> (place % kPerByte * kBits)) & ((1 << kBits) - 1);
    to[i] = static_cast<int16_t>((code ^ sign) - sign);
  }
}

void readAnyBits(const WeightField& field, int64_t position, int64_t count, int16_t* to) {
  (field.packedBits == 2   ? readBits<2>
   : field.packedBits == 4 ? readBits<4>
                           : readBits<8>)(field, position, count, to);
}

}  // namespace

double WeightField::at(int64_t column, int64_t k) const {
  if (data == nullptr) return uniform;
  const int64_t position = first + column * columnStride + (span == 0 ? 0 : k / span * stride);
  if (ops::isByte(dtype)) {
    int16_t code = 0;
    readAnyBits(*this, position, 1, &code);
    return code;
  }
  const std::byte* element = data + position * byteSize(dtype);
  return isFloat(dtype) ? readFloat(dtype, element) : static_cast<double>(readInteger(dtype, element));
}

void WeightField::readCodes(int64_t column, int64_t k, int64_t count, int16_t* to) const {
  readAnyBits(*this, first + column * columnStride + k * stride, count, to);
}

bool operator==(const WeightField& a, const WeightField& b) {
  const auto identity = [](const WeightField& f) {
    return std::tie(f.data, f.uniform, f.dtype, f.packedBits, f.first, f.columnStride, f.stride, f.span);
  };
  return identity(a) == identity(b);
}

std::optional<QuantizedMatrix> matchWeights(const ir::Builder& builder, const ir::Value& value) {
  if (value->type.rank() != 2 || !value->type.staticShape() || value->type.elementCount() == 0)
    return std::nullopt;
  const sym::Exprs axes = ir::makeAxes(value->type.shape);
  const ir::Scalar formula = WeightTracer(builder).formulaOf(value, axes);
  return formula ? WeightMatcher(builder, axes[1], axes[0]).match(formula) : std::nullopt;
}

std::optional<QuantizedLookup> matchLookup(const ir::Builder& builder, const ir::Node& node) {
  const ir::Type& type = node.outputs[0]->type;
  if (type.dtype != DType::F32 || type.rank() == 0 || type.shape.back().constant().value_or(0) == 0)
    return std::nullopt;
  const sym::Exprs axes = ir::makeAxes(type.shape);
  WeightTracer tracer(builder);
  tracer.allowLookup({axes.begin(), axes.end() - 1});
  const ir::Scalar formula = tracer.formulaOf(node, axes);
  if (!formula || !tracer.indices() || sym::extentOf(tracer.foundColumn()) == 0) return std::nullopt;
  auto matrix = WeightMatcher(builder, tracer.foundColumn(), axes.back()).match(formula);
  return matrix ? std::optional(QuantizedLookup{std::move(*matrix), tracer.indices()}) : std::nullopt;
}

}  // namespace kiln::passes
