#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/value.h"
#include "loop/kernel.h"
#include "schedule/weights.h"

namespace kiln::schedule {

/// Where one of a kernel's buffers points: into a storage, or into weights.
struct Argument {
  ir::Value storage;
  std::optional<Weights> weights;
  int64_t byteOffset = 0;
  /// The tensor that the kernel finds in the storage.
  ir::Value tensor;
};

/// A kernel and what to run it on.
struct Launch {
  loop::Kernel kernel;
  std::vector<Argument> arguments;
  /// What the caller supplies for those of the kernel's sizes that are not the model's.
  sym::Substitution parameters;
  sym::Expr scratchBytes;
  /// The message for each of the kernel's faults.
  std::vector<std::string> faults;
  /// It reads only weights, and runs once when the model is loaded.
  bool atLoad = false;
  /// It runs only if this is positive. See size_classes.h.
  sym::Expr condition = 1;

  std::string description;
  std::vector<std::string> origins;
  sym::Expr flops;
  sym::Expr bytes;
  double unitRate = 1;
};

}  // namespace kiln::schedule
