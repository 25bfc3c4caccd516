#pragma once

#include "schedule/gpu/attention/skipping.h"

namespace kiln::schedule::gpu {

/// Adds the launch that takes each band through each piece of its keys. With one piece it stores the results,
/// and with more the records.
void launchBands(Plan& plan, const AttentionPlan& attention, const ScoreBounds& bounds,
                 const ir::Value& records, const std::string& origin);

}  // namespace kiln::schedule::gpu
