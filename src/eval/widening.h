#pragma once

#include "ir/module.h"

// What a graph of 16-bit floats means: its intermediate results are float32. The evaluator and the compiler
// both start by writing that out.
//
//   %s: f16 = mul(%x, %x)           %w: f32 = cast(%x)   %s: f32 = mul(%w, %w)
//   %m: f16 = reduce_mean(%s)  ->   %n: f32 = reduce_mean(%s)
//   return %m                       %m: f16 = cast(%n)   return %m
//
// A value is rounded where a `cast` says so, where its bits or its steps are read, and where it passes into
// or out of a block or a function.

namespace kiln::eval {

ir::Module widenIntermediates(const ir::Module& module);

/// Widens only the terms of reductions and the statistics that follow from them. That costs no memory
/// traffic, and leaves products their 16-bit factors, which tensor cores need.
ir::Module widenStatistics(const ir::Module& module);

}  // namespace kiln::eval
