#include <cmath>

#include "frontend/onnx/broadcasting.h"
#include "frontend/onnx/operators.h"
#include "ops/algebra/matmul.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/indexing/gather.h"
#include "ops/movement/movement.h"

namespace kiln::frontend::onnx {
namespace {

ir::Value transposeIf(Context& context, std::string_view attribute, const ir::Value& x) {
  const int64_t rank = x->type.rank();
  if (!context.flag(attribute) || rank < 2) return x;
  ir::Integers permutation = ir::axisRange(0, rank);
  std::swap(permutation[rank - 2], permutation[rank - 1]);
  return ops::transpose(context.builder, x, permutation);
}

ir::Value gemm(Context& context) {
  ir::Builder& builder = context.builder;
  const DType dtype = context[0]->type.dtype;
  const double alpha = context.real("alpha", 1);
  const double beta = context.has(2) ? context.real("beta", 1) : 0;
  const DType working = ops::workingType(dtype);
  const bool scalesExactly = isFloat(dtype) || (std::trunc(alpha) == alpha && std::trunc(beta) == beta);
  const auto scaled = [&](const ir::Value& x, double factor) {
    const ir::Value wide = ops::cast(builder, x, scalesExactly ? working : DType::F64);
    return factor == 1 ? wide : ops::mul(builder, wide, ops::scalar(wide->type.dtype, factor));
  };
  const ir::Value a = ops::cast(builder, transposeIf(context, "transA", context[0]), working);
  const ir::Value b = ops::cast(builder, transposeIf(context, "transB", context.ofRank(1, 2)), working);
  ir::Value result = scaled(ops::matmul(builder, a, b), alpha);
  if (beta != 0) {
    const ir::Value bias = stretchTo(context, context[2], result->type.shape);
    const ir::Value sum = ops::add(builder, result, scaled(bias, beta));
    result = sum->type == result->type ? sum : ops::broadcastTo(builder, sum, result->type.shape);
  }
  return ops::cast(builder, result, dtype);
}

ir::Value matMul(Context& context) {
  return context.builder.add(ops::kMatMul, alignFactors(context, context[0], context[1]));
}

ir::Value groupedMatMul(Context& context) {
  ir::Builder& builder = context.builder;
  const DType dtype = context[0]->type.dtype;
  const auto widen = [&](const ir::Value& x) { return ops::cast(builder, x, ops::workingType(dtype)); };
  const ir::Value& groups = context.ofRank(2, 2);
  const ir::Value weights =
      ops::gather(builder, transposeIf(context, "transB", context.ofRank(1, 3)), groups, 0);
  const ir::Value rows = ops::unsqueeze(builder, widen(context.ofRank(0, 2)), {1, 2});
  ir::Value result = ops::squeeze(builder, ops::matmul(builder, rows, widen(weights)), {2});
  if (context.has(3))
    result = ops::add(builder, result, widen(ops::gather(builder, context.ofRank(3, 2), groups, 0)));
  return ops::cast(builder, result, dtype);
}

}  // namespace

Converters linearConverters() {
  return {
      {"Gemm", gemm},
      {"GroupedMatMul", groupedMatMul},
      {"MatMul", matMul},
  };
}

}  // namespace kiln::frontend::onnx
