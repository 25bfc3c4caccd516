#include "schedule/cpu/units/requantizing.h"

#include <unordered_set>

#include "schedule/quick_rounding.h"

namespace kiln::schedule::cpu {
namespace {

using ir::Arithmetic;
using loop::Value;
using Kind = ir::ScalarNode::Kind;

bool applies(const ir::Scalar& node, Arithmetic op) { return node->kind == Kind::Apply && node->op == op; }

std::optional<int64_t> knownByte(const ir::Scalar& zero) {
  const bool isByte = zero->kind == Kind::Cast && byteSize(zero->operands[0].dtype()) == 1;
  return isByte && zero->operands[0]->kind == Kind::Constant ? std::optional(zero->operands[0]->integer)
                                                             : std::nullopt;
}

/// cast(round(steps) + zero) to a byte, which saturates.
struct Quantization {
  ir::Scalar steps;
  ir::Scalar zero;
  DType dtype;

  static std::optional<Quantization> of(const ir::Scalar& node) {
    if (node->kind != Kind::Cast || !quickRounding(node)) return std::nullopt;
    const ir::Scalar& sum = node->operands[0];
    const ir::Scalar& steps = sum->operands[0]->operands[0];
    const bool dividesByOne = applies(steps, Arithmetic::Div) && steps->operands[1]->kind == Kind::Constant &&
                              steps->operands[1]->real == 1;
    return Quantization{dividesByOne ? steps->operands[0] : steps, sum->operands[1], node.dtype()};
  }

  /// If the node is cast(quantized) - zero.
  static std::optional<Quantization> undoneBy(const ir::Scalar& node) {
    if (!applies(node, Arithmetic::Sub) || node.dtype() != DType::F32) return std::nullopt;
    const ir::Scalar& widened = node->operands[0];
    const std::optional<int64_t> zero = knownByte(node->operands[1]);
    auto found = widened->kind == Kind::Cast ? of(widened->operands[0]) : std::nullopt;
    return found && zero && zero == knownByte(found->zero) ? found : std::nullopt;
  }

  /// The steps that give the least byte.
  ir::Scalar lowest() const { return ir::constant(DType::F32, isSigned(dtype) ? INT8_MIN : 0) - zero; }
};

class Requantizer {
 public:
  Requantizer(KernelWriter& writer, Emitter& point) : w_(writer), point_(point) {}

  /// Stays out of conditions and lookups, whose loads may be valid only there.
  void search(const ir::Scalar& node) {
    const bool isPlain = node->kind == Kind::Apply || node->kind == Kind::Cast || node->kind == Kind::Bitcast;
    if (!isPlain || !seen_.insert(node.get()).second) return;
    if (const auto quantization = Quantization::of(node)) {
      point_.assume(node, quantized(*quantization));
    } else if (const auto undone = Quantization::undoneBy(node)) {
      const Value steps = atLeastLowest(*undone);
      const Value highest = point_.emit(undone->lowest() + UINT8_MAX);
      point_.assume(
          node, w_.cast(DType::F32, w_.roundToInteger(w_.select(w_.less(steps, highest), steps, highest))));
    } else {
      for (const ir::Scalar& operand : node->operands) search(operand);
    }
  }

 private:
  Value plain(const ir::Scalar& node) {
    search(node);
    return point_.emit(node);
  }

  /// Only the sums right before the rounding are fused. A `quantize` that still divides stays as it is
  /// written.
  Value fused(const ir::Scalar& node) {
    if (!applies(node, Arithmetic::Add) && !applies(node, Arithmetic::Min) && !applies(node, Arithmetic::Max))
      return plain(node);
    if (!seen_.insert(node.get()).second) return point_.emit(node);
    ir::Scalar first = node->operands[0];
    ir::Scalar second = node->operands[1];
    if (applies(second, Arithmetic::Mul)) std::swap(first, second);
    if (node->op == Arithmetic::Add && applies(first, Arithmetic::Mul)) {
      const Value left = plain(first->operands[0]);
      const Value right = plain(first->operands[1]);
      point_.assume(node, w_.mulAdd(left, right, fused(second)));
    } else {
      for (const ir::Scalar& operand : node->operands) fused(operand);
    }
    return point_.emit(node);
  }

  Value atLeastLowest(const Quantization& q) {
    Value steps = fused(q.steps);
    // NaN must give 0. For unsigned bytes the lower bound sees to that.
    if (isSigned(q.dtype)) {
      const Value isNumber = w_.apply(Arithmetic::Equal, {steps, steps});
      steps = w_.select(isNumber, steps, point_.emit(-q.zero));
    }
    const Value lowest = point_.emit(q.lowest());
    return w_.select(w_.less(lowest, steps), steps, lowest);
  }

  Value quantized(const Quantization& q) {
    const Value steps = w_.roundToInteger(atLeastLowest(q));
    // Without its sign, either end of the range that an overflow gives is far above 255.
    const Value above = w_.bitcast(DType::U32, w_.sub(steps, w_.roundToInteger(point_.emit(q.lowest()))));
    const Value bytes =
        w_.cast(q.dtype, w_.apply(Arithmetic::Min, {above, w_.integer({DType::U32}, UINT8_MAX)}));
    return isSigned(q.dtype) ? w_.add(bytes, w_.integer({q.dtype}, INT8_MIN)) : bytes;
  }

  KernelWriter& w_;
  Emitter& point_;
  std::unordered_set<const ir::ScalarNode*> seen_;
};

}  // namespace

void requantizeQuickly(KernelWriter& writer, Emitter& point, const ir::Scalar& epilogue) {
  Requantizer(writer, point).search(epilogue);
}

}  // namespace kiln::schedule::cpu
