#pragma once

#include <unordered_map>

#include "codegen/object.h"
#include "driver/dump.h"
#include "format/program_generated.h"

namespace kiln::driver {

/// A model's kernels, with equal ones kept once.
class KernelTable {
 public:
  /// Returns the kernel's number.
  uint32_t add(loop::Kernel kernel, const std::string& description);

  std::vector<std::unique_ptr<format::KernelT>> describe() const;
  /// On as many threads as this process may use.
  std::vector<codegen::Object> compile(const codegen::Target& target, const Dump& dump) const;

 private:
  struct Entry {
    loop::Kernel kernel;
    std::string description;
  };

  std::vector<Entry> entries_;
  std::unordered_map<std::string, uint32_t> numbers_;
};

}  // namespace kiln::driver
