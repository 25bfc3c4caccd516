#pragma once

#include "schedule/cpu/attention/ranges.h"
#include "schedule/cpu/encoded_product.h"

namespace kiln::schedule::cpu {

/// A block's keys or values, as the left factor of products with panels, on any unit.
class BlockProduct {
 public:
  /// Takes a vector of sums: the factor's line, counted in the block, and the vector's place in the panel.
  using Take = std::function<void(const sym::Expr& line, int64_t vector, loop::Value sums)>;

  /// The product sums over `depth`. Neither count is 0 when the factor is used.
  BlockProduct(KernelWriter& writer, const AttentionPlan& plan, AxisRange lines, AxisRange depth);

  /// Copies the factor, since in place its lines may all fall into a few cache sets. It encodes them too.
  void stage(const Head& head, const ir::Scalar& element);

  /// The words that a panel needs in the form that `multiply` takes, for each of its columns.
  int64_t panelDepth() const;
  /// Brings a panel of floats, [depth][column], into that form.
  void encodePanel(loop::Value floats, TileShape shape, loop::Value to) const;
  /// It may give lines past the end, fewer than `shape.rows` of them. The band's panel `number` fetches its
  /// share of the `next` block.
  void multiply(loop::Value panel, const sym::Expr& number, TileShape shape, const Prefetch& next,
                const Take& take) const;

 private:
  void multiplyInRegisters(const RowTiling& tiling, const RowTiling::Place& place,
                           const EncodedProduct& product, const Take& take) const;

  KernelWriter& w_;
  const AttentionPlan& p_;
  AxisRange lines_;
  AxisRange depth_;
  EncodedLayout layout_;
  loop::Value floats_;
  loop::Value encoded_;
  loop::Value partial_;
  /// In `floats_`.
  int64_t linePitch_ = 1;
  int64_t depthPitch_ = 1;
};

}  // namespace kiln::schedule::cpu
