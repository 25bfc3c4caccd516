#pragma once

#include <string>
#include <vector>

#include "support/shared_library.h"

namespace kiln::codegen::gpu {

/// One NVRTC library. Safe for many threads.
class Nvrtc {
 public:
  struct Results {
    std::string cubin;
    std::string ptx;
    /// With the assembler's report.
    std::string log;
  };

  /// Throws DeviceError if it is another library, or older than CUDA 12.
  explicit Nvrtc(SharedLibrary library);

  /// 1208 for 12.8.
  int version() const { return version_; }
  /// How messages name it.
  std::string label() const;
  /// The name of the library that it loads once it compiles.
  std::string builtinsName() const;
  /// Throws DeviceError if it does not know the card, or fails.
  Results compile(const std::string& source, int computeCapability) const;

 private:
  template <typename... Parameters>
  void call(const char* function, Parameters... arguments) const;
  std::string fetch(void* program, const std::string& result) const;

  SharedLibrary library_;
  int version_ = 0;
  std::vector<int> capabilities_;
};

}  // namespace kiln::codegen::gpu
