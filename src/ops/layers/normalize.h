#pragma once

#include "ir/builder.h"

// Composite operators on floats. They work in float32 at least and give the dtype of `x`. Their other inputs
// may be of any float dtype.

namespace kiln::ops {

extern const ir::Op kSoftmax, kLogSoftmax;
ir::Value softmax(ir::Builder& builder, const ir::Value& x, const ir::Integers& axes);
ir::Value logSoftmax(ir::Builder& builder, const ir::Value& x, const ir::Integers& axes);

/// (x - mean) / sqrt(variance + epsilon) * scale + bias over `axes`. Both `scale` and `bias` broadcast to
/// `x`, and may be null.
extern const ir::Op kLayerNorm;
ir::Value layerNorm(ir::Builder& builder, const ir::Value& x, const ir::Value& scale, const ir::Value& bias,
                    const ir::Integers& axes, double epsilon);

/// x / sqrt(mean(x * x) + epsilon) * scale over `axes`. `scale` broadcasts to `x`, and may be null.
extern const ir::Op kRmsNorm;
ir::Value rmsNorm(ir::Builder& builder, const ir::Value& x, const ir::Value& scale, const ir::Integers& axes,
                  double epsilon);

/// With fixed statistics, as one multiplication and one addition of `x`. The other inputs have the shape of
/// the axes of `x` from the second on, or of the first few of those: usually [channels].
extern const ir::Op kBatchNorm;
ir::Value batchNorm(ir::Builder& builder, const ir::Value& x, const ir::Value& scale, const ir::Value& bias,
                    const ir::Value& mean, const ir::Value& variance, double epsilon);

/// Normalises each sample of [batch, channels, ...] over groups of channels, or for instanceNorm over each
/// channel. `scale` and `bias` are [channels].
extern const ir::Op kGroupNorm, kInstanceNorm;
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
