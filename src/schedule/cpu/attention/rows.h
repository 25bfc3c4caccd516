#pragma once

#include "schedule/cpu/attention/ranges.h"

namespace kiln::schedule::cpu {

/// Works out rows of the band by the plain formula: all of them or, with `lost`, each whose float there is
/// NaN.
///
///   for key:              scores[row][key] = queries[row][:] . keys[key][:]
///   for row:              weights[row] = softmax(scores[row])
///   for key:              sums[row][:] += weights[row][key] * values[key][:]
void attendByRows(KernelWriter& writer, const AttentionPlan& plan, const Head& head, const AxisRange& band,
                  loop::Value lost);

}  // namespace kiln::schedule::cpu
