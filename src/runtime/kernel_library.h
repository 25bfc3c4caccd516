#pragma once

#include <string>

#include "format/artifact.h"
#include "format/kernel_abi.h"
#include "support/shared_library.h"

namespace kiln::runtime {

/// The code of an artifact, loaded into this process from a private copy.
class KernelLibrary {
 public:
  /// Throws ArtifactError, before any of the code runs, if it needs another architecture or CPU features
  /// that this machine lacks.
  explicit KernelLibrary(const format::Artifact& artifact);
  KernelLibrary(const KernelLibrary&) = delete;
  KernelLibrary& operator=(const KernelLibrary&) = delete;
  ~KernelLibrary() { library_.close(); }

  format::KernelFunction find(const std::string& symbol) const;

 private:
  std::string label_;
  SharedLibrary library_;
};

}  // namespace kiln::runtime
