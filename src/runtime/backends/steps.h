#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "kiln/backend.h"

// For back ends that carry out a region as a list of library calls. The payload is that list, in int64s.
//
// A step is written as: the number of its operands, those, the number of its parameters, those, and its
// output. Inputs and then results are numbered from 0 upwards, and constants from -1 downwards. Artifacts
// hold these numbers, so their meanings never change.

namespace kiln::runtime::backends {

using Integers = std::vector<int64_t>;

/// A row-major tensor in the back end's memory.
struct Operand {
  void* data = nullptr;
  DLDataType dtype{};
  Integers shape;

  int64_t count() const;
  int64_t elementBytes() const { return dtype.bits / 8; }
  void* at(int64_t element) const { return static_cast<char*>(data) + element * elementBytes(); }
};

/// A step, as it is being run.
struct StepCall {
  kiln_call& call;
  std::vector<Operand> operands;
  const Integers& parameters;
  /// The position among the region's outputs, or -1.
  int64_t output;

  /// Memory for the result, which by default has the dtype of the first operand.
  Operand makeResult(Integers shape, std::optional<DLDataType> dtype = {}) const;
  /// Null for 0 bytes.
  void* scratch(size_t bytes) const;
};

/// Reads the payload, and runs it.
class Steps {
 public:
  explicit Steps(const kiln_stored_region& region);

  /// `perform` returns what it has from StepCall::makeResult.
  void run(kiln_call& call, const std::function<Operand(const StepCall&)>& perform) const;

 private:
  struct Step {
    Integers operands;
    Integers parameters;
    int64_t output;
  };

  std::vector<Step> steps_;
  std::vector<Operand> constants_;
};

inline bool isTrue(std::string_view option) { return option == "true"; }

/// For the libraries that count in 32 bits. Throws InputError if it does not fit.
int narrow(int64_t size);

}  // namespace kiln::runtime::backends
