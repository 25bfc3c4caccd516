#pragma once

#include "sym/bounds.h"

// Conditions on sizes as expressions that are 1 or 0. They are constants where the answer is proven.

namespace kiln::frontend::onnx {

inline sym::Expr isLess(const sym::Expr& a, const sym::Expr& b) {
  if (sym::provesLess(a, b)) return 1;
  return sym::provesAtMost(b, a) ? 0 : sym::min(sym::max(b - a, 0), 1);
}

inline sym::Expr isEqual(const sym::Expr& a, const sym::Expr& b) { return 1 - isLess(a, b) - isLess(b, a); }

inline sym::Expr choose(const sym::Expr& condition, const sym::Expr& then, const sym::Expr& otherwise) {
  return condition * then + (1 - condition) * otherwise;
}

inline sym::Expr clamp(const sym::Expr& value, const sym::Expr& lowest, const sym::Expr& highest) {
  return sym::min(sym::max(value, lowest), highest);
}

}  // namespace kiln::frontend::onnx
