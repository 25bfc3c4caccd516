#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace kiln::codegen::gpu {

struct CudaCode {
  struct Usage {
    uint32_t registers = 0;
    uint32_t spillBytes = 0;
  };

  std::string cubin;
  std::string ptx;
  /// By kernel.
  std::map<std::string, Usage> usage;
};

struct CudaMachine {
  /// 90 for an H100.
  int computeCapability;
  /// The CUDA that its driver is for, as 1208 for 12.8, or 0 if that is not known.
  int driverVersion;

  auto operator<=>(const CudaMachine&) const = default;
};

/// NVRTC is opened on first use: the library that KILN_NVRTC names, or else one in the CUDA toolkit, on the
/// loader's path or among Python's packages. Of those that work and know the card, it is the first whose code
/// suits the driver best. Throws DeviceError if there is none. Calls may run at the same time.
CudaCode compileCuda(const std::string& source, CudaMachine machine);

/// The release and build of that NVRTC, as its PTX names them.
std::string identifyNvrtc(CudaMachine machine);

}  // namespace kiln::codegen::gpu
