#pragma once

#include "schedule/cpu/chain.h"

// Where groups can be cut, going by how they index. Whether it pays is decided elsewhere.

namespace kiln::schedule::cpu {

/// The last stage of a chain: cut along its first spatial or sequence axis, and whatever comes before that.
std::optional<Stage> cutLast(const Plan& plan, const Group& group);

/// The stage before `next`, if each part of `next` reads its own part of the producer's result.
std::optional<Stage> cutBefore(const Plan& plan, const Group& producer, const Stage& next);

}  // namespace kiln::schedule::cpu
