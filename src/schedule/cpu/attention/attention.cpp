#include "schedule/cpu/attention/attention.h"

#include "schedule/cpu/attention/panels.h"
#include "schedule/cpu/attention/rows.h"
#include "schedule/cpu/attention/skipping.h"
#include "schedule/cpu/schedules.h"
#include "schedule/estimate.h"

namespace kiln::schedule::cpu {

void scheduleAttention(Plan& plan, const ir::Node& node) {
  const AttentionPlan p = planAttention(plan, node);
  const ir::Value reach = p.maySkipBlocks() ? launchReach(plan, p, node.origin) : nullptr;
  const sym::Exprs extents{sym::product(p.heads), sym::ceilDiv(p.rows, p.bandRows)};
  const int64_t features = p.keyFeatures + p.valueFeatures;
  KernelWriter w(plan);
  forEachUnit(
      w, sym::product(extents), p.bandRows * typical(p.op.keyCount()) * features / 4,
      [&](const sym::Expr& unit) {
        const sym::Exprs place = sym::unflatten(unit, extents);
        const Head head(w, p, place[0]);
        const sym::Expr first = w.let("band", place[1], extents[1]) * p.bandRows;
        const sym::Expr count = sym::mod(p.rows, p.bandRows) == 0
                                    ? p.bandRows
                                    : w.let("rows", sym::min(p.bandRows, p.rows - first), p.bandRows + 1);
        const AxisRange band{head.row, first, count};
        const loop::Value lost = w.reserveScratch(DType::F32, p.bandRows);
        const auto loseAll = [&] {
          w.repeat("row", count,
                   [&](const sym::Expr& i) { w.store(lost, i, w.constant({DType::F32}, NAN)); });
        };
        if (p.mayUsePanels()) {
          w.branch(
              w.allNonNegative({p.rows - p.leastRowsInPanels}),
              [&] {
                attendInPanels(w, p, head, band, reach ? load(reach, head.headAxes) : ir::Scalar(), lost);
              },
              loseAll);
        } else {
          loseAll();
        }
        attendByRows(w, p, head, band, lost);
      });
  w.noteRate(p.unit.rate);
  w.launch(p.toString(), {node.origin}, sym::product(p.op.scoreShape()) * features * 2);
}

}  // namespace kiln::schedule::cpu
