#pragma once

#include "schedule/cpu/attention/ranges.h"

namespace kiln::schedule::cpu {

/// Stores the results of a band of rows by the online softmax, and leaves in `lost` a float for each row,
/// which is NaN if its result needs working out again. Blocks are skipped only with a `reach`: see
/// skipping.h.
void attendInPanels(KernelWriter& writer, const AttentionPlan& plan, const Head& head, const AxisRange& band,
                    const ir::Scalar& reach, loop::Value lost);

}  // namespace kiln::schedule::cpu
