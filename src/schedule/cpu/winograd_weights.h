#pragma once

#include "schedule/cpu/winograd_geometry.h"

namespace kiln::schedule::cpu {

/// Whether fixed weights are of a kind whose direct sums are exact, where Winograd's method would round:
/// filters that count, such as ones, ninths or whole numbers, and filters that each leave out a whole tap or
/// half of the channels, whose outputs must not depend on what is there.
bool promisesExactSums(const Plan& plan, const Contraction& contraction, const Geometry& geometry);

}  // namespace kiln::schedule::cpu
