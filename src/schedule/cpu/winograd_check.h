#pragma once

#include "schedule/cpu/winograd_transforms.h"

// Winograd's method mixes all the inputs of a patch, so each output takes a little from outside its window.
// That is mere rounding, unless what lies there is not finite, or is far larger than what is inside, as it is
// beside a window of zeros. Both show in the finished patch, which is then summed again directly.

namespace kiln::schedule::cpu {

/// Watches the outputs of one patch, a vector of columns at a time.
class PatchCheck {
 public:
  PatchCheck(loop::Builder& builder, int lanes);

  void noteNonFinite(const Square& outputs);
  /// Looks for an output that is tiny beside the others in every lane, which chance does not bring about.
  /// `wanted` holds a condition for each, or nothing where it is always wanted.
  void noteFaint(const Square& outputs, const std::vector<loop::Value>& wanted);
  loop::Value failed();

 private:
  loop::Value sumOf(Square terms);

  loop::Builder& b_;
  loop::Value sum_;
  loop::Value hasFaintOutput_;
};

}  // namespace kiln::schedule::cpu
