#pragma once

#include <map>

#include "runtime/backends/steps.h"

namespace kiln::driver::backends {

using runtime::backends::Integers;

/// Writes the payload that runtime::backends::Steps reads.
class StepWriter {
 public:
  explicit StepWriter(kiln_region& region);

  /// `parameters` say what to do, in the back end's own terms.
  void add(const std::vector<const kiln_value*>& operands, const Integers& parameters,
           const kiln_value* result);
  /// Throws ModelError unless each output of the region is the result of a step of its own.
  void finish();

 private:
  int64_t number(const kiln_value* operand);

  kiln_region& region_;
  std::map<const kiln_value*, int64_t> numbers_;
  Integers words_;
  size_t outputsWritten_ = 0;
};

}  // namespace kiln::driver::backends
