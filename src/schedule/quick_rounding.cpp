#include "schedule/quick_rounding.h"

namespace kiln::schedule {
namespace {

/// Adding it to a small float32 rounds that to even, and leaves the integer in the lowest bits.
constexpr double kIntegerShifter = 0x1.8p23;

bool isApplicationOf(const ir::Scalar& node, ir::Arithmetic op) {
  return node->kind == ir::ScalarNode::Kind::Apply && node->op == op;
}

}  // namespace

ir::Scalar quickRounding(const ir::Scalar& cast) {
  const DType dtype = cast.dtype();
  const ir::Scalar& sum = cast->operands[0];
  if ((dtype != DType::U8 && dtype != DType::I8) || sum.dtype() != DType::F32 ||
      !isApplicationOf(sum, ir::Arithmetic::Add) ||
      !isApplicationOf(sum->operands[0], ir::Arithmetic::Round)) {
    return {};
  }
  const double lowest = isSigned(dtype) ? INT8_MIN : 0;
  const ir::Scalar& zero = sum->operands[1];
  ir::Scalar zeroByte;
  if (zero->kind == ir::ScalarNode::Kind::Cast && zero->operands[0].dtype() == dtype) {
    zeroByte = zero->operands[0];
  } else if (zero->kind == ir::ScalarNode::Kind::Constant && zero->real >= lowest &&
             zero->real <= lowest + UINT8_MAX && zero->real == static_cast<int>(zero->real)) {
    zeroByte = ir::integerConstant(dtype, static_cast<int>(zero->real));
  } else {
    return {};
  }

  const ir::Scalar low = ir::constant(DType::F32, lowest) - zero;
  const ir::Scalar high = low + UINT8_MAX;
  ir::Scalar x = sum->operands[0]->operands[0];
  // NaN must give 0. For unsigned bytes the lower bound sees to that.
  if (isSigned(dtype)) x = select(equal(x, x), x, -zero);
  x = select(less(low, x), x, low);
  x = select(less(x, high), x, high);
  return ir::cast(dtype, bitcast(DType::I32, x + kIntegerShifter)) + zeroByte;
}

}  // namespace kiln::schedule
