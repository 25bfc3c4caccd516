#pragma once

#include "ir/builder.h"

// The inverses of the gathers: `x` with `updates` written where `indices` point, in row-major order. A
// negative index counts from the end; one out of range fails the run. `reduction` says how an update is
// combined with what is there: "none" replaces it, and the others are "add", "mul", "min" and "max".

namespace kiln::ops {

extern const ir::Op kScatterElements, kScatterNd;

ir::Value scatterElements(ir::Builder& builder, const ir::Value& x, const ir::Value& indices,
                          const ir::Value& updates, int64_t axis, std::string_view reduction = "none");
ir::Value scatterNd(ir::Builder& builder, const ir::Value& x, const ir::Value& indices,
                    const ir::Value& updates, std::string_view reduction = "none");

}  // namespace kiln::ops
