#pragma once

#include "schedule/bundles.h"

namespace kiln::schedule::cpu {

/// Adds the launches that carry out a bundle. A symbolic number of rows gets one for a single row, and one
/// for more.
void scheduleBundle(Plan& plan, const Bundle& bundle);

}  // namespace kiln::schedule::cpu
