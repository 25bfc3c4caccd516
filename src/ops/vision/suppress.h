#pragma once

#include "ir/builder.h"

namespace kiln::ops {

struct Suppression {
  /// The most boxes that are kept for each class.
  sym::Expr limit;
  /// A box whose intersection over union with a kept one is greater than this is dropped. Of rank 0.
  ir::Value maxOverlap;
  /// Only boxes that score more than this count. Of rank 0, or null.
  ir::Value minScore;
  /// Whether a box is its centre and its size, and not two opposite corners.
  bool centered = false;
};

extern const ir::Op kSuppress;

ir::Value suppress(ir::Builder& builder, const ir::Value& boxes, const ir::Value& scores,
                   const Suppression& options);

}  // namespace kiln::ops
