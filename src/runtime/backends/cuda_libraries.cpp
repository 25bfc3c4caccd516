#include "runtime/backends/cuda_libraries.h"

#include <array>

#include "runtime/backends/built_in.h"

namespace kiln::runtime::backends {
namespace {

constexpr std::array<kiln_option, 3> kCublasOptions{{{"tf32", "false"}, {"propagate_nan", "true"}, {}}};
constexpr std::array<kiln_option, 2> kCudnnOptions{{{"tf32", "false"}, {}}};

struct CudaRunner {
  Steps steps;
  std::unique_ptr<LibraryCaller> library;
};

template <auto Open>
kiln_status load(const kiln_stored_region* region, void** runner, kiln_failure* /*failure*/) {
  *runner = new CudaRunner{Steps(*region), Open(region->device.device_id, isTrue(region->options[kTf32]))};
  return KILN_OK;
}

kiln_status runOnCuda(void* runner, kiln_call* call, kiln_failure* /*failure*/) {
  const auto& self = *static_cast<const CudaRunner*>(runner);
  self.steps.run(*call, [&](const StepCall& step) { return self.library->perform(step); });
  return KILN_OK;
}

void destroy(void* runner) { delete static_cast<CudaRunner*>(runner); }

}  // namespace

const kiln_backend kCublas{.version = KILN_BACKEND_VERSION,
                           .name = "cublas",
                           .memory = kDLCUDA,
                           .options = kCublasOptions.data(),
                           .load = load<openCublas>,
                           .run = runOnCuda,
                           .free = destroy};

const kiln_backend kCudnn{.version = KILN_BACKEND_VERSION,
                          .name = "cudnn",
                          .memory = kDLCUDA,
                          .options = kCudnnOptions.data(),
                          .load = load<openCudnn>,
                          .run = runOnCuda,
                          .free = destroy};

}  // namespace kiln::runtime::backends
