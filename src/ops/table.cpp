#include "ops/table.h"

#include <algorithm>
#include <array>

#include "ops/algebra/determinant.h"
#include "ops/algebra/matmul.h"
#include "ops/algebra/signal.h"
#include "ops/elementwise/activation.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/special.h"
#include "ops/indexing/compact.h"
#include "ops/indexing/gather.h"
#include "ops/indexing/scatter.h"
#include "ops/indexing/sort.h"
#include "ops/layers/normalize.h"
#include "ops/movement/concat.h"
#include "ops/movement/movement.h"
#include "ops/movement/pad.h"
#include "ops/movement/views.h"
#include "ops/opaque.h"
#include "ops/quantization/packed_blocks.h"
#include "ops/quantization/quantize.h"
#include "ops/reductions/reduce.h"
#include "ops/reductions/scan.h"
#include "ops/vision/regions.h"
#include "ops/vision/resize.h"
#include "ops/vision/suppress.h"
#include "ops/vision/warp.h"
#include "ops/windows/conv.h"
#include "ops/windows/neighbours.h"
#include "ops/windows/pool.h"
#include "support/spelling.h"

namespace kiln::ops {
namespace {

// clang-format off
constexpr auto kOperators = std::to_array<const ir::Op*>({
    &kRelu, &kSigmoid, &kSoftplus, &kSoftsign, &kMish, &kHardSwish,
    &kGelu, &kGeluTanh, &kPRelu, &kElu, &kHardSigmoid,
    &kCompact, &kUnravel,
    &kConcat, &kIota, &kSizes,
    &kConv, &kConvTranspose, &kIntegerConv,
    &kDeterminant,
    &kNeg, &kAbs, &kNot, &kFloor, &kCeil, &kRound,
    &kSqrt, &kExp, &kExpm1, &kLog, &kLog1p, &kTanh,
    &kErf, &kSin, &kCos, &kTan, &kAsin, &kAcos,
    &kAtan, &kSinh, &kCosh, &kAsinh, &kAcosh, &kAtanh,
    &kAdd, &kSub, &kMul, &kDiv, &kRem, &kMin,
    &kMax, &kPow, &kAnd, &kOr, &kXor, &kShiftLeft,
    &kShiftRight, &kEqual, &kLess, &kLessEqual, &kSelect, &kCast,
    &kBitcast, &kFloorMod, &kIntegerPow, &kSign, &kIsNan, &kIsInf,
    &kFastExp, &kFastTanh, &kFastErf,
    &kGather, &kGatherElements, &kGatherNd,
    &kMatMul, &kIntegerMatMul, &kWideningMatMul, &kMixedMatMul,
    &kReshape, &kTranspose, &kSlice, &kBroadcastTo,
    &kFoldPatches, &kLocalResponseNorm, &kCountGrams,
    &kSoftmax, &kLogSoftmax, &kLayerNorm, &kRmsNorm, &kBatchNorm, &kGroupNorm,
    &kInstanceNorm,
    &kOpaque,
    &kDecodeBlocks,
    &kPad, &kPadReflect, &kPadEdge, &kPadWrap,
    &kMaxPool, &kSumPool, &kAvgPool, &kMaxPoolIndices,
    &kQuantize, &kDequantize,
    &kReduceSum, &kReduceProd, &kReduceMin, &kReduceMax, &kReduceAny, &kReduceAll,
    &kReduceMean, &kArgMin, &kArgMax,
    &kRegionBinSizes, &kRegionAlign, &kRegionMax,
    &kResizeCoordinates, &kNearestPositions, &kFilterPositions, &kFilterWeights, &kWeightedGather,
    &kCumSum, &kCumProd, &kLogCumSumExp,
    &kScatterElements, &kScatterNd,
    &kRootsOfUnity, &kFourierBasis, &kCosineWindow, &kMelFilters,
    &kTopPositions, &kSortRows, &kStartsRun,
    &kLog2, &kLog10, &kErfc,
    &kSuppress,
    &kRepeatEach, &kDiagonal, &kFrames,
    &kGridSample, &kAffineGrid, &kDeformedPatches,
});
// clang-format on

}  // namespace

std::span<const ir::Op* const> allOperators() { return kOperators; }

const ir::Op* findOperator(std::string_view name) {
  const auto* found = std::ranges::find(kOperators, name, &ir::Op::name);
  return found == kOperators.end() ? nullptr : *found;
}

const ir::Op& operatorNamed(std::string_view name) {
  if (const ir::Op* op = findOperator(name)) return *op;
  std::vector<std::string_view> names;
  for (const ir::Op* op : kOperators) names.push_back(op->name);
  throw InputError("no operator is called {}{}", quote(name), suggestion(name, names));
}

}  // namespace kiln::ops
