#pragma once

#include <array>

#include "schedule/anchor.h"
#include "schedule/cpu/units/unit.h"

// Which convolutions Winograd's method fits, and what each form of it would cost.

namespace kiln::schedule::cpu {

constexpr int64_t kBytes = sizeof(float);
/// The most patches in a block that transforms its own input.
constexpr int64_t kFusedBlockPatches = 28;

/// A convolution over input[firstImage + image, channel, y + tapY + corner[0], x + tapX + corner[1]].
struct Geometry {
  ir::Value input;
  sym::Expr image;
  sym::Expr firstImage;
  std::array<sym::Expr, 2> output;
  std::array<sym::Expr, 2> corner;
  /// tapY, tapX, channel
  sym::Exprs depth;
  int64_t channels = 0;
  int64_t columns = 0;
  /// Of the unit that a direct convolution would take.
  double directRate = 1;
  /// For the products of the transformed factors.
  ProductUnit unit = plainUnit(DType::F32);

  sym::Exprs patchGrid(int m) const {
    return {sym::extentOf(image), sym::ceilDiv(sym::extentOf(output[0]), m),
            sym::ceilDiv(sym::extentOf(output[1]), m)};
  }
};

std::optional<Geometry> matchGeometry(const Contraction& c, const Plan& plan);

/// Each m, and 0 for a direct convolution, from the fewest cycles to the most. A weight takes as long to come
/// from memory as many uses of it do, so larger transformed weights do not pay on small maps.
std::vector<int> rankPatchSides(const Geometry& g, const Machine& machine);

/// Fusing keeps the transformed input in cache, but then every block reads all the weights.
bool fusesInput(const Geometry& g, int m, const Machine& machine);

}  // namespace kiln::schedule::cpu
