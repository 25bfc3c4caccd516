#pragma once

#include "schedule/steps.h"

namespace kiln::schedule {

/// Moves each requirement up to where its sizes become known. A part that is computed in its place in an
/// assembly relies on the sizes of parts that come later, so they must have been checked by then.
void checkRequirementsFirst(std::vector<Step>& steps);

}  // namespace kiln::schedule
