#pragma once

#include "ir/declaration.h"

namespace kiln::ops {

using ir::axisRange;
using ir::normalizeAxes;
using ir::normalizeAxis;

}  // namespace kiln::ops
