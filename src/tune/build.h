#pragma once

#include <span>

#include "driver/compile.h"
#include "runtime/model.h"
#include "tune/selection.h"

namespace kiln::tune {

/// The model, compiled with some picks and loaded.
struct Build {
  static Build make(const ir::Module& module, driver::Options options, const Picks& picks, int threads);

  Picks picks;
  Questions questions;
  runtime::Model model;
};

/// Runs two builds in turns, and credits each key of `picks`, which the incumbent must have met.
/// `effort` multiplies the number of turns.
Measurement measure(const Build& incumbent, const Build& challenger, const Picks& picks,
                    std::span<const Tensor> inputs, int effort = 1);

/// About how long `measure` takes for a model whose runs take this long.
double secondsToMeasure(double secondsPerRun, int effort = 1);

/// Seconds since some fixed moment.
double now();

}  // namespace kiln::tune
