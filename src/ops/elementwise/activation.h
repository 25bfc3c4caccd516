#pragma once

#include "ir/builder.h"

// Activations, in forms that neither overflow nor lose NaN. A 16-bit float is rounded once, at the end.
// An operator without a builder function has no attributes: `builder.add(ops::kRelu, {x})`.

namespace kiln::ops {

extern const ir::Op kRelu, kSigmoid, kSoftplus, kSoftsign, kMish, kHardSwish, kGelu, kGeluTanh, kPRelu, kElu;
extern const ir::Op kHardSigmoid;

ir::Value elu(ir::Builder& builder, const ir::Value& x, double scale, double width = 1);
ir::Value hardSigmoid(ir::Builder& builder, const ir::Value& x, double slope, double offset);

}  // namespace kiln::ops
