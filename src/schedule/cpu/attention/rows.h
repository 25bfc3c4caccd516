#pragma once

#include "schedule/cpu/attention/head.h"

namespace kiln::schedule::cpu {

/// Works out by the plain formula, in float32, each row of the band whose float in `lost` is NaN. It reads
/// the keys and values where they are, once for every few rows.
///
///   for key:              scores[row][key] = queries[row][:] . keys[key][:]
///   for row:              weights[row] = softmax(scores[row])
///   for key:              sums[row][:] += weights[row][key] * values[key][:]
void attendByRows(KernelWriter& writer, const AttentionPlan& plan, const Head& head, const AxisRange& band,
                  loop::Value lost);

}  // namespace kiln::schedule::cpu
