#pragma once

#include "ir/builder.h"

// Activations, in forms that neither overflow nor lose NaN. A 16-bit float is rounded once, at the end.
// An operator without a builder function has no attributes: `builder.add(ops::kRelu, {x})`.

namespace kiln::ops {

extern const ir::Op kRelu, kSigmoid, kSoftplus, kSoftsign, kMish, kHardSwish;
/// The exact form, and its approximation by tanh.
extern const ir::Op kGelu, kGeluTanh;
/// x where it is not negative, else x times the second input, which broadcasts.
extern const ir::Op kPRelu;

/// x where it is positive, else scale * (exp(x / width) - 1). This covers ELU, CELU and, times a gain, SELU.
extern const ir::Op kElu;
ir::Value elu(ir::Builder& builder, const ir::Value& x, double scale, double width = 1);

/// slope * x + offset, clamped to [0, 1].
extern const ir::Op kHardSigmoid;
ir::Value hardSigmoid(ir::Builder& builder, const ir::Value& x, double slope, double offset);

}  // namespace kiln::ops
