#include "driver/build_id.h"

#include "codegen/gpu/nvrtc.h"
#include "driver/target.h"
#include "kiln/runtime.h"
#include "runtime/cuda/driver.h"
#include "support/shared_library.h"

namespace kiln::driver {

std::string buildId() { return buildIdAround("compiler") + buildIdAround(kiln_version()); }

std::string nvrtcId(const std::string& target) {
  const int card = resolveLevels(target).front().computeCapability;
  return card == 0 ? "" : codegen::gpu::identifyNvrtc({card, runtime::cudaDriverVersion()});
}

}  // namespace kiln::driver
