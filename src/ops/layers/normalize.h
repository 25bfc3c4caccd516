#pragma once

#include "ir/builder.h"

// Composite operators on floats. They work in float32 at least and give the dtype of `x`. Their other inputs
// may be of any float dtype.

namespace kiln::ops {

extern const ir::Op kSoftmax, kLogSoftmax, kLayerNorm, kRmsNorm, kBatchNorm, kGroupNorm, kInstanceNorm;
extern const ir::Op kNormStatistics;

ir::Value softmax(ir::Builder& builder, const ir::Value& x, const ir::Integers& axes);
ir::Value logSoftmax(ir::Builder& builder, const ir::Value& x, const ir::Integers& axes);
ir::Value layerNorm(ir::Builder& builder, const ir::Value& x, const ir::Value& scale, const ir::Value& bias,
                    const ir::Integers& axes, double epsilon);
ir::Value rmsNorm(ir::Builder& builder, const ir::Value& x, const ir::Value& scale, const ir::Integers& axes,
                  double epsilon);
ir::Value batchNorm(ir::Builder& builder, const ir::Value& x, const ir::Value& scale, const ir::Value& bias,
                    const ir::Value& mean, const ir::Value& variance, double epsilon);
ir::Value groupNorm(ir::Builder& builder, const ir::Value& x, const ir::Value& scale, const ir::Value& bias,
                    int64_t groups, double epsilon);
ir::Value instanceNorm(ir::Builder& builder, const ir::Value& x, const ir::Value& scale,
                       const ir::Value& bias, double epsilon);

/// Statistics over some axes, which stay with size 1.
struct Moments {
  ir::Value mean;
  /// x - mean
  ir::Value centered;
  /// The mean of the squares of `centered`.
  ir::Value variance;
};
/// In the dtype of `x`.
Moments moments(ir::Builder& builder, const ir::Value& x, const ir::Integers& axes);

}  // namespace kiln::ops
