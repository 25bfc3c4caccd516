#pragma once

#include <string>
#include <vector>

#include "schedule/machine.h"

namespace kiln::codegen {

struct Target {
  /// As the user wrote it.
  std::string name;
  /// "x86_64" or "aarch64".
  std::string architecture;
  /// The CPU to tune for, by LLVM's name.
  std::string cpu;
  /// Everything beyond the architecture's baseline that the code may use. The runtime can check each.
  std::vector<std::string> features;
  schedule::Machine machine;
};

/// Understands "cpu", "cpu:aarch64" and "cpu:<LLVM CPU name>". Throws InputError for anything else.
Target resolveTarget(const std::string& name);

}  // namespace kiln::codegen
