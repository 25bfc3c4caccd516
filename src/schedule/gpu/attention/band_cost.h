#pragma once

#include "schedule/gpu/attention/band_tiling.h"

namespace kiln::schedule::gpu {

/// The time of all the launches, which is good only for ranking tilings.
double estimateBandCycles(const AttentionProblem& problem, const BandTiling& tiling, const BandSizes& sizes,
                          const Gpu& gpu);

}  // namespace kiln::schedule::gpu
