#pragma once

#include <memory>
#include <string>

#include "format/artifact.h"
#include "format/kernel_abi.h"

namespace kiln::runtime {

/// The code of an artifact, loaded into this process from a private copy.
class KernelLibrary {
 public:
  /// Throws ArtifactError, before any of the code runs, if it needs another architecture or CPU features
  /// that this machine lacks.
  explicit KernelLibrary(const format::Artifact& artifact);

  format::KernelFunction find(const std::string& symbol) const;

 private:
  std::string label_;
  std::unique_ptr<void, int (*)(void*)> handle_;
};

}  // namespace kiln::runtime
