#pragma once

#include <optional>
#include <vector>

#include "schedule/emitter.h"

// The decisions of the schedule in loops.cpp: which loops a group has, and which of them takes the vectors.

namespace kiln::schedule::cpu {

struct LoopPlan {
  /// Its constants are laid out for these loops.
  Group group;
  int lanes = 1;
  Probes probes;
  bool reduces = false;
  /// The terms of one row's reductions.
  int64_t reductionWork = 0;
  /// The extents of all reductions.
  sym::Exprs lengths;
  sym::Exprs innerAxes;
  std::vector<MergedAxis> outer;
  std::vector<MergedAxis> inner;
};

LoopPlan planLoops(KernelWriter& writer, const Group& group);

struct VectorLoop {
  MergedAxis loop;
  bool isInner = false;
};

/// Takes the loop along which vectors are cheapest out of the plan, and fits the lanes to it. There is none
/// if scalars are cheaper.
std::optional<VectorLoop> takeVectorLoop(LoopPlan& nest, const Machine& machine);

}  // namespace kiln::schedule::cpu
