#pragma once

#include "schedule/anchor.h"
#include "schedule/cpu/kernel_writer.h"

// Each adds to the plan the launches that carry out one step.

namespace kiln::schedule::cpu {

/// Picks one of the schedules below.
void scheduleGroup(Plan& plan, const Group& group);

/// Any group: vectors along the cheapest axis, and row statistics computed once per row.
void scheduleLoops(Plan& plan, const Group& group);

/// Register tiles of rows by columns over packed panels of the right factor.
void scheduleContraction(Plan& plan, const Group& group, const Contraction& contraction);

/// A 3x3 convolution by Winograd's method. Adds nothing and returns false if it is no such convolution, or
/// would not be faster.
bool scheduleWinograd(Plan& plan, const Group& group, const Contraction& contraction);

/// Vectors along the channel, and a run of outputs that share the loads of their windows.
void scheduleWindow(Plan& plan, const Group& group, const Window& window);

void scheduleRoutine(Plan& plan, const ir::Node& node);

}  // namespace kiln::schedule::cpu
